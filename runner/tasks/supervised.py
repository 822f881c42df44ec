"""Supervised learning, of classes or of numbers."""

import math
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from runner.errors import ConfigError
from runner.gradients.differentiate import Batch, Terms
from runner.gradients.random import Key
from runner.gradients.role import Role
from runner.gradients.updater import Updater
from runner.tasks import scores
from runner.tasks.batches import Batches
from runner.tasks.scaling import normalized, restored
from runner.tasks.task import Context, Task


class Supervised(Task):
    def __init__(self, context: Context) -> None:
        self._spec = spec = context.spec
        self._splits = context.splits
        self._objective = context.objective()
        network = context.model(spec.input_shape, spec.outputs)
        self.roles = {"model": Role(network, *self._objective.layers)}

        raw = keras.Input(spec.input_shape, dtype="float32", name="input")
        output = network(normalized(raw, spec.input_scaling))
        if output.shape[1:] != (spec.outputs,):
            raise ConfigError(
                f"The model returns shape {output.shape[1:]} for each example, and the data needs "
                f"({spec.outputs},). End it in Dense(outputs)."
            )
        output = keras.layers.Identity(dtype="float32", name="output")(output)
        self._network = keras.Model(raw, output)
        self.model = keras.Model(raw, restored(output, spec.target_scaling), name="model")

        self._classifies = spec.predicts in ("classes", "flags")
        if self._classifies:
            self.metrics = {"accuracy": "max", "loss": "min"}
        else:
            self.metrics = {"loss": "min", "rmse": "min", "mae": "min", "r2": "max"}
        if "train" in self._splits:
            self._batches = Batches(self._splits["train"], context.batch_size)
            self.steps_per_epoch = self._batches.steps_per_epoch
        self._eval_size = max(4 * context.batch_size, 2**16 // math.prod(spec.input_shape))
        self._predict = context.function(lambda x: self._network(tf.cast(x, tf.float32)))
        self._score = context.function(self._terms)

    def collect(self, step: int, seed: int) -> tuple[Any, int]:
        return self._batches.collect(step, seed)

    def step(self, inputs: Any, step: tf.Tensor, key: Key, updaters: Mapping[str, Updater]) -> None:
        updaters["model"].update(self.loss, self._batches.at(inputs, step), step, key)

    def loss(self, batch: Batch, key: Key) -> tuple[Terms, Terms]:
        x, y = batch.data
        return self._terms(y, self._network(tf.cast(x, tf.float32), training=True), batch.weight)

    def evaluate(self, split: str) -> dict[str, float]:
        if (data := self._splits.get(split)) is None:
            return {}
        # Batches of one size, so one graph serves. The loss then sees the split as a whole.
        size = min(self._eval_size, len(data))
        rows = np.resize(np.arange(len(data)), (-(-len(data) // size), size))
        output = np.concatenate([self._predict(data.x[part]) for part in rows])[: len(data)]
        terms, metrics = self._score(data.y, output, data.weight)
        with np.errstate(all="ignore"):
            each = {**metrics, "loss": sum(np.asarray(term, np.float64) for term in terms.values())}
            result = {name: float(np.average(v, weights=data.weight)) for name, v in each.items()}
            if scaling := self._spec.target_scaling:
                output = output * np.array(scaling.scale) + scaling.mean
        return (
            result if self._classifies else result | scores.regression(data.y, output, data.weight)
        )

    def predictions(self, split: str) -> tuple[Any, Any, np.ndarray] | None:
        """A split's targets, what `model` returns for it, and its example weights."""
        if (data := self._splits.get(split)) is None:
            return None
        parts = range(0, len(data), self._eval_size)
        output = np.concatenate([self.model(data.x[i : i + self._eval_size]) for i in parts])
        return data.y, output, data.weight

    def _terms(self, y: tf.Tensor, output: tf.Tensor, weight: tf.Tensor) -> tuple[Terms, Terms]:
        if scaling := self._spec.target_scaling:
            y = (y - scaling.mean) / scaling.scale
        terms = self._objective(y, output, weight)
        if not self._classifies:
            return terms, {}
        if self._spec.predicts == "classes":
            right = (tf.argmax(output, axis=-1) == y)[:, None]
        else:
            right = (output > 0) == (tf.reshape(tf.cast(y, tf.float32), tf.shape(output)) > 0.5)
        right &= ~tf.math.is_nan(tf.reduce_sum(output, axis=-1, keepdims=True))
        return terms, {"accuracy": tf.reduce_mean(tf.cast(right, tf.float32), axis=-1)}
