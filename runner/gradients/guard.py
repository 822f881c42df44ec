"""What happens when a loss or a gradient isn't finite, and the loss scale that it steers."""

from collections.abc import Mapping
from typing import Literal

import tensorflow as tf

from runner.gradients.chain import Grads
from runner.gradients.sparse import values_of, with_values


class LossScale:
    """Halves on a non-finite update, and doubles after `growth_interval` good ones in a row."""

    MIN, MAX = 1.0, 2.0**24

    def __init__(self, loss_scale: float, dynamic: bool, growth_interval: int) -> None:
        self.value = tf.Variable(loss_scale, dtype=tf.float32, trainable=False)
        self._good = tf.Variable(0, dtype=tf.int64, trainable=False)
        self._first, self._dynamic = loss_scale, dynamic
        self._interval = growth_interval

    @property
    def progress(self) -> dict[str, tf.Variable]:
        """The state for a checkpoint. A fixed scale is a setting, so it is not restored."""
        return {"loss_scale": self.value, "good_updates": self._good} if self._dynamic else {}

    @property
    def fixed(self) -> float | None:
        """The scale, unless it is dynamic."""
        return None if self._dynamic else float(self.value)

    def lower(self, scale: float | None) -> None:
        """Give a fixed scale this value, or the one that it began with."""
        if not self._dynamic:
            self.value.assign(scale or self._first)

    def can_shrink(self) -> tf.Tensor:
        """Whether an overflow would lower the scale."""
        return (self.value > self.MIN) & self._dynamic

    def adjust(self, finite: tf.Tensor) -> None:
        """Count one update, and halve or double the scale if it is due."""
        if self._dynamic:
            good = (self._good + 1) * tf.cast(finite, tf.int64)
            factor = tf.where(finite, tf.where(good >= self._interval, 2.0, 1.0), 0.5)
            self.value.assign(tf.clip_by_value(self.value * factor, self.MIN, self.MAX))
            self._good.assign(good % self._interval)


class NonFiniteGuard:
    """Decides whether an update goes ahead, and when a run has diverged."""

    def __init__(
        self,
        policy: Literal["skip", "zero", "stop"] = "skip",
        patience: int = 100,
        scale: LossScale | None = None,
    ) -> None:
        self.scale = scale
        self.zeroes = policy == "zero"
        self._configured = self._stops, self._patience = policy == "stop", patience
        # Whether the latest `check` met an overflow that a smaller loss scale may mend.
        self.overflow: tf.Tensor | bool = False
        self._bad = tf.Variable(0, dtype=tf.int64, trainable=False)

    @property
    def progress(self) -> dict[str, tf.Variable]:
        """The state for a checkpoint."""
        return {"bad_updates": self._bad} | (self.scale.progress if self.scale else {})

    @property
    def limits(self) -> dict[str, float]:
        """Its `patience`, and its `loss_scale` if that is fixed."""
        fixed = self.scale and self.scale.fixed
        return {"patience": self._patience} | ({"loss_scale": fixed} if fixed else {})

    def limit(self, limits: Mapping[str, float]) -> bool:
        """Have these `limits`, or else the configured ones. Return whether to trace anew."""
        if self.scale:
            self.scale.lower(limits.get("loss_scale"))
        before = self._stops, self._patience
        patient = False, int(limits.get("patience", 0))
        self._stops, self._patience = patient if "patience" in limits else self._configured
        return before != (self._stops, self._patience)

    def diverged(self) -> tf.Tensor:
        """Whether `patience` updates in a row were bad."""
        return self._bad >= self._patience

    def sanitize(self, grads: Grads) -> Grads:
        """The gradients, with 0 for their non-finite entries if that is the policy."""
        if not self.zeroes:
            return grads
        return {path: with_values(g, finite_or(values_of(g), 0.0)) for path, g in grads.items()}

    def check(self, loss: tf.Tensor, norm: tf.Tensor, kept: tf.Tensor) -> tf.Tensor:
        """Whether to apply this update. `kept` is false if the chain vetoed or ruined it."""
        loss_finite, grads_finite = tf.math.is_finite(loss), tf.math.is_finite(norm)
        finite = loss_finite & grads_finite
        # The scale is applied after the forward pass, so a smaller one can't mend the loss itself.
        overflow = tf.constant(False)
        if self.scale:
            overflow = loss_finite & ~grads_finite & self.scale.can_shrink()
            self.scale.adjust(finite)
        self.overflow = overflow

        bad = tf.where(finite & kept, tf.zeros_like(self._bad), self._bad + 1)
        if self._stops:
            bad = tf.where(finite, bad, tf.constant(self._patience, tf.int64))
        # Once diverged, stay so: a later update in the same step must not hide it.
        self._bad.assign(tf.where(overflow | self.diverged(), self._bad, bad))
        return kept & (~overflow if self.zeroes else finite)


def finite_or(values: tf.Tensor, fallback: tf.Tensor | float) -> tf.Tensor:
    """The values, with `fallback` in the place of those that aren't finite."""
    if not values.dtype.is_floating:
        return values
    return tf.where(tf.math.is_finite(values), values, fallback)
