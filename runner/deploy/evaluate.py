"""Scores a checkpoint, on the run's own held-out data or on other data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from runner.build import components, runtime
from runner.build import data as data_builder
from runner.build.load import load_task
from runner.build.quiet import without_notices
from runner.config import Config
from runner.config.compose import edited
from runner.config.overrides import Override, parse
from runner.data.dataset import Spec, Split
from runner.data.table import dialect, later
from runner.deploy.confusion import Confusion, confusions
from runner.deploy.portable import stored_spec
from runner.errors import ConfigError, listed
from runner.store.run import Run

_FILES = {"data.path": "test", "data.val_path": "val", "data.test_path": "test"}
_CHANGEABLE = (*_FILES, *dialect.KEYS, "task.", "device", "threads", "precision")
# How the run was trained says nothing about the machine that scores it.
_HERE = ["strategy=single", "device=auto", "threads=auto"]


@dataclass(frozen=True)
class Evaluation:
    step: int
    metrics: dict[str, float]
    confusions: list[Confusion]


def evaluate(run: Run, checkpoint: str = "best", overrides: Sequence[Override] = ()) -> Evaluation:
    """Scaling, features and class names are the run's own, whatever data is scored."""
    for override in overrides:
        if not override.key.startswith(_CHANGEABLE):
            names = [f"{key}*" if key.endswith(".") else key for key in _CHANGEABLE]
            raise ConfigError(
                f"{override.key} has no part in scoring a trained model. "
                f"Change only: {listed(names, len(names))}."
            )
    spec, step = stored_spec(run), run.checkpoints.select(checkpoint).step
    config = edited(edited(run.config, parse(_HERE)), overrides)
    components.search_in(Path.cwd())
    components.search_in(Path(run.summary["project_dir"]))
    splits = _splits(run, config, spec, [override.key for override in overrides])
    device = runtime.start(config).device
    import tensorflow as tf

    with tf.device(device), without_notices():
        task = load_task(run, step, config=config, splits=splits)
        metrics = {
            f"{split}/{name}": value
            for split in ("val", "test")
            for name, value in task.evaluate(split).items()
        }
        if not metrics:
            raise ConfigError(
                "The run has no validation or test data. Name data to score with data.path=…"
            )
        return Evaluation(step, metrics, list(confusions(task, spec)))


def _splits(run: Run, config: Config, spec: Spec, given: list[str]) -> dict[str, Split]:
    files = [key for key in given if key in _FILES and config["data"][key[5:]]]
    is_table = bool(spec.encoding and spec.encoding["kind"] == "table")
    if is_table and (others := _other_tables(run, config, spec, files, given)):
        return others
    data = data_builder.load(config)
    if files and not is_table:
        return {
            name: _as_trained(s, data.spec, spec)
            for name, s in data.splits.items()
            if name != "train"
        }
    advice = (
        "Its validation examples may have been trained on. "
        "Name the old data with data.path=…, or new data to score."
    )
    data_builder.check_unchanged(run.summary["data"], data, advice)
    return data.splits


def _other_tables(
    run: Run, config: Config, spec: Spec, files: list[str], given: list[str]
) -> dict[str, Split]:
    """Every row of each file named, unless the only one is the training file in a new place."""
    assert spec.encoding
    node, splits = config["data"], {}
    written = dialect.from_config({key[5:]: node[key[5:]] for key in given if key in dialect.KEYS})
    for key in files:
        table = later.open_like(node[key[5:]], spec.encoding, **written)
        split, parts = later.labelled(table, spec.encoding)
        if key == "data.path" and parts.items() <= run.summary["data"].items():
            continue
        if _FILES[key] in splits:
            raise ConfigError("data.path and data.test_path both name data to test on. Give one.")
        y = split.y if spec.classes else split.y.reshape(len(split), -1).astype(np.float32)
        splits[_FILES[key]] = replace(split, y=_indices(y, spec.classes) if spec.classes else y)
    return splits


def _as_trained(split: Split, found: Spec, trained: Spec) -> Split:
    """The split with its classes numbered as in training, where there may have been more."""
    if _form(found) != _form(trained):
        raise ConfigError(
            f"The model was trained on {_form(trained)}, and this data has {_form(found)}. "
            "Give data of the same form."
        )

    def renumbered(y: np.ndarray, new: Spec, old: Spec) -> np.ndarray:
        return _indices(np.array(new.classes)[y], old.classes) if old.classes else y

    if found.heads and trained.heads:
        y = {k: renumbered(split.y[k], found.heads[k], head) for k, head in trained.heads.items()}
        return replace(split, y=y)
    return replace(split, y=renumbered(split.y, found, trained))


def _form(spec: Spec) -> str:
    def target(head: Spec) -> str:
        return "classes" if head.classes else f"{head.outputs} {head.predicts}"

    inputs = (
        {k: v.shape for k, v in sorted(spec.inputs.items())} if spec.inputs else spec.input_shape
    )
    targets = {k: target(v) for k, v in sorted(spec.heads.items())} if spec.heads else target(spec)
    return f"inputs of shape {inputs} with {targets}"


def _indices(labels: np.ndarray, classes: Sequence[Any]) -> np.ndarray:
    found, codes = np.unique(labels, return_inverse=True)
    index = {name: i for i, name in enumerate(classes)}
    if unknown := [repr(name) for name in found.tolist() if name not in index]:
        raise ConfigError(
            f"The data has classes that the model wasn't trained on: {listed(unknown)}. "
            f"Leave out those examples. The model knows: {listed(classes)}."
        )
    return np.array([index[name] for name in found.tolist()])[codes]
