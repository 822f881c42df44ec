"""Compares a model's outputs with the targets: the loss and the metrics of each."""

from collections.abc import Callable, Mapping
from typing import Any, Literal

import numpy as np
import tensorflow as tf

from runner.data.dataset import Spec
from runner.gradients.batch import Terms
from runner.nn import scores
from runner.nn.objective import Objective

Directions = dict[str, Literal["max", "min"]]


class Head:
    """One output. The model's numbers are standardised, and the targets are as the user gave."""

    def __init__(self, spec: Spec, objective: Objective, graph: Callable[..., Any]) -> None:
        self._spec, self._objective = spec, objective
        self._classifies = spec.predicts in ("classes", "flags")
        self._compiled_terms = graph(self.terms)
        self.layers = objective.layers
        self.metrics: Directions = {"loss": "min", "rmse": "min", "mae": "min", "r2": "max"}
        if self._classifies:
            self.metrics = {"accuracy": "max", "loss": "min"}

    def terms(self, y: tf.Tensor, output: tf.Tensor, weight: tf.Tensor) -> tuple[Terms, Terms]:
        """The loss's terms and the metrics, with a value for each example."""
        if scaling := self._spec.target_scaling:
            y = (y - scaling.mean) / scaling.scale
        if self._spec.predicts == "flags":
            y = tf.reshape(tf.cast(y, tf.float32), tf.shape(output))
        terms = self._objective(y, output, weight)
        if not self._classifies:
            return terms, {}
        if self._spec.predicts == "classes":
            right = (tf.argmax(output, axis=-1) == y)[:, None]
        else:
            right = (output > 0) == (y > 0.5)
        right &= ~tf.math.is_nan(tf.reduce_sum(output, axis=-1, keepdims=True))
        return terms, {"accuracy": tf.reduce_mean(tf.cast(right, tf.float32), axis=-1)}

    def score(self, y: np.ndarray, output: np.ndarray, weight: np.ndarray) -> dict[str, float]:
        """`metrics` over a whole split, so that no batch size can change them."""
        terms, metrics = self._compiled_terms(y, output, weight)
        counts = weight > 0  # As in training, an example that weighs nothing can't spoil a mean.
        y, output, weight = y[counts], self.in_units(output)[counts], weight[counts]
        with np.errstate(all="ignore"):
            each = {**metrics, "loss": sum(np.asarray(term, np.float64) for term in terms.values())}
            means = {
                name: float(np.average(np.asarray(values, np.float64)[counts], weights=weight))
                for name, values in each.items()
            }
        return means if self._classifies else means | scores.regression(y, output, weight)

    def in_units(self, output: np.ndarray) -> np.ndarray:
        if scaling := self._spec.target_scaling:
            with np.errstate(all="ignore"):
                return output * np.array(scaling.scale) + scaling.mean
        return output


class Heads:
    """Several outputs, as dictionaries. Their losses add up, and each names its own figures."""

    def __init__(self, heads: Mapping[str, Head]) -> None:
        self._heads = heads
        self.layers = [layer for head in heads.values() for layer in head.layers]
        self.metrics: Directions = {"loss": "min"}
        self.metrics |= _joined({name: head.metrics for name, head in heads.items()})

    def terms(self, y: Any, output: Any, weight: tf.Tensor) -> tuple[Terms, Terms]:
        each = {
            name: head.terms(y[name], output[name], weight) for name, head in self._heads.items()
        }
        return _joined({k: v[0] for k, v in each.items()}), _joined(
            {k: v[1] for k, v in each.items()}
        )

    def score(self, y: Any, output: Any, weight: np.ndarray) -> dict[str, float]:
        each = {
            name: head.score(y[name], output[name], weight) for name, head in self._heads.items()
        }
        return {"loss": sum(own["loss"] for own in each.values()), **_joined(each)}

    def in_units(self, output: Any) -> Any:
        return {name: head.in_units(output[name]) for name, head in self._heads.items()}


def heads_for(
    spec: Spec, objective: Callable[..., Objective], graph: Callable[..., Any]
) -> Head | Heads:
    if not spec.heads:
        return Head(spec, objective(), graph)
    return Heads({name: Head(head, objective(name), graph) for name, head in spec.heads.items()})


def _joined(nested: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    return {f"{head}/{name}": v for head, values in nested.items() for name, v in values.items()}
