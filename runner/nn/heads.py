"""Compares a model's outputs with the targets: the loss and the metrics of each."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from scipy import special

from runner.data.dataset import Split
from runner.data.targets import class_of
from runner.gradients.batch import Terms
from runner.nn import keras_metrics
from runner.nn.activations import PROBABILITIES
from runner.nn.metrics import Direction, Metric, regression_metrics
from runner.nn.network import Named, Output, lone
from runner.nn.objective import Objective

# Where always giving one answer is right this often, accuracy says too little to rank models by.
_DOMINANT = 0.8


class Head:
    """The loss and metrics of one output.

    Predictions are logits or standardised numbers, and targets are in the user's units. A pixel or
    token with a class of its own, and a step of a masked output, each count as an example does.
    """

    def __init__(
        self,
        output: Output,
        objective: Objective,
        graph: Callable[..., Any],
        metrics: Sequence[Metric] = (),
        class_weight: np.ndarray | None = None,
    ) -> None:
        objective.bind(output)
        self._output, self._objective, self._compiled = output, objective, graph(self._per_row)
        self._spec, self._predicts = output.spec, output.spec.predicts
        self._classifies = self._predicts in PROBABILITIES
        self._metrics = [*([] if self._classifies else regression_metrics()), *metrics]
        self._class_weight = class_weight
        self._sums: dict[str, float] = {}
        self.layers = objective.layers

    def directions(self, y: np.ndarray | None = None, weight: Any = None) -> dict[str, Direction]:
        """Which way each score is better, the main one first. `y` are the training targets."""
        others = {metric.name: keras_metrics.direction(metric) for metric in self._metrics}
        if not self._classifies:
            return {"loss": "min", **others}
        if y is None or self._majority(*self._targets(y, weight, None)) < _DOMINANT:
            return {"accuracy": "max", "loss": "min", **others}
        return {"loss": "min", "accuracy": "max", **others}

    def labelled(self, y: Any, weight: Any) -> tf.Tensor | None:
        """How many labels a batch's examples have on average, if some may be ignored."""
        if self._spec.ignore_class is None:
            return None
        real = tf.cast(weight > 0, tf.float32)[:, None]
        labels = tf.cast(tf.reshape(y, (real.shape[0], -1)) >= 0, tf.float32)
        return tf.math.divide_no_nan(tf.reduce_sum(labels * real), tf.reduce_sum(real))

    def terms(
        self, y: Any, prediction: Any, weight: Any, mask: Any = None, labelled: Any = None
    ) -> tuple[Terms, Terms]:
        """The loss's terms and the training metrics, with a value for each example.

        As in Keras, the mean is over the steps of the whole batch that count. `labelled` is that
        of the whole update, of which this may be a micro-batch.
        """
        labels, *rest, counts = self._rows(y, prediction, weight, mask)
        terms, metrics = self._per_row(labels, *rest)
        if self._class_weight is not None:
            classes = labels if labels.shape.rank == 1 else tf.argmax(labels, -1)
            terms = {name: v * tf.gather(self._class_weight, classes) for name, v in terms.items()}
        if counts is None:
            return terms, metrics
        real = tf.cast(weight > 0, tf.float32)[:, None]
        share = tf.math.divide_no_nan(counts * tf.reduce_sum(real), tf.reduce_sum(counts * real))
        if labelled is not None:
            share *= tf.math.divide_no_nan(self.labelled(y, weight), labelled)
        return tf.nest.map_structure(
            lambda v: tf.reduce_sum(tf.math.multiply_no_nan(tf.reshape(v, share.shape), share), 1),
            (terms, metrics),
        )

    def reset(self) -> None:
        """Forget the examples that were added."""
        self._sums = dict.fromkeys(["weight", "loss", *["accuracy"] * self._classifies], 0.0)
        for metric in self._metrics:
            metric.reset_state()

    def add(self, y: Any, prediction: Any, weight: Any, mask: Any) -> None:
        """Add held-out examples to those that `scores` is about."""
        y, prediction, weight, _ = map(np.asarray, self._rows(y, prediction, weight, mask))
        self._add(y, prediction, weight, self._compiled)

    def scores(self) -> dict[str, float]:
        """The loss and the metrics over all those examples, so that no batch size changes them."""
        weight = self._sums["weight"] or math.nan
        scores = {name: total / weight for name, total in self._sums.items() if name != "weight"}
        with np.errstate(all="ignore"):
            return scores | {m.name: keras_metrics.result(m, self._spec) for m in self._metrics}

    def baseline(self, train: tuple[Any, ...], held_out: tuple[Any, ...]) -> dict[str, float]:
        """For each score, that of the constant guess which does best on the training split.

        Each split is (y, weight, mask).
        """

        def score(guess: np.ndarray, y: np.ndarray, weight: np.ndarray) -> dict[str, float]:
            self.reset()
            self._add(y, np.tile(guess, (len(y), 1)), weight, self._eagerly)
            return self.scores()

        splits = self._targets(*train), self._targets(*held_out)
        guesses = np.array(self._constants(*splits[0]), np.float32)
        trained, held = ([score(guess, *split) for guess in guesses] for split in splits)
        best = {"min": np.argmin, "max": np.argmax}
        return {
            name: held[best[way]([scores[name] for scores in trained])][name]
            for name, way in self.directions().items()
            if way
        }

    def in_units(self, y: np.ndarray, prediction: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Class numbers and logits, or else targets and predictions in the user's units."""
        if self._predicts == "classes":
            return class_of(y), prediction
        return y, self._output.in_units(prediction)

    def _rows(self, y: Any, prediction: Any, weight: Any, mask: Any) -> tuple[Any, Any, Any, Any]:
        """The three arrays with a row for each position or masked step, and which of those count.

        The last has the shape (examples, steps), or is None if the rows are the examples.
        """
        spec, counts = self._spec, None if mask is None else tf.cast(mask, tf.float32)
        if spec.positions or spec.ignore_class is not None:
            is_soft, width = len(y.shape) > 1 + len(spec.positions), spec.outputs
            y = tf.reshape(y, (-1, width)) if is_soft else tf.cast(tf.reshape(y, [-1]), tf.int64)
            labelled = tf.ones(y.shape[0]) if is_soft else tf.cast(y >= 0, tf.float32)
            counts = tf.reshape(labelled, (weight.shape[0], -1)) * (1.0 if mask is None else counts)
            y = tf.maximum(y, 0)
        elif counts is None:
            return y, prediction, weight, None
        elif counts.shape[1] == 1:
            width = spec.outputs
        else:
            y = tf.reshape(y, (-1, width := y.shape[1] // counts.shape[1]))
        prediction = None if prediction is None else tf.reshape(prediction, (-1, width))
        return y, prediction, tf.reshape(weight[:, None] * counts, [-1]), counts

    def _targets(self, y: np.ndarray, weight: np.ndarray, mask: Any) -> tuple[Any, Any]:
        """A split's rows of targets, and their weights. Positions of one class share a row."""
        y, _, weight, _ = map(np.asarray, self._rows(y, None, weight, mask))
        if self._spec.positions and y.ndim == 1:
            return np.arange(len(totals := np.bincount(y, weight))), totals.astype(np.float32)
        return y, weight

    def _per_row(self, y: Any, prediction: Any, weight: Any) -> tuple[Terms, Terms]:
        if self._predicts == "flags":
            y = tf.reshape(tf.cast(y, tf.float32), tf.shape(prediction))
        terms = self._objective(self._output.standardized(y), prediction, weight)
        return terms, self._accuracy(y, prediction)

    def _eagerly(self, *arrays: np.ndarray) -> tuple[Terms, Terms]:
        return self._per_row(*map(tf.constant, arrays))

    def _add(self, y: Any, prediction: Any, weight: Any, per_row: Callable[..., Any]) -> None:
        if not (counts := weight > 0).any():  # As in training, these can't spoil a mean.
            return
        terms, metrics = per_row(y, prediction, weight)
        y, prediction, weight = y[counts], prediction[counts].astype(np.float64), weight[counts]
        with np.errstate(all="ignore"):
            loss = sum((np.asarray(v, np.float64) for v in terms.values()), np.zeros(len(counts)))
            for name, values in {"loss": loss, **metrics}.items():
                self._sums[name] += float((np.asarray(values, np.float64)[counts] * weight).sum())
            self._sums["weight"] += float(weight.sum(dtype=np.float64))
            for metric in self._metrics:
                keras_metrics.update(metric, self._output, y, prediction, weight)

    def _accuracy(self, y: tf.Tensor, logits: tf.Tensor) -> Terms:
        if self._predicts == "classes":
            true = y if y.shape.rank == 1 else tf.argmax(y, axis=-1)
            right = (tf.argmax(logits, axis=-1) == true)[:, None]
        elif self._predicts == "flags":
            right = (logits > 0) == (y > 0.5)
        else:
            return {}
        right &= ~tf.math.is_nan(tf.reduce_sum(logits, axis=-1, keepdims=True))
        return {"accuracy": tf.reduce_mean(tf.cast(right, tf.float32), axis=-1)}

    def _mean(self, y: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """The mean target, which for classes is the share of each."""
        if self._predicts == "classes" and y.ndim == 1:
            return np.bincount(y, weight, self._spec.outputs) / weight.sum(dtype=float)
        return np.average(y.reshape(len(y), -1), 0, weight.astype(float))

    def _majority(self, y: np.ndarray, weight: np.ndarray) -> float:
        share = self._mean(y, weight)
        return share.max() if self._predicts == "classes" else np.maximum(share, 1 - share).mean()

    def _constants(self, y: np.ndarray, weight: np.ndarray) -> list[np.ndarray]:
        """Predictions worth always giving: the classes' shares or even odds; the mean or median."""
        mean = self._mean(y, weight)
        if self._classifies:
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

    def labelled(self, y: Any, weight: Any) -> Named:
        """`Head.labelled` for each output."""
        return {name: head.labelled(_of(y, name), weight) for name, head in self._heads.items()}

    def terms(
        self, y: Any, predictions: Named, masks: Named, weight: Any, labelled: Named
    ) -> tuple[Terms, Terms]:
        """The loss's terms and the training metrics, with a value for each example."""
        terms, metrics = {}, {}
        for name, head in self._heads.items():
            arguments = _of(y, name), predictions[name], weight, masks.get(name)
            terms[name], metrics[name] = head.terms(*arguments, labelled.get(name))
        return _joined(terms), _joined(metrics)

    def score(self, parts: Iterable[tuple[Split, Named, Named]]) -> dict[str, float]:
        """The scores of a split that comes in parts, each with its predictions and masks."""
        for head in self._heads.values():
            head.reset()
        for part, predictions, masks in parts:
            for name, head in self._heads.items():
                head.add(_of(part.y, name), predictions[name], part.weight, masks.get(name))
        return _with_total({name: head.scores() for name, head in self._heads.items()})

    def baseline(self, *splits: tuple[Split, Named]) -> dict[str, float]:
        """The scores of constant guesses, given the training and a held-out split with masks."""
        scores = {}
        for name, head in self._heads.items():
            each = ((_of(split.y, name), split.weight, masks.get(name)) for split, masks in splits)
            scores[name] = head.baseline(*each)
        return _with_total(scores)

    def in_units(self, y: Any, predictions: Named) -> tuple[Any, Any]:
        """`Head.in_units` for the lone output, or as two dictionaries for several."""
        targets, outputs = {}, {}
        for name, head in self._heads.items():
            targets[name], outputs[name] = head.in_units(_of(y, name), predictions[name])
        return lone(targets), lone(outputs)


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
