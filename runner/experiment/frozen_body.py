"""Trains the head of a frozen hub model on features that are computed once for each example."""

import json
from dataclasses import replace

import keras
import numpy as np
import tensorflow as tf

from runner import terminal
from runner.config import Config
from runner.data.dataset import Dataset, Split
from runner.data.tokens import HUB_PADDING
from runner.experiment.task import fresh_keras
from runner.gradients.role import Role
from runner.nn.scaling import normalized
from runner.tasks.supervised import Supervised
from runner.tasks.task import Task

_BATCH = 32
# The latest features, which the jobs of a sweep share.
_latest: dict[str, dict[str, Split]] = {}


def on_features(task: Task, config: Config, data: Dataset) -> Task:
    """The task with the same variables and model, fed with features if the body allows that."""
    node, splits = config["model"], data.splits
    is_fixed = (
        node.get("_hub_") and node["freeze"] and not (data.stream or splits["train"].augmentation)
    )
    if not (is_fixed and type(task) is Supervised):
        return task
    core = task.roles["model"].networks[0]
    key = json.dumps([node["revision"], config["precision"], config["data"], data.fingerprint])
    if key not in _latest:
        _latest.clear()
        terminal.say(f"Computing the features of {sum(map(len, splits.values())):,} examples…")
        _latest[key] = _features(core.get_layer("body"), data)

    features = keras.Input(_latest[key]["train"].x.shape[1:])
    head = keras.Model(features, core.get_layer("head")(features))
    spec = replace(data.spec, input_shape=features.shape[1:], input_scaling=None, encoding=None)
    context = replace(task.context, spec=spec, splits=_latest[key], model=lambda *_: head)
    with fresh_keras(config):
        fed = Supervised(context)
    fed.roles = {"model": Role(core, *fed.roles["model"].networks[1:])}
    fed.model, fed.spec = task.model, task.spec
    return fed


def _features(body: keras.Model, data: Dataset) -> dict[str, Split]:
    @tf.function(input_signature=[tf.TensorSpec(body.input.shape)], autograph=False)
    def of_batch(x: tf.Tensor) -> tf.Tensor:
        return body(normalized(x, data.spec.input_scaling), training=False)

    def of_split(split: Split) -> Split:
        order = np.arange(len(split))
        if split.x.ndim == 2:  # Texts of like length share a batch, and so have little padding.
            order = np.argsort((split.x != HUB_PADDING).sum(axis=1), kind="stable")
        x = np.empty((len(split), body.output.shape[1]), np.float32)
        for rows in np.array_split(order, -(-len(split) // _BATCH)):
            x[rows] = of_batch(split.x[rows].astype(np.float32))
        return replace(split, x=x)

    return {name: of_split(split) for name, split in data.splits.items()}
