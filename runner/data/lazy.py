"""Examples that stay on disk until they are asked for."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

_PIECE_VALUES = 2**21


@dataclass(frozen=True)
class LazyArray:
    """A lazy array: indexing it with a slice or with positions reads those examples.

    `read` takes places in the source, and `places` says which of them this array holds. A source
    that has looked at every example already gives a `digest`, so that none is read to make one.
    Where an axis of `example_shape` is None, `shapes` has the shape at each place.
    """

    read: Callable[[np.ndarray], np.ndarray]
    places: np.ndarray
    example_shape: tuple[Any, ...]
    dtype: np.dtype[Any]
    digest: str | None = None
    shapes: np.ndarray | None = None

    @property
    def shape(self) -> tuple[Any, ...]:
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


def ragged(arrays: Sequence[np.ndarray], shape: tuple[int | None, ...]) -> LazyArray:
    """Join arrays whose examples differ in shape.

    Of examples that are read together, the smaller are filled up with their own values again.
    """
    examples = [example for array in arrays for example in array]
    shapes = np.array([example.shape for example in examples])

    def read(places: np.ndarray) -> np.ndarray:
        largest = shapes[places].max(axis=0)
        return np.stack([np.resize(examples[place], largest) for place in places])

    return LazyArray(read, np.arange(len(examples)), shape, arrays[0].dtype, shapes=shapes)


def width(array: np.ndarray | LazyArray) -> int:
    """Return how many values an example has, or where that varies, the largest."""
    if isinstance(array, LazyArray) and array.shapes is not None:
        return int(array.shapes.prod(axis=1).max())
    return math.prod(array.shape[1:])


def pieces(array: np.ndarray | LazyArray) -> Iterator[np.ndarray]:
    """Yield the examples in order, a few megabytes at a time."""
    size = max(1, _PIECE_VALUES // max(1, width(array)))
    return (array[start : start + size] for start in range(0, len(array), size))
