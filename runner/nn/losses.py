"""Losses for supervised learning. Predictions are float32, shaped (examples, outputs)."""

import math
from collections.abc import Sequence

import keras
import numpy as np
import tensorflow as tf

from runner.data.dataset import Spec
from runner.errors import ConfigError, listed


def cross_entropy(
    y: tf.Tensor,
    logits: tf.Tensor,
    spec: Spec,
    label_smoothing: float = 0.0,
    class_weights: str | Sequence[float] | None = None,
) -> tf.Tensor:
    """Softmax cross-entropy. `y` is class numbers, or a row of probabilities for each example.

    A class's weight multiplies the loss of its examples, as in Keras.
    """
    classes, is_soft = logits.shape[-1], len(y.shape) == 2
    target = (y if is_soft else tf.one_hot(y, classes)) * (1 - label_smoothing)
    target += label_smoothing / classes
    loss = -tf.reduce_sum(target * tf.nn.log_softmax(logits), axis=-1)
    return _weighted(loss, tf.argmax(y, -1) if is_soft else y, class_weights, spec)


def binary_cross_entropy(
    y: tf.Tensor,
    logits: tf.Tensor,
    spec: Spec,
    label_smoothing: float = 0.0,
    class_weights: str | Sequence[float] | None = None,
) -> tf.Tensor:
    """Sigmoid cross-entropy, averaged over the outputs."""
    y = tf.reshape(tf.cast(y, tf.float32), tf.shape(logits))
    target = y * (1 - label_smoothing) + label_smoothing / 2
    loss = tf.reduce_mean(tf.math.softplus(logits) - target * logits, axis=-1)
    return _weighted(loss, tf.cast(y[:, 0], tf.int32), class_weights, spec)


def _weighted(
    loss: tf.Tensor, y: tf.Tensor, given: str | Sequence[float] | None, spec: Spec
) -> tf.Tensor:
    if given is None:
        return loss
    if not spec.classes:
        raise ConfigError(
            "loss.class_weights needs one class for each example. Remove it, and give the examples "
            "weights instead."
        )
    counts = np.maximum(np.array(spec.class_counts), 1)
    weights = counts.mean() / counts if given == "balanced" else np.array(given)
    if len(weights) != len(counts):
        raise ConfigError(
            f"loss.class_weights has {len(weights)} weights. Give one for each of the "
            f"{len(counts)} classes, in this order: {listed(spec.classes)}."
        )
    return loss * tf.gather(weights.astype(np.float32), y)


def mse(y: tf.Tensor, prediction: tf.Tensor) -> tf.Tensor:
    """The mean squared error."""
    return tf.reduce_mean(tf.square(y - prediction), axis=-1)


def mae(y: tf.Tensor, prediction: tf.Tensor) -> tf.Tensor:
    """The mean absolute error."""
    return tf.reduce_mean(tf.abs(y - prediction), axis=-1)


def huber(y: tf.Tensor, prediction: tf.Tensor, delta: float = 1.0) -> tf.Tensor:
    """Half the squared error up to `delta`, and linear beyond it (Huber 1964)."""
    error = tf.abs(y - prediction)
    near = tf.minimum(error, delta)
    return tf.reduce_mean(near * (error - near / 2), axis=-1)


def cosine(y: tf.Tensor, prediction: tf.Tensor) -> tf.Tensor:
    """One minus the cosine of the angle between the two vectors."""
    return 1 - tf.reduce_sum(tf.math.l2_normalize(y, -1) * tf.math.l2_normalize(prediction, -1), -1)


def quantile(y: tf.Tensor, prediction: tf.Tensor, quantile: float = 0.5) -> tf.Tensor:
    """The pinball loss (Koenker and Bassett 1978)."""
    error = y - prediction
    return tf.reduce_mean(tf.maximum(quantile * error, (quantile - 1) * error), axis=-1)


def trimmed(
    y: tf.Tensor,
    prediction: tf.Tensor,
    sample_weight: tf.Tensor,
    power: float = 2.0,
    lower: float = 0.0,
    upper: float = 0.8,
) -> tf.Tensor:
    """The mean of |error|^power between two quantiles of the batch.

    In order of error, each example covers a stretch of [0, 1] as wide as its share of the weight.
    It counts by how much of that lies between the quantiles, so even a batch of one has a loss.
    """
    errors = tf.reduce_mean(tf.abs(y - prediction) ** power, axis=-1)
    order = tf.argsort(tf.stop_gradient(errors), stable=True)
    width = tf.gather(tf.math.divide_no_nan(sample_weight, tf.reduce_sum(sample_weight)), order)
    end = tf.cumsum(width)
    inside = tf.maximum(tf.minimum(end, upper) - tf.maximum(end - width, lower), 0)
    counts = tf.gather(tf.math.divide_no_nan(inside, width), tf.argsort(order))
    return tf.math.multiply_no_nan(errors, counts / (upper - lower))


class GeneralizedNormal(keras.Layer):
    """−log of the density power / (2·scale·Γ(1/power)) · exp(−(|error| / scale)^power)."""

    def __init__(self, power: float = 2.0) -> None:
        super().__init__(name="generalized_normal", dtype="float32")
        self._power = power
        self.log_scale = self.add_weight(shape=(), initializer="zeros", name="log_scale")

    def call(self, y: tf.Tensor, prediction: tf.Tensor) -> tf.Tensor:
        constant = math.log(2 / self._power) + math.lgamma(1 / self._power)
        distance = (tf.abs(y - prediction) * tf.exp(-self.log_scale)) ** self._power
        return tf.reduce_mean(distance, axis=-1) + self.log_scale + constant
