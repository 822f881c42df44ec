"""Sums up a role's updates within one step, wherever in the task's step they happen."""

import math
from collections.abc import Mapping

import tensorflow as tf

_CAPACITY = 128
_MAXIMA = ("grad/norm", "grad/norm_clipped")
_SUMS = ("grad/updates", "grad/clipped", "grad/skipped", "train/weight")


class StepMetrics:
    """A step's metrics, held in a variable so that a task may update in a loop or a condition."""

    def __init__(self) -> None:
        self._names = ["grad/updates"]
        self.totals = tf.Variable(tf.zeros(_CAPACITY), trainable=False)

    def updates(self) -> tf.Tensor:
        """How many updates this step has had so far."""
        return self.totals[0]

    def add(self, metrics: Mapping[str, tf.Tensor]) -> None:
        """Count one update, with these scalars."""
        metrics = {"grad/updates": 1.0, **metrics}
        self._names += [name for name in metrics if name not in self._names]
        if (unused := _CAPACITY - len(self._names)) < 0:
            raise ValueError(f"A role can log {_CAPACITY} metrics, not {len(self._names)}.")
        new = tf.stack([tf.cast(metrics.get(name, 0.0), tf.float32) for name in self._names])
        new, old = tf.pad(new, [[0, unused]]), self.totals.read_value()
        # Not tf.maximum, which may drop a NaN.
        maximum = tf.where(tf.math.is_nan(new) | (new > old), new, old)
        is_maximum = [name in _MAXIMA for name in self._names] + [False] * unused
        self.totals.assign(tf.where(is_maximum, maximum, old + new))

    def drain(self) -> dict[str, tf.Tensor]:
        """End the step, and return its sums, maxima and means. Without updates, those are NaN."""
        totals = self.totals.read_value()
        self.totals.assign(tf.zeros(_CAPACITY))
        updates, values = totals[0], totals[: len(self._names)]
        divisors = [1.0 if name in _MAXIMA else updates for name in self._names]
        means = tf.where(updates > 0, values / tf.stack(divisors), math.nan)
        is_sum = [name in _SUMS or name.startswith("divisor/") for name in self._names]
        return dict(zip(self._names, tf.unstack(tf.where(is_sum, values, means)), strict=True))
