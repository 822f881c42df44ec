"""Examples that stay on disk until they are asked for."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

_PIECE_VALUES = 2**21


@dataclass(frozen=True)
class LazyArray:
    """A lazy array: indexing it with a slice or with positions reads those examples.

    `read` takes places in the source, and `places` says which of them this array holds. A source
    that has looked at every example already gives a `digest`, so that none is read to make one.
    """

    read: Callable[[np.ndarray], np.ndarray]
    places: np.ndarray
    example_shape: tuple[int, ...]
    dtype: np.dtype[Any]
    digest: str | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape that the whole array would have in memory."""
        return (len(self), *self.example_shape)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, indices: np.ndarray | slice) -> np.ndarray:
        return self.read(self.places[indices])

    def select(self, indices: np.ndarray) -> Self:
        """Return some of the examples, still unread."""
        return replace(self, places=self.places[indices], digest=None)


def pieces(array: np.ndarray | LazyArray) -> Iterator[np.ndarray]:
    """Yield the examples in order, a few megabytes at a time."""
    size = max(1, _PIECE_VALUES // max(1, math.prod(array.shape[1:])))
    return (array[start : start + size] for start in range(0, len(array), size))
