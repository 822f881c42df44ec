"""Norms, summed in float64 so that no float32 gradient can overflow them."""

from collections.abc import Iterable

import tensorflow as tf

from runner.gradients.sparse import values_of


def squared_norm(tensor: tf.Tensor) -> tf.Tensor:
    """The sum of the squared entries."""
    return tf.reduce_sum(tf.square(tf.cast(values_of(tensor), tf.float64)))


def joint_norm(tensors: Iterable[tf.Tensor]) -> tf.Tensor:
    """The global norm. It is finite exactly when every entry is."""
    return tf.sqrt(tf.add_n([squared_norm(tensor) for tensor in tensors]))


def unit_norms(tensor: tf.Tensor) -> tf.Tensor:
    """The norm of each output unit: over every axis but the last. A vector is one unit."""
    rank = len(tensor.shape)
    axes = list(range(rank - 1)) if rank > 1 else None
    return tf.sqrt(tf.reduce_sum(tf.square(tf.cast(tensor, tf.float64)), axes, keepdims=True))


def limited(tensor: tf.Tensor, norm: tf.Tensor, limit: tf.Tensor | float) -> tf.Tensor:
    """`tensor` times min(1, limit / norm). At or below the limit, not a bit changes."""
    limit = tf.cast(limit, tf.float64)
    factor = tf.where(norm > limit, limit / norm, tf.ones_like(norm))
    # In float32 the factor for a huge gradient would be 0.
    return tf.cast(tf.cast(tensor, tf.float64) * factor, tensor.dtype)
