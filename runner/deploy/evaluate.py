"""Scores a checkpoint, on the run's own held-out data or on other data."""

import contextlib
import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from runner.config import Config, is_users
from runner.config.compose import edited
from runner.config.keys import declared
from runner.config.overrides import Override, parse
from runner.config.resume import ask_for_secrets, differences, hidden_keys
from runner.data import ids, npz, text
from runner.data.checks import checked
from runner.data.dataset import Source, Spec, Split, labelled
from runner.data.prepare import own_splits
from runner.data.table import dialect, encoder
from runner.data.table import targets as table_targets
from runner.data.table.files import data_rows
from runner.data.trained import as_trained, has_own_classes
from runner.deploy.confusion import ClassReport, class_reports
from runner.deploy.inputs import refusing_bad_values
from runner.errors import ConfigError, listed
from runner.experiment import data as data_builder
from runner.experiment import runtime
from runner.experiment.load import load_task
from runner.experiment.origin import continuing, stored_spec
from runner.experiment.quiet import without_notices
from runner.runs.run import Run

if TYPE_CHECKING:
    from runner.tasks.task import Task

log = logging.getLogger(__name__)

_FILES = {"data.path": "test", "data.val_path": "val", "data.test_path": "test"}
_CHANGEABLE = (*_FILES, *dialect.KEYS, "task.", "metrics", "device", "threads", "precision")
# How the run was trained says nothing about the machine that scores it.
_HERE = ["strategy=single", "device=auto", "threads=auto"]


@dataclass(frozen=True)
class Evaluation:
    """The scores of the checkpoint at `step`."""

    step: int
    metrics: dict[str, float]
    class_reports: list[ClassReport]


def evaluate(run: Run, checkpoint: str = "best", overrides: Sequence[Override] = ()) -> Evaluation:
    """Score a checkpoint. Scaling, features and class names are the run's own, on any data."""
    secrets, given = hidden_keys(run.config), [override.key for override in overrides]
    for key in given:
        if not (key.startswith(_CHANGEABLE) or key in secrets or _is_argument(key, run.config)):
            names = [f"{key}*" if key.endswith(".") else key for key in _CHANGEABLE]
            raise ConfigError(
                f"{key} has no part in scoring a trained model. Change only the arguments of a "
                f"data function of your own, or: {listed(names, len(names))}."
            )
    spec, step = stored_spec(run), run.checkpoint(checkpoint).step
    config = edited(edited(run.config, parse(_HERE)), overrides)
    ask_for_secrets({"data": config["data"]})
    # A secret that is only given again names no other data.
    given = [key for key in given if key not in secrets or key in differences(run.config, config)]
    config = continuing(config, run)
    run.find_own_code()
    splits = _splits(run, config, spec, given)
    device = runtime.start(config).device
    import tensorflow as tf

    with tf.device(device), without_notices(), refusing_bad_values("the data"):
        task = load_task(run, step, config=config, splits=splits)
        _check_ids(task, splits)
        metrics = {
            f"{split}/{name}": value
            for split in ("val", "test")
            for name, value in task.evaluate(split).items()
        }
        if not metrics:
            raise ConfigError(
                "The run has no validation or test data. Name data to score with data.path=…"
            )
        return Evaluation(step, metrics, list(class_reports(task, spec)))


def _is_argument(key: str, config: Config) -> bool:
    """Whether the key is for the user's data function, and not for the runner."""
    return is_users(config["data"]) and key.startswith("data.") and not declared(key).always


def _check_ids(task: "Task", splits: dict[str, Split]) -> None:
    """Not left to the lookup, which on a GPU answers an unknown id with zeros."""
    from runner.experiment.streams import id_counts

    for name, count in id_counts(task).items():
        for split in ("val", "test"):
            if split in splits:
                ids.check_ids(labelled(splits[split].x, "x")[name][:], count, f"the {split} data")


def _splits(run: Run, config: Config, spec: Spec, given: list[str]) -> dict[str, Split]:
    if config["data"]["kind"] == "none":
        return {}
    if config["task"].get("_any_classes_"):  # It asks only which examples share a class.
        spec = replace(spec, classes=None)
    files = [key for key in given if key in _FILES and config["data"][key[5:]]]
    arguments = [key for key in given if key not in _FILES and _is_argument(key, config)]
    is_npz = files and config["data"].get("_target_") == "runner.data.npz.read"
    if is_npz and (some := npz.held_out_only(config["data"]["path"])):
        return {name: as_trained(checked(one, name), spec, name) for name, one in some.items()}
    if (spec.encoding or {}).get("kind") in ("table", "text"):
        if others := _other_files(run, config, spec, files, given):
            return others
    elif (files or arguments) and not _is_stream_moved(run, config):
        splits, fingerprint = own_splits(_source(config, spec))
        if fingerprint != run.summary["data"]:
            held_out = {name: split for name, split in splits.items() if name != "train"}
            if not (held_out or files):  # An argument may only alter the run's own examples.
                log.warning("Every example is scored as test, even any that were trained on.")
            chosen = held_out or {"test": splits["train"]}
            return {name: as_trained(split, spec, name) for name, split in chosen.items()}
    data = data_builder.load(config)
    advice = (
        "Its validation examples may have been trained on. "
        "Name the old data with data.path=…, or new data to score."
    )
    data_builder.check_unchanged(run.summary["data"], data, advice)
    return data.splits


def _source(config: Config, spec: Spec) -> Source:
    """Unlike images to train on, those to score take the model's shape, and may be one class."""
    node = config["data"]
    if spec.encoding and spec.encoding["kind"] == "images" and not is_users(node):
        from runner.data.images import read_to_score

        return read_to_score(node["path"], spec.encoding, spec.predicts, node["class_folders"])
    source = data_builder.read_source(config | {"data": node | {"val_fraction": 0}})
    if source.stream and source.val is source.test is None:  # All of it is to be scored.
        return data_builder.read_source(config | {"data": node | {"read_ahead": "all"}})
    return source


def _is_stream_moved(run: Run, config: Config) -> bool:
    """Whether the run read a stream, and this one gives the same held-out examples."""
    if "stream" in (then := run.summary["data"]) and len(then) > 1:
        with contextlib.suppress(ConfigError):
            return data_builder.load(config).fingerprint == then
    return False


def _read_as_trained(path: str, spec: Spec, written: Config) -> tuple[Split, dict[str, str]]:
    """A table's or a text's examples, by the run's encoding, and its fingerprint."""
    encoding = spec.encoding
    assert encoding
    if encoding["kind"] == "text":
        lines = text.lines_in(path, written.get("encoding"))
        return text.encode(lines, encoding, spec.predicts), text.fingerprint(lines)
    table = encoder.open_like(path, encoding, **dialect.from_config(written))
    if has_own_classes(spec):
        rows, known = data_rows(table), encoding["targets"]
        found, match_case = encoder.columns(rows, known), known[0].get("match_case", False)
        if len(present := np.flatnonzero(found[0].present)):
            encoding = encoding | {"targets": table_targets.fit(found, present, match_case)}
    return encoder.examples(table, encoding)


def _other_files(
    run: Run, config: Config, spec: Spec, files: list[str], given: list[str]
) -> dict[str, Split]:
    """Every row of each file named, unless the only one is the training file in a new place."""
    node, splits = config["data"], {}
    written = {key[5:]: node[key[5:]] for key in given if key in dialect.KEYS}
    for key in files:
        split, parts = _read_as_trained(node[key[5:]], spec, written)
        if key == "data.path" and parts.items() <= run.summary["data"].items():
            continue
        if _FILES[key] in splits:
            raise ConfigError("data.path and data.test_path both name data to test on. Give one.")
        splits[_FILES[key]] = as_trained(split, spec, _FILES[key])
    return splits
