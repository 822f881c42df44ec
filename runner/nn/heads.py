"""Compares a model's outputs with the targets: the loss and the metrics of each."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from scipy import special

from runner.data.dataset import Split
from runner.data.targets import class_of
from runner.gradients.batch import Terms
from runner.nn.activations import PROBABILITIES
from runner.nn.metrics import Direction, Metric, default_metrics, direction
from runner.nn.network import Named, Output, lone
from runner.nn.objective import Objective

# Where always giving one answer is right this often, accuracy says too little to rank models by.
_DOMINANT = 0.8


class Head:
    """The loss and metrics of one output.

    Predictions are rows of logits or standardised numbers, and targets are in the user's units.
    """

    def __init__(
        self,
        output: Output,
        objective: Objective,
        graph: Callable[..., Any],
        metrics: Sequence[Metric] = (),
    ) -> None:
        objective.bind(output)
        self._output, self._objective, self._compiled = output, objective, graph(self._losses)
        self._predicts = output.spec.predicts
        self._metrics = [*default_metrics(self._predicts in PROBABILITIES), *metrics]
        self.layers = objective.layers

    def directions(self, y: np.ndarray | None = None, weight: Any = None) -> dict[str, Direction]:
        """Which way each score is better, the main one first. `y` are the training targets."""
        others = {metric.name: direction(metric) for metric in self._metrics}
        if self._predicts in PROBABILITIES and (y is None or self._majority(y, weight) < _DOMINANT):
            return others | {"loss": "min"}
        return {"loss": "min", **others}

    def terms(self, y: Any, prediction: Any, weight: Any, mask: Any = None) -> tuple[Terms, Terms]:
        """The loss's terms and the training metrics, with a value for each example.

        As in Keras, a masked output's mean is over the unmasked steps of the whole batch.
        """
        if mask is None:
            return self._losses(y, prediction, weight), self._accuracy(y, prediction)
        mask, real = tf.cast(mask, tf.float32), tf.cast(weight > 0, tf.float32)[:, None]
        share = tf.math.divide_no_nan(mask * tf.reduce_sum(real), tf.reduce_sum(mask * real))
        return tf.nest.map_structure(
            lambda v: tf.reduce_sum(tf.math.multiply_no_nan(tf.reshape(v, mask.shape), share), 1),
            self.terms(*_by_step(mask, y, prediction, weight, tf.reshape)),
        )

    def score(self, y: Any, prediction: Any, weight: Any, eager: bool = False) -> dict[str, float]:
        """The loss and the metrics over a whole split, so that no batch size can change them."""
        arrays = y, prediction, weight
        losses = self._losses(*map(tf.constant, arrays)) if eager else self._compiled(*arrays)
        counts = weight > 0  # As in training, an example of no weight can't spoil a mean.
        with np.errstate(all="ignore"):
            loss: Any = sum(np.asarray(term, np.float64) for term in losses.values())
            scores = {"loss": float(np.average(loss[counts], weights=weight[counts]))}
            y, prediction = self.in_units(y[counts], prediction[counts].astype(np.float64))
            if self._predicts == "classes":
                prediction = special.softmax(prediction, axis=1)
            elif self._predicts == "flags":
                y, prediction = y.reshape(prediction.shape), special.expit(prediction)
            for metric in self._metrics:
                metric.reset_state()
                metric.update_state(y, prediction, sample_weight=weight[counts])
                scores[metric.name] = float(metric.result())
        return scores

    def baseline(self, train: tuple[Any, Any], held_out: tuple[Any, Any]) -> dict[str, float]:
        """For each score, that of the constant guess which does best on the training split.

        Each split is (y, weight).
        """
        guesses = np.array(self._constants(*train), np.float32)
        trained, held = (
            [self.score(y, np.tile(guess, (len(y), 1)), weight, eager=True) for guess in guesses]
            for y, weight in (train, held_out)
        )
        best = {"min": np.argmin, "max": np.argmax}
        return {
            name: held[best[way]([scores[name] for scores in trained])][name]
            for name, way in self.directions().items()
        }

    def in_units(self, y: np.ndarray, prediction: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Class numbers and logits, or else targets and predictions in the user's units."""
        if self._predicts == "classes":
            return class_of(y), prediction
        return y, self._output.in_units(prediction)

    def _losses(self, y: Any, prediction: Any, weight: Any) -> Terms:
        if self._predicts == "flags":
            y = tf.reshape(tf.cast(y, tf.float32), tf.shape(prediction))
        return self._objective(self._output.standardized(y), prediction, weight)

    def _accuracy(self, y: tf.Tensor, logits: tf.Tensor) -> Terms:
        if self._predicts == "classes":
            true = y if y.shape.rank == 1 else tf.argmax(y, axis=-1)
            right = (tf.argmax(logits, axis=-1) == true)[:, None]
        elif self._predicts == "flags":
            right = (logits > 0) == (tf.reshape(tf.cast(y, tf.float32), tf.shape(logits)) > 0.5)
        else:
            return {}
        right &= ~tf.math.is_nan(tf.reduce_sum(logits, axis=-1, keepdims=True))
        return {"accuracy": tf.reduce_mean(tf.cast(right, tf.float32), axis=-1)}

    def _mean(self, y: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """The mean target, which for classes is the share of each."""
        if self._predicts == "classes" and y.ndim == 1:
            return np.bincount(y, weight, self._output.spec.outputs) / weight.sum(dtype=float)
        return np.average(y.reshape(len(y), -1), 0, weight.astype(float))

    def _majority(self, y: np.ndarray, weight: np.ndarray) -> float:
        share = self._mean(y, weight)
        return share.max() if self._predicts == "classes" else np.maximum(share, 1 - share).mean()

    def _constants(self, y: np.ndarray, weight: np.ndarray) -> list[np.ndarray]:
        """Predictions worth always giving: the classes' shares or even odds; the mean or median."""
        mean = self._mean(y, weight)
        if self._predicts in PROBABILITIES:
            to_logits = np.log if self._predicts == "classes" else special.logit
            return [to_logits(np.clip(mean, 1e-12, 1 - 1e-12)), np.zeros_like(mean)]
        median = np.quantile(y, 0.5, 0, weights=weight, method="inverted_cdf")
        return [self._output.standardized(guess) for guess in (mean, median)]


class Heads:
    """A `Head` for each output. Their losses add up, and each one's scores carry its name."""

    def __init__(self, heads: Mapping[str, Head], train: Split | None) -> None:
        self._heads = heads
        self.layers = [layer for head in heads.values() for layer in head.layers]
        each = {
            name: head.directions(_of(train.y, name), train.weight) if train else head.directions()
            for name, head in heads.items()
        }
        self.directions: dict[str, Direction] = each.get("", {"loss": "min", **_joined(each)})

    def terms(self, y: Any, predictions: Named, masks: Named, weight: Any) -> tuple[Terms, Terms]:
        """The loss's terms and the training metrics, with a value for each example."""
        terms, metrics = {}, {}
        for name, head in self._heads.items():
            arguments = _of(y, name), predictions[name], weight, masks.get(name)
            terms[name], metrics[name] = head.terms(*arguments)
        return _joined(terms), _joined(metrics)

    def score(self, split: Split, predictions: Named, masks: Named) -> dict[str, float]:
        """The scores of these predictions for a split."""
        scores = {}
        for name, head in self._heads.items():
            rows = _by_step(masks.get(name), _of(split.y, name), predictions[name], split.weight)
            scores[name] = head.score(*rows)
        return _with_total(scores)

    def baseline(self, *splits: tuple[Split, Named]) -> dict[str, float]:
        """The scores of constant guesses, given the training and a held-out split with masks."""
        scores = {}
        for name, head in self._heads.items():
            rows = (
                _by_step(masks.get(name), _of(s.y, name), None, s.weight) for s, masks in splits
            )
            scores[name] = head.baseline(*((y, weight) for y, _, weight in rows))
        return _with_total(scores)

    def in_units(self, y: Any, predictions: Named) -> tuple[Any, Any]:
        """`Head.in_units` for the lone output, or as two dictionaries for several."""
        targets, outputs = {}, {}
        for name, head in self._heads.items():
            targets[name], outputs[name] = head.in_units(_of(y, name), predictions[name])
        return lone(targets), lone(outputs)


def _by_step(mask: Any, y: Any, prediction: Any, weight: Any, reshape: Any = np.reshape) -> Any:
    """The three arrays with each step of a masked output as an example, of weight 0 if masked."""
    if mask is None:
        return y, prediction, weight
    if (steps := mask.shape[1]) > 1:
        shape = (-1, y.shape[1] // steps)
        y, prediction = (each if each is None else reshape(each, shape) for each in (y, prediction))
    return y, prediction, reshape(weight[:, None] * mask, [-1])


def _of(y: Any, name: str) -> Any:
    return y[name] if name else y


def _with_total(scores: Mapping[str, Mapping[str, float]]) -> dict[str, float]:
    return {"loss": sum(own["loss"] for own in scores.values()), **_joined(scores)}


def _joined(nested: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    return {
        f"{head}/{name}" if head else name: value
        for head, values in nested.items()
        for name, value in values.items()
    }
