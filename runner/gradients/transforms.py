"""Transforms other than clips."""

import tensorflow as tf

from runner.gradients import random
from runner.gradients.chain import Transformed
from runner.gradients.norms import joint_norm
from runner.gradients.sparse import keeps_sparse

Tensors = list[tf.Tensor]


def noise(
    grads: Tensors, step: tf.Tensor, key: random.Key, stddev: float, anneal: float = 0.0
) -> Tensors:
    """Add N(0, stddev² / (1 + step)^anneal). Neelakantan et al. 2015 anneal by 0.55."""
    scale = stddev * (1 + tf.cast(step, tf.float32)) ** (-anneal / 2)
    return [g + scale * random.normal(random.fold(key, i), g.shape) for i, g in enumerate(grads)]


@keeps_sparse
def multiply(grads: Tensors, factor: float) -> Tensors:
    """Each gradient times `factor`."""
    return [grad * factor for grad in grads]


@keeps_sparse
def skip_above(grads: Tensors, threshold: tf.Tensor) -> Transformed:
    """Veto the update when the global norm is above the threshold."""
    return Transformed(grads, keep=~_above(grads, threshold))


@keeps_sparse
def zero_above(grads: Tensors, threshold: tf.Tensor) -> Tensors:
    """Zero the gradients when the global norm is above the threshold. Momentum still moves."""
    above = _above(grads, threshold)
    return [tf.where(above, tf.zeros_like(grad), grad) for grad in grads]


def _above(grads: Tensors, threshold: tf.Tensor) -> tf.Tensor:
    return joint_norm(grads) > tf.cast(threshold, tf.float64)
