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
# The training examples on which constant guesses are compared.
_SAMPLE = 10_000


class Head:
    """The loss and metrics of one output.

    Predictions are logits or standardised numbers, and targets are in the user's units. A mask has
    a column for each step of an output, and the steps that it leaves in then count as examples.
    """

    def __init__(
        self,
        output: Output,
        objective: Objective,
        graph: Callable[..., Any],
        metrics: Sequence[Metric] = (),
    ) -> None:
        objective.bind(output)
        self._spec, self._objective, self._compiled = output.spec, objective, graph(self._losses)
        self._classifies = self._spec.predicts in PROBABILITIES
        self._metrics = [*default_metrics(self._classifies), *metrics]
        self.layers = objective.layers

    def directions(self, y: np.ndarray | None, weight: Any) -> dict[str, Direction]:
        """Which way each score is better, the main one first. `y` are the training targets."""
        others = {metric.name: direction(metric) for metric in self._metrics}
        if self._classifies and (y is None or self._majority(y, weight) < _DOMINANT):
            return others | {"loss": "min"}
        return {"loss": "min", **others}

    def terms(self, y: Any, prediction: Any, weight: Any, mask: Any) -> tuple[Terms, Terms]:
        """The loss's terms and the training metrics, with a value for each example."""
        if mask is None:
            return self._losses(y, prediction, weight), self._accuracy(y, prediction)
        mask = tf.cast(mask, tf.float32)
        real = tf.cast(weight > 0, tf.float32)[:, None]
        # As in Keras, the mean is over the unmasked steps of the whole batch.
        share = tf.math.divide_no_nan(mask * tf.reduce_sum(real), tf.reduce_sum(mask * real))
        each_step = (
            self._losses(y, prediction, weight, mask),
            self._accuracy(*_by_step(y, prediction, mask)),
        )
        return tf.nest.map_structure(
            lambda v: tf.reduce_sum(tf.math.multiply_no_nan(tf.reshape(v, mask.shape), share), 1),
            each_step,
        )

    def score(
        self, y: Any, prediction: Any, weight: Any, mask: Any, eager: bool = False
    ) -> dict[str, float]:
        """The loss and the metrics over a whole split, so that no batch size can change them."""
        arrays = (y, prediction, weight) + (() if mask is None else (mask.astype(np.float32),))
        losses = self._losses(*map(tf.constant, arrays)) if eager else self._compiled(*arrays)
        with np.errstate(all="ignore"):
            loss: Any = sum(np.asarray(term, np.float64) for term in losses.values())
            prediction = self.in_units(prediction).astype(np.float64)
            if mask is not None:
                y, prediction = map(np.asarray, _by_step(y, prediction, mask))
                weight = (weight[:, None] * mask).ravel()
            if self._spec.predicts == "classes":
                y, prediction = class_of(y), special.softmax(prediction, axis=1)
            elif self._classifies:
                y, prediction = y.reshape(prediction.shape), special.expit(prediction)
            counts = weight > 0  # As in training, an example of no weight can't spoil a mean.
            scores = {"loss": float(np.average(loss[counts], weights=weight[counts]))}
            for metric in self._metrics:
                metric.reset_state()
                metric.update_state(y[counts], prediction[counts], sample_weight=weight[counts])
                scores[metric.name] = float(metric.result())
        return scores

    def baseline(self, train: tuple[Any, ...], held_out: tuple[Any, ...]) -> dict[str, float]:
        """For each score, that of the constant guess which does best on the training split.

        Each split is (y, weight, mask).
        """

        def scores(guess: np.ndarray, y: Any, weight: Any, mask: Any) -> dict[str, float]:
            return self.score(y, np.tile(np.float32(guess), (len(y), 1)), weight, mask, eager=True)

        guesses, stride = self._constants(*train), -(-len(train[0]) // _SAMPLE)
        rows = np.flatnonzero(train[1])
        rows = rows[:: stride if len(rows) > _SAMPLE else 1]
        sample = [None if array is None else array[rows] for array in train]
        trained, held = ([scores(g, *split) for g in guesses] for split in (sample, held_out))
        best = {"min": np.argmin, "max": np.argmax}
        return {
            name: held[best[way]([each[name] for each in trained])][name]
            for name, way in self.directions(None, None).items()
        }

    def labels(self, y: np.ndarray) -> np.ndarray:
        """The targets, with soft labels as the numbers of their likeliest classes."""
        return class_of(y) if self._spec.predicts == "classes" else y

    def in_units(self, prediction: np.ndarray) -> np.ndarray:
        """Standardised numbers in the user's units. Logits stay as they are."""
        if scaling := self._spec.target_scaling:
            with np.errstate(all="ignore"):
                return prediction * np.array(scaling.scale) + scaling.mean
        return prediction

    def _losses(self, y: Any, prediction: Any, weight: Any, mask: Any = None) -> Terms:
        """For each example or, with a mask, for each step of each."""
        if scaling := self._spec.target_scaling:
            y = (y - scaling.mean) / scaling.scale
        if self._spec.predicts == "flags":
            y = tf.reshape(tf.cast(y, tf.float32), tf.shape(prediction))
        if mask is not None:
            y, prediction = _by_step(y, prediction, mask)
            weight = tf.reshape(weight[:, None] * mask, [-1])
        return self._objective(y, prediction, weight)

    def _accuracy(self, y: tf.Tensor, logits: tf.Tensor) -> Terms:
        if not self._classifies:
            return {}
        if self._spec.predicts == "classes":
            true = y if y.shape.rank == 1 else tf.argmax(y, axis=-1)
            right = (tf.argmax(logits, axis=-1) == true)[:, None]
        else:
            right = (logits > 0) == (tf.reshape(tf.cast(y, tf.float32), tf.shape(logits)) > 0.5)
        right &= ~tf.math.is_nan(tf.reduce_sum(logits, axis=-1, keepdims=True))
        return {"accuracy": tf.reduce_mean(tf.cast(right, tf.float32), axis=-1)}

    def _mean(self, y: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """The mean target, which for classes is the share of each."""
        if self._spec.predicts == "classes" and y.ndim == 1:
            return np.bincount(y, weight, self._spec.outputs) / weight.sum(dtype=float)
        return np.average(y.reshape(len(y), -1), 0, weight.astype(float))

    def _majority(self, y: np.ndarray, weight: np.ndarray) -> float:
        share = self._mean(y, weight)
        is_one_of = self._spec.predicts == "classes"
        return float(share.max() if is_one_of else np.maximum(share, 1 - share).mean())

    def _constants(self, y: np.ndarray, weight: np.ndarray, mask: Any) -> list[np.ndarray]:
        """Predictions worth always giving: the classes' shares or even odds; the mean or median."""
        steps = 1 if mask is None else mask.shape[1]
        if mask is not None:
            y, weight = (
                y.reshape(mask.size, *([-1] * (y.ndim > 1))),
                (weight[:, None] * mask).ravel(),
            )
        mean = np.tile(self._mean(y, weight), steps)
        if self._classifies:
            to_logits = np.log if self._spec.predicts == "classes" else special.logit
            return [to_logits(np.clip(mean, 1e-12, 1 - 1e-12)), np.zeros_like(mean)]
        median = np.tile(np.quantile(y, 0.5, 0, weights=weight, method="inverted_cdf"), steps)
        scaling = self._spec.target_scaling
        return [(c - scaling.mean) / scaling.scale if scaling else c for c in (mean, median)]


class Heads:
    """A `Head` for each output. Their losses add up, and each one's scores carry its name."""

    def __init__(self, heads: Mapping[str, Head], train: Split | None) -> None:
        self._heads = heads
        self.layers = [layer for head in heads.values() for layer in head.layers]
        each = {
            name: head.directions(train and _of(train.y, name), train and train.weight)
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
        each = {
            name: head.score(_of(split.y, name), predictions[name], split.weight, masks.get(name))
            for name, head in self._heads.items()
        }
        return _with_total(each)

    def baseline(self, *splits: tuple[Split, Named]) -> dict[str, float]:
        """The scores of constant guesses, given the training and a held-out split with masks."""
        each = {
            name: head.baseline(*((_of(s.y, name), s.weight, m.get(name)) for s, m in splits))
            for name, head in self._heads.items()
        }
        return _with_total(each)

    def labels(self, y: Any) -> Any:
        """The targets, with soft labels as the numbers of their likeliest classes."""
        return lone({name: head.labels(_of(y, name)) for name, head in self._heads.items()})

    def in_units(self, predictions: Named) -> Named:
        """What the saved model returns, from what the network does."""
        return {name: head.in_units(predictions[name]) for name, head in self._heads.items()}


def _by_step(y: Any, prediction: Any, mask: Any) -> tuple[Any, Any]:
    """A row for each step of each example."""
    if mask.shape[1] == 1:
        return y, prediction
    shape = (-1, prediction.shape[1] // mask.shape[1])
    return tf.reshape(y, shape), tf.reshape(prediction, shape)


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
