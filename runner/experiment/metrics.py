"""Builds the configured metrics."""

import functools
from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from runner.config import Config, is_users
from runner.data.dataset import Spec
from runner.errors import ConfigError, suggest
from runner.experiment import components
from runner.nn.activations import PROBABILITIES
from runner.nn.metrics import Metric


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
    if isinstance(made, functools.partial):
        function = _for_each_row(made.func) if is_users(node) else made.func
        made = keras.metrics.MeanMetricWrapper(function, node["kind"], **made.keywords)
    elif not hasattr(made, "update_state"):
        raise ConfigError(f"{node['_target_']} is no metric. Name a function or a keras.Metric.")
    made.name = name or made.name
    if direction:
        made.direction = direction
    return made


def _for_each_row(function: Callable[..., Any]) -> Callable[..., Any]:
    """Keras can't weight one number for all rows, such as scikit-learn's functions return."""

    def values(y: Any, prediction: Any, **options: Any) -> np.ndarray:
        result = np.asarray(function(y, prediction, **options))
        return result if result.ndim else np.full(len(y), result)

    return values
