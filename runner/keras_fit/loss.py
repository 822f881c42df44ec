"""The configured loss as a Keras loss, for a model that takes its own steps."""

import keras
import tensorflow as tf
from keras.src.backend.common import get_keras_mask, set_keras_mask

from runner.errors import ConfigError
from runner.nn.network import Output, as_logits, own_labels
from runner.nn.objective import Objective


class ConfiguredLoss(keras.losses.Loss):
    """Takes what the model returns, and targets as the source gave them.

    Keras applies masks, weights and the reduction. With `soft_labels`, the terms take rows. With
    `numbered`, it is given class numbers in the place of labels.
    """

    def __init__(
        self, objective: Objective, output: Output, soft_labels: bool, numbered: bool
    ) -> None:
        super().__init__("loss", objective.reduction)
        if objective.layers:
            raise ConfigError(
                "A model's own step wouldn't train this loss's variables. Use another."
            )
        objective.bind(output)
        self._objective, self._output, self._soft_labels = objective, output, soft_labels
        self._labels = None if numbered else own_labels(output.spec)

    def call(self, y: tf.Tensor, result: tf.Tensor) -> tf.Tensor:
        """Return the loss of each example or, where Keras tells them apart, each position."""
        spec, labelled = self._output.spec, None
        shape, width = (-1, *spec.positions), spec.outputs
        by_step = get_keras_mask(result) is not None or self.reduction == "sum"
        if by_step and result.shape.rank > 2 and not spec.positions:
            shape, width = (-1, *result.shape[1:-1]), result.shape[-1]
        if self._labels:
            y = tf.cast(tf.argmax(y[..., None] == tf.cast(self._labels, y.dtype), -1), y.dtype)
        rows = as_logits(result, self._output, self._output.activation_removed)
        rows = tf.reshape(rows, (-1, width))
        if spec.predicts != "classes" or spec.one_hot:
            y = tf.reshape(y, (-1, width))
            y = tf.argmax(y, -1) if spec.one_hot and not self._soft_labels else y
        else:
            y = tf.cast(tf.reshape(y, [-1]), tf.int64)
            if spec.ignore_class is not None:
                labelled = (
                    (y != spec.ignore_class) if isinstance(spec.ignore_class, int) else y >= 0
                )
                y = tf.where(labelled, y, 0)
        terms = self._objective(y, rows, tf.ones(tf.shape(rows)[:1]))
        values = tf.reshape(tf.add_n(list(terms.values())), shape)
        if labelled is not None:
            set_keras_mask(values, tf.reshape(labelled, shape))
        return values
