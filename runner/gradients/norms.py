"""Norms as float64, so that no float32 gradient can overflow them.

On a GPU the entries themselves stay float32. Most cards are many times slower in float64, and a
graph would copy every gradient for each norm.
"""

from collections.abc import Iterable

import tensorflow as tf

from runner.gradients.device import on_gpu
from runner.gradients.sparse import values_of

# Times this, the largest float32 values can be squared and summed.
_SHRINK = 2.0**-90


def squared_norm(tensor: tf.Tensor) -> tf.Tensor:
    """The sum of the squared entries."""
    return _squares(values_of(tensor))


def joint_norm(tensors: Iterable[tf.Tensor]) -> tf.Tensor:
    """The global norm. It is finite exactly when every entry is."""
    return tf.sqrt(tf.add_n([squared_norm(tensor) for tensor in tensors]))


def unit_norms(tensor: tf.Tensor) -> tf.Tensor:
    """The norm of each output unit: over every axis but the last. A vector is one unit."""
    rank = len(tensor.shape)
    return tf.sqrt(_squares(tensor, list(range(rank - 1)) if rank > 1 else None))


def limited(tensor: tf.Tensor, norm: tf.Tensor, limit: tf.Tensor | float) -> tf.Tensor:
    """`tensor` times min(1, limit / norm). At or below the limit, not a bit changes."""
    limit = tf.cast(limit, tf.float64)
    factor = tf.where(norm > limit, limit / norm, tf.ones_like(norm))
    # In float32 the factor for a huge gradient would be 0.
    if _stays_float32(tensor):
        root = tf.cast(tf.sqrt(factor), tf.float32)
        return tensor * root * root
    return tf.cast(tf.cast(tensor, tf.float64) * factor, tensor.dtype)


def _squares(tensor: tf.Tensor, axes: list[int] | None = None) -> tf.Tensor:
    if not _stays_float32(tensor):
        return tf.reduce_sum(tf.square(tf.cast(tensor, tf.float64)), axes)
    plain, shrunk = (
        tf.cast(tf.reduce_sum(tf.square(values), axes), tf.float64)
        for values in (tensor, tensor * _SHRINK)
    )
    return tf.where(tf.math.is_finite(plain), plain, shrunk / _SHRINK**2)


def _stays_float32(tensor: tf.Tensor) -> bool:
    return tensor.dtype == tf.float32 and on_gpu()
