"""The interface of a metric, and the metrics that every regressor reports."""

from collections.abc import Callable
from typing import Any, Literal, Protocol

import numpy as np

# Which way is better. None is for a metric that doesn't say.
Direction = Literal["max", "min"] | None


class Metric(Protocol):
    """A score of predictions against targets. A `keras.metrics.Metric` fits it.

    Quantities are in the user's units. `keras_metrics.update` says how classes are given.
    """

    name: str

    def reset_state(self) -> None:
        """Forget the examples seen so far."""

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any) -> Any:
        """Add some examples."""

    def result(self) -> Any:
        """The score of all examples since the last reset, as one number."""


class ArrayMetric:
    """A `Metric` that keeps its examples, and calls `function(y, prediction, weight)` on them."""

    def __init__(self, function: Callable[..., float], direction: Direction) -> None:
        self.name, self.direction, self._function = function.__name__, direction, function
        self._parts: list[tuple[np.ndarray, ...]] = []

    def reset_state(self) -> None:
        self._parts = []

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any) -> None:
        self._parts.append((y_true, y_pred, sample_weight))

    def result(self) -> float:
        arrays = (np.concatenate(each, dtype=float) for each in zip(*self._parts, strict=True))
        return self._function(*arrays)


def regression_metrics() -> list[Metric]:
    """RMSE, MAE and R²."""
    return [ArrayMetric(rmse, "min"), ArrayMetric(mae, "min"), ArrayMetric(r2, "max")]


def rmse(y: np.ndarray, prediction: np.ndarray, weight: np.ndarray) -> float:
    """The root of the mean squared error."""
    return float(np.sqrt(np.average((y - prediction) ** 2, 0, weight).mean()))


def mae(y: np.ndarray, prediction: np.ndarray, weight: np.ndarray) -> float:
    """The mean absolute error."""
    return float(np.average(np.abs(y - prediction), 0, weight).mean())


def r2(y: np.ndarray, prediction: np.ndarray, weight: np.ndarray) -> float:
    """The share of variance explained, averaged over the targets. NaN for a constant target."""
    squared = np.average((y - prediction) ** 2, 0, weight)
    variance = np.average((y - np.average(y, 0, weight)) ** 2, 0, weight)
    return float(np.mean(1 - squared / np.where(variance > 0, variance, np.nan)))
