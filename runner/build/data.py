"""Loads the configured data, before TensorFlow is imported."""

import inspect
from typing import Any

from runner.build import components
from runner.config import Config, loss_terms
from runner.config.catalog import Catalog
from runner.data.dataset import Dataset, Predicts, Spec
from runner.data.prepare import prepare

_PREPARATION = ("val_fraction", "split_seed", "normalize")


def load(config: Config) -> Dataset:
    node = config["data"]
    read = components.bound(node, "data", without=_PREPARATION)
    # A source that splits or scales for itself asks for these by naming them as parameters.
    shared: dict[str, Any] = {key: node[key] for key in _PREPARATION} | {
        "predicts": predicts(config)
    }
    asked = inspect.signature(read).parameters
    return prepare(read(**{key: shared[key] for key in shared if key in asked}), **shared)


def predicts(config: Config) -> Predicts | None:
    """The kind of target that the loss needs, if it says."""
    kinds = [term["_predicts_"] for term in loss_terms(config).values() if "_predicts_" in term]
    return min(kinds, default=None)  # Of numbers and directions, the one that isn't rescaled.


def with_loss_chosen(config: Config, spec: Spec) -> Config:
    if config["loss"]["kind"] != "auto":
        return config
    return config | {"loss": Catalog().option("loss", "cross_entropy" if spec.classes else "mse")}


def spec_from_json(saved: dict[str, Any]) -> Spec:
    return Spec.from_json(saved)
