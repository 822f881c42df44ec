"""The two kinds of action space, and the way from a network's units to the environment's."""

from typing import Any

import numpy as np

_LARGEST = float(np.finfo(np.float32).max)


class Discrete:
    """One of `size` choices. A policy counts them from 0, and the environment from `start`."""

    kinds = ("discrete",)
    shape: tuple[int, ...] = ()
    dtype = np.int32

    def __init__(self, size: int, start: int = 0) -> None:
        self.size, self.start = size, start

    def to_env(self, actions: np.ndarray) -> Any:
        """The policy's actions as the environment takes them."""
        return (actions + self.start).tolist()

    def from_env(self, actions: np.ndarray) -> np.ndarray:
        """The environment's actions in the policy's units."""
        return (actions - self.start).astype(self.dtype)

    def random(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Uniformly random actions, in the policy's units."""
        return rng.integers(self.size, size=count)


class Continuous:
    """A vector. In a policy's units each entry's bounds are ±1, where it has both."""

    dtype = np.float32

    def __init__(self, low: list[Any], high: list[Any], dtype: str) -> None:
        self.low, self.high = np.array(low, dtype), np.array(high, dtype)
        self.size = self.low.size
        self.shape = (self.size,)
        lower, upper = np.ravel(low), np.ravel(high)
        bounded = (lower > -_LARGEST) & (upper < _LARGEST)
        self.kinds = ("continuous", "bounded") if bounded.all() else ("continuous",)
        self.centre = np.where(bounded, (upper + lower) / 2, 0).astype(np.float32)
        self.radius = np.where(bounded, (upper - lower) / 2, 1).astype(np.float32)

    def to_env(self, actions: np.ndarray) -> Any:
        """The policy's actions as the environment takes them, within its bounds."""
        scaled = (self.centre + self.radius * actions).reshape(-1, *self.low.shape)
        # Unlike a clip, these turn a diverged policy's NaN into a bound too.
        return np.fmin(np.fmax(scaled.astype(self.low.dtype), self.low), self.high)

    def from_env(self, actions: np.ndarray) -> np.ndarray:
        """The environment's actions in the policy's units."""
        centred = actions.reshape(-1, self.size) - self.centre
        return (centred / np.where(self.radius > 0, self.radius, 1)).astype(self.dtype)

    def random(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Uniformly random actions, in the policy's units."""
        return rng.uniform(-1, 1, (count, self.size))


Actions = Discrete | Continuous


def describe(space: Any) -> dict[str, Any] | None:
    """A Gymnasium space as strict JSON, or None if it is of neither kind."""
    from gymnasium import spaces

    if isinstance(space, spaces.Discrete):
        return {"size": int(space.n), "start": int(space.start)}
    if isinstance(space, spaces.Box) and np.issubdtype(space.dtype, np.floating):
        low, high = (
            np.clip(bound.astype(float), -_LARGEST, _LARGEST).tolist()
            for bound in (space.low, space.high)
        )
        return {"low": low, "high": high, "dtype": np.dtype(space.dtype).name}
    return None


def actions_of(description: dict[str, Any]) -> Actions:
    """The action space that `describe` described."""
    return Discrete(**description) if "size" in description else Continuous(**description)
