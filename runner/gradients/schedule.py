"""The factor on a role's learning rate. The curves are in `runner.optim.schedules`."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import tensorflow as tf

from runner.gradients.chain import with_known_arguments
from runner.gradients.random import Key


class Observer(ABC):
    """A curve that follows the validation scores, and keeps what it learns in `state`."""

    state: dict[str, tf.Variable]

    @abstractmethod
    def observe(self, score: float) -> None: ...


class Schedule:
    """A curve, after a linear warm-up that starts at 1 / `warmup`."""

    def __init__(self, curve: Callable[..., tf.Tensor], warmup: int = 0) -> None:
        self._observer = curve if isinstance(curve, Observer) else None
        self._curve = with_known_arguments(curve)
        self._warmup = warmup

    def __call__(self, step: tf.Tensor, key: Key) -> tf.Tensor:
        step = tf.cast(step, tf.float64)
        factor = self._curve(tf.maximum(step - self._warmup, 0), key=key, warmup=self._warmup)
        ramp = tf.minimum((step + 1) / max(self._warmup, 1), 1)
        return tf.cast(tf.maximum(ramp * tf.cast(factor, tf.float64), 0), tf.float32)

    @property
    def state(self) -> dict[str, tf.Variable]:
        return self._observer.state if self._observer else {}

    def observe(self, step: int, score: float) -> None:
        """Hear of a validation, where a higher score is better."""
        if self._observer and step >= self._warmup:
            self._observer.observe(score)
