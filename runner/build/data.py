"""Loads the configured data, before TensorFlow is imported."""

from typing import Any

from runner.build import components
from runner.config import Config, loss_terms
from runner.config.catalog import Catalog
from runner.data.dataset import Dataset, Predicts, Scaling, Spec
from runner.data.prepare import prepare

_PREPARATION = ("val_fraction", "split_seed", "normalize")


def load(config: Config) -> Dataset:
    node = config["data"]
    source = components.bound(node, "data", without=_PREPARATION)()
    return prepare(source, predicts(config), **{key: node[key] for key in _PREPARATION})


def predicts(config: Config) -> Predicts | None:
    """The kind of target that the loss needs, if it says."""
    kinds = {term.get("_predicts_") for term in loss_terms(config).values()} - {None}
    return min(kinds, default=None)  # Of numbers and directions, the one that isn't rescaled.


def with_loss_chosen(config: Config, spec: Spec) -> Config:
    if config["loss"]["kind"] != "auto":
        return config
    return config | {"loss": Catalog().option("loss", "cross_entropy" if spec.classes else "mse")}


def spec_from_json(saved: dict[str, Any]) -> Spec:
    scalings = {
        key: saved[key] and Scaling(**saved[key]) for key in ("input_scaling", "target_scaling")
    }
    return Spec(**saved | scalings | {"input_shape": tuple(saved["input_shape"])})
