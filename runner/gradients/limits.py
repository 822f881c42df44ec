"""Limits that are put on a role's updates while it trains, after its chain and its schedule."""

import math
from collections.abc import Mapping

import tensorflow as tf

from runner.gradients.chain import Chained
from runner.gradients.norms import joint_norm, limited
from runner.gradients.sparse import values_of, with_values

_NAMES = ("skip", "clip", "rate")


class Limits:
    """Skips updates whose norm is above `skip`, clips it at `clip`, and caps the rate at `rate`."""

    def __init__(self) -> None:
        self.values = tf.Variable([math.inf] * len(_NAMES), dtype=tf.float64, trainable=False)

    def set(self, limits: Mapping[str, float]) -> None:
        """Have these limits and no others."""
        self.values.assign([limits.get(name, math.inf) for name in _NAMES])

    def on_gradients(self, chained: Chained, raw_norm: tf.Tensor) -> Chained:
        """Return the chain's result within the limits. `raw_norm` is from before the chain."""
        skip, clip, _ = tf.unstack(self.values)
        norm = joint_norm(chained.grads.values())
        grads = {
            path: with_values(grad, limited(values_of(grad), norm, clip))
            for path, grad in chained.grads.items()
        }
        is_spike = tf.math.is_finite(raw_norm) & (raw_norm > skip)  # The guard has the others.
        return Chained(
            grads, chained.keep & ~is_spike, chained.clipped | (norm > clip), chained.state
        )

    def on_factor(self, factor: tf.Tensor, rate: tf.Tensor) -> tf.Tensor:
        """Return a schedule's factor on `rate`, lowered so that their product is within the cap."""
        return tf.minimum(factor, tf.cast(self.values[2], tf.float32) / rate)
