"""Builds the configured metrics."""

import functools
import inspect
import logging
from typing import Any

import keras
import numpy as np

from runner.config import Config, is_users
from runner.data.dataset import Spec
from runner.errors import ConfigError, suggest
from runner.experiment import components
from runner.nn.activations import PROBABILITIES
from runner.nn.metrics import Metric

log = logging.getLogger(__name__)


def build_metrics(entries: list[str | Config], spec: Spec) -> list[Metric]:
    """New metrics for one output: each by its name in `keras.metrics`, or by a `_target_`."""
    metrics = [_metric(_node(entry, spec)) for entry in entries if entry not in _usual(spec)]
    names = ["loss", *_usual(spec)]
    for metric in metrics:
        if metric.name in names:
            raise ConfigError(f"Two metrics are named {metric.name}. Give one another `name`.")
        names.append(metric.name)
    return metrics


def _usual(spec: Spec) -> tuple[str, ...]:
    return ("accuracy",) if spec.predicts in PROBABILITIES else ("rmse", "mae", "r2")


def _node(entry: str | Config, spec: Spec) -> Config:
    if isinstance(entry, dict):
        return entry
    if "." in entry:
        return {"_target_": entry}
    known = {name.lower(): name for name in dir(keras.metrics) if name[0].isupper()}
    try:
        name = known.get(entry.lower().replace("_", "")) or type(keras.metrics.get(entry)).__name__
    except ValueError:
        raise ConfigError(f"Keras has no metric {entry}. {suggest(entry, known)}") from None
    node: Config = {"_target_": f"keras.metrics.{name}", "name": entry}
    if name.endswith("MeanIoU"):
        node["num_classes"] = len(spec.classes or (0, 1))
    if name == "F1Score" and not spec.classes:  # Otherwise only the likeliest label counts.
        node["threshold"] = 0.5
    return node


def _metric(entry: Config) -> Metric:
    node = {"kind": entry["_target_"].rpartition(".")[2], **entry}
    name, direction = node.pop("name", None), node.pop("direction", None)
    if direction not in (None, "max", "min"):
        raise ConfigError(f"The direction of a metric is max or min, not {direction}.")
    if not is_users(node) and node["kind"].endswith("IoU"):
        node.setdefault("dtype", "float64")  # By default it rounds the examples' weights down.
    made: Any = components.callable_of(node, "metrics")
    if isinstance(made, functools.partial) and is_users(node):
        made = _OwnFunction(made, node["kind"])
    elif isinstance(made, functools.partial):
        made = keras.metrics.MeanMetricWrapper(made.func, node["kind"], **made.keywords)
    elif not hasattr(made, "update_state"):
        raise ConfigError(f"{node['_target_']} is no metric. Name a function or a keras.Metric.")
    made.name = name or made.name
    if direction:
        made.direction = direction
    return made


class _OwnFunction(keras.metrics.Mean):
    """A function that returns a value for each row or, as scikit-learn's do, one for all."""

    def __init__(self, function: functools.partial[Any], name: str) -> None:
        super().__init__(name)
        self._function, self._warned = function, False
        self._weighs = "sample_weight" in inspect.signature(function).parameters

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any) -> None:
        offered = {"sample_weight": sample_weight} if self._weighs else {}
        if not (values := np.asarray(self._function(y_true, y_pred, **offered))).ndim:
            values = np.full(len(y_true), values)
            if np.ptp(sample_weight) and not (self._weighs or self._warned):
                self._warned = True
                log.warning(
                    "The metric %s ignores the examples' weights. Give it a parameter "
                    "sample_weight, or have it return a value for each example.",
                    self.name,
                )
        super().update_state(values, sample_weight)
