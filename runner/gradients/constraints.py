"""Projections of a weight tensor, applied after each update."""

import tensorflow as tf

from runner.gradients.norms import limited, unit_norms


def max_norm(weights: tf.Tensor, max: float) -> tf.Tensor:
    """Each unit down to a norm of `max`. Srivastava et al. 2014."""
    return limited(weights, unit_norms(weights), max)


def unit_norm(weights: tf.Tensor) -> tf.Tensor:
    """Each unit to a norm of 1. One that is all zero stays so."""
    return tf.math.divide_no_nan(weights, tf.cast(unit_norms(weights), weights.dtype))


def non_negative(weights: tf.Tensor) -> tf.Tensor:
    """Negative entries to 0."""
    return tf.maximum(weights, 0.0)


def value_range(weights: tf.Tensor, min: float, max: float) -> tf.Tensor:
    """Each entry into [min, max]."""
    return tf.clip_by_value(weights, min, max)
