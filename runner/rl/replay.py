"""A replay buffer: the latest transitions, sampled uniformly."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from runner import machine
from runner.errors import ConfigError
from runner.rl.collector import Rollout


class Transitions(NamedTuple):
    """Steps (s, a, r, s′), as arrays with a row for each."""

    observations: Any
    actions: Any
    rewards: Any
    shaping: Any
    terminated: Any
    weight: Any
    next_observations: Any


class Replay:
    """A ring buffer, in which the n-th transition ever added lies at n modulo `capacity`."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._arrays: list[np.ndarray] = []
        self._first = self._end = 0

    def add(self, rollout: Rollout) -> None:
        """Add the rollout's steps whose weight is above 0."""
        kept = rollout.weight > 0
        named = rollout._asdict() | {
            "observations": rollout.observations[:-1],
            "next_observations": rollout.observations[1:],
        }
        self._append([named[name][kept] for name in Transitions._fields])

    def sample(self, shape: tuple[int, ...], rng: np.random.Generator) -> Transitions:
        """Transitions drawn with replacement, or zeros of weight 0 while there are none."""
        numbers = rng.integers(self._first, max(self._end, 1), shape)
        places = numbers % self._capacity
        return Transitions(*(array[places] for array in self._arrays))

    def state(self) -> dict[str, np.ndarray]:
        """The arrays for a checkpoint: oldest first, so that they fit a buffer of any size."""
        places = np.arange(self._first, self._end) % self._capacity
        named = zip(Transitions._fields, self._arrays, strict=False)
        return {name: array[places] for name, array in named} | {"first": np.array(self._first)}

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        """Go back to a `state`."""
        self._arrays = []
        self._first = self._end = int(state["first"])
        if "weight" in state:
            self._append([state[name] for name in Transitions._fields])

    def _append(self, columns: list[np.ndarray]) -> None:
        self._arrays = self._arrays or self._allocated(columns)
        self._end += len(columns[0])
        self._first = max(self._first, self._end - self._capacity)
        count = min(len(columns[0]), self._capacity)
        places = np.arange(self._end - count, self._end) % self._capacity
        for array, column in zip(self._arrays, columns, strict=True):
            array[places] = column[len(column) - count :]

    def _allocated(self, columns: list[np.ndarray]) -> list[np.ndarray]:
        each = sum(column.itemsize * int(np.prod(column.shape[1:])) for column in columns)
        if (size := 2 * each * self._capacity) > machine.memory():
            raise ConfigError(
                f"A replay buffer of {self._capacity:,} steps and its copy for a checkpoint need "
                f"{size / 2**30:.1f} GiB, more memory than is free. Lower task.replay_size."
            )
        return [np.zeros((self._capacity, *c.shape[1:]), c.dtype) for c in columns]
