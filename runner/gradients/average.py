"""An exponential moving average of the weights."""

import contextlib
from collections.abc import Iterator, Mapping

import keras
import tensorflow as tf


class Average:
    """The moving average of `params`, corrected for its start as Adam's moments are."""

    def __init__(self, params: Mapping[str, keras.Variable], decay: float) -> None:
        self._params = params
        self._decay = decay
        self._averages = {path: tf.Variable(p.value, trainable=False) for path, p in params.items()}
        self._count = tf.Variable(0.0, dtype=tf.float64, trainable=False)

    @property
    def state(self) -> dict[str, tf.Variable]:
        """The variables, by their names in a checkpoint."""
        averages = {f"average/{path}": average for path, average in self._averages.items()}
        return averages | {"averaged_updates": self._count}

    def update(self) -> None:
        """Take the current weights into the average."""
        decay = tf.constant(self._decay, tf.float64)
        rate = (1 - decay) / (1 - decay ** self._count.assign_add(1.0))
        for path, average in self._averages.items():
            average.assign_add((self._params[path].value - average) * tf.cast(rate, average.dtype))

    @contextlib.contextmanager
    def in_place(self) -> Iterator[None]:
        """Put the average into the model, and the raw weights back afterwards."""
        raw = {path: tf.identity(param.value) for path, param in self._params.items()}
        try:
            for path, param in self._params.items():
                param.assign(self._averages[path])
            yield
        finally:
            for path, param in self._params.items():
                param.assign(raw[path])
