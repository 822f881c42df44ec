"""From raw observations to what the networks are given."""

from collections.abc import Callable, Mapping
from typing import Any

import keras
import numpy as np

from runner.gradients.variables import value_of

_EPSILON = 1e-8
_LIMIT = 10.0


class ObservationScaler:
    """Scales pixels to [0, 1]. With `normalize`, standardises along the last axis, within ±10."""

    def __init__(self, shape: tuple[int, ...], pixels: bool, normalize: bool) -> None:
        self._scale = 1 / 255 if pixels else 1.0
        self._layer = None
        if normalize:
            # Frozen, it is the one stock layer that normalises by variables that we can set.
            self._layer = keras.layers.BatchNormalization(
                epsilon=_EPSILON,
                center=False,
                scale=False,
                trainable=False,
                dtype="float32",
                name="observations",
            )
            self._layer.build((None, *shape))
        self.weights: list[keras.Variable] = self._layer.weights if self._layer else []
        self._count = 0
        self._mean, self._variance = np.zeros(shape[-1]), np.ones(shape[-1])

    def __call__(self, raw: Any) -> Any:
        """Scale a batch of observations, which is a tensor or a Keras input."""
        x = keras.ops.cast(raw, "float32") if raw.dtype != "float32" else raw
        x = x * self._scale if self._scale != 1 else x
        return keras.ops.clip(self._layer(x), -_LIMIT, _LIMIT) if self._layer else x

    def on_host(self) -> Callable[[np.ndarray], np.ndarray]:
        """The same in NumPy, with the statistics as they are now."""
        scale = np.float32(self._scale)
        if not self._layer:
            return lambda raw: raw * scale
        mean, variance = (value_of(weight.value) for weight in self.weights)
        deviation = np.sqrt(variance + _EPSILON)
        return lambda raw: ((raw * scale - mean) / deviation).clip(-_LIMIT, _LIMIT)

    def observe(self, observations: np.ndarray, valid: np.ndarray) -> None:
        """Add to the running statistics (Chan et al. 1979), which `adopt` puts to use."""
        if not (self._layer and valid.any()):
            return
        new = observations[valid > 0].reshape(-1, len(self._mean)).astype(float) * self._scale
        self._count += len(new)
        share, shift = len(new) / self._count, new.mean(0) - self._mean
        self._mean = self._mean + share * shift
        self._variance = (1 - share) * (self._variance + share * shift**2) + share * new.var(0)

    def adopt(self) -> None:
        """Use the running statistics from now on."""
        if self._layer:
            self._layer.moving_mean.value.assign(self._mean.astype(np.float32))
            self._layer.moving_variance.value.assign(self._variance.astype(np.float32))

    def state(self) -> dict[str, np.ndarray]:
        """The arrays for a checkpoint."""
        return {"count": np.array(self._count), "mean": self._mean, "variance": self._variance}

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        """Go back to a `state`."""
        self._count = int(state["count"])
        self._mean, self._variance = state["mean"], state["variance"]
