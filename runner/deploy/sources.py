"""Reads data to score. Unlike training data, it is not split, and need not have two classes."""

import inspect
from typing import Any

from runner.build import components, runtime
from runner.build.data import predicts
from runner.config import Config, is_users
from runner.data.checks import checked, named_arrays
from runner.data.dataset import Source, Spec, Split
from runner.data.measures import fingerprint
from runner.data.own import source_of
from runner.data.prepare import for_one_target

_PREPARATION = ("val_fraction", "split_seed", "normalize")


def read(config: Config, spec: Spec) -> tuple[dict[str, Split], dict[str, str]]:
    """The source's own splits, and the fingerprint that a run on it would record."""
    source = _source(config, spec)
    splits = {"train": checked(source.train, "train")}
    for name, split in (("val", source.val), ("test", source.test)):
        if split is not None:
            splits[name] = checked(split, name, splits["train"])
    arrays = (item for name, split in splits.items() for item in named_arrays(split, name).items())
    return splits, source.fingerprint | {label: fingerprint(array) for label, array in arrays}


def _source(config: Config, spec: Spec) -> Source:
    node = config["data"]
    if is_users(node):
        runtime.start(config)
        components.locate(node, "data")
        import keras

        keras.utils.set_random_seed(node["split_seed"])
    elif spec.encoding and spec.encoding["kind"] == "images":
        from runner.data.images import read_to_score

        return read_to_score(node["path"], spec.encoding["shape"])
    function = components.bound(node, "data", without=_PREPARATION)
    asked = inspect.signature(function).parameters
    offered: dict[str, Any] = {key: node[key] for key in _PREPARATION if key in asked}
    if "predicts" in asked:
        offered["predicts"] = for_one_target(predicts(config))
    return source_of(function(**offered), node["_target_"])
