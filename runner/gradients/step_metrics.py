"""Sums up a role's updates within one step, wherever in the task's step they happen."""

import math
from collections.abc import Mapping

import tensorflow as tf

_CAPACITY = 64
_LARGEST = ("grad/norm", "grad/norm_clipped")
_COUNTS = ("grad/updates", "grad/clipped", "grad/skipped", "train/weight")


class StepMetrics:
    """Held in a variable, so a task may update inside a loop or a condition and return nothing."""

    def __init__(self) -> None:
        self._names = ["grad/updates"]
        self._totals = tf.Variable(tf.zeros(_CAPACITY), trainable=False)

    def updates(self) -> tf.Tensor:
        """How many updates this step has had so far."""
        return self._totals[0]

    def add(self, figures: Mapping[str, tf.Tensor]) -> None:
        figures = {"grad/updates": 1.0, **figures}
        self._names += [name for name in figures if name not in self._names]
        if len(self._names) > _CAPACITY:
            raise ValueError(
                f"A role can log {_CAPACITY} figures, and this one has {len(self._names)}."
            )
        new = tf.stack([tf.cast(figures.get(name, 0.0), tf.float32) for name in self._names])
        new = tf.pad(new, [[0, _CAPACITY - len(self._names)]])
        largest = [name in _LARGEST for name in self._names] + [False] * (
            _CAPACITY - len(self._names)
        )
        old = self._totals.read_value()
        # Not tf.maximum, which may drop a NaN.
        peak = tf.where(tf.math.is_nan(new) | (new > old), new, old)
        self._totals.assign(tf.where(largest, peak, old + new))

    def drain(self) -> dict[str, tf.Tensor]:
        """The step's counts, largest norms and means. Without an update, the last two are NaN."""
        totals = self._totals.read_value()
        self._totals.assign(tf.zeros(_CAPACITY))
        updates = totals[0]
        divisors = [updates if name not in _LARGEST else 1.0 for name in self._names]
        values = totals[: len(self._names)]
        means = tf.where(updates > 0, values / tf.stack(divisors), math.nan)
        row = tf.where([name in _COUNTS for name in self._names], values, means)
        return dict(zip(self._names, tf.unstack(row), strict=True))
