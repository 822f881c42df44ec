"""The factor on a role's learning rate. The curves are in `runner.optim.schedules`."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from runner.gradients.chain import with_known_arguments
from runner.gradients.random import Key


class Schedule:
    """A curve, after a linear warm-up that starts at 1 / `warmup`.

    A curve that follows the validation scores has `observe(score)`, and its variables in `state`.
    """

    def __init__(self, curve: Callable[..., Any] = lambda step: 1.0, warmup: int = 0) -> None:
        self.state: dict[str, tf.Variable] = getattr(curve, "state", {})
        self._observe = getattr(curve, "observe", None)
        self._curve = with_known_arguments(curve)
        self.warmup = warmup

    def __call__(self, step: tf.Tensor, key: Key) -> tf.Tensor:
        """The float32 factor for this step, which is never below 0."""
        step = tf.cast(step, tf.float64)
        factor = self._curve(tf.maximum(step - self.warmup, 0), key=key, warmup=self.warmup)
        ramp = tf.minimum((step + 1) / max(self.warmup, 1), 1)
        return tf.cast(tf.maximum(ramp * tf.cast(factor, tf.float64), 0), tf.float32)

    def observe(self, step: int, score: float) -> None:
        """Pass a validation score on to the curve, once the warm-up is over."""
        if self._observe and step >= self.warmup:
            self._observe(score)
