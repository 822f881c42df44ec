"""What a source returns, and what a task receives."""

from dataclasses import dataclass, field
from typing import Any, Literal, Self

import numpy as np

# classes: one of several. flags: a yes or no for each output. numbers: quantities, which may be
# standardised. directions: vectors, which may not.
Predicts = Literal["classes", "flags", "numbers", "directions"]


@dataclass(frozen=True)
class Split:
    """Examples. `row` says where each stands in the source, counting from 0."""

    x: np.ndarray
    y: np.ndarray
    weight: np.ndarray
    row: np.ndarray

    @classmethod
    def of(cls, x: np.ndarray, y: np.ndarray, weight: np.ndarray | None = None) -> Self:
        return cls(
            x, y, np.ones(len(x), np.float32) if weight is None else weight, np.arange(len(x))
        )

    def __len__(self) -> int:
        return len(self.row)

    def take(self, indices: np.ndarray) -> Self:
        return type(self)(self.x[indices], self.y[indices], self.weight[indices], self.row[indices])


@dataclass(frozen=True)
class Source:
    """Data as it was read. `white` is the value of a white pixel, where the source knows it.

    A source that makes its own features says how in `encoding`, as JSON with a `kind`, and they are
    not scaled again. `fingerprint` describes parts of the data, to say which of them has changed.
    """

    train: Split
    val: Split | None = None
    test: Split | None = None
    white: float | None = None
    encoding: dict[str, Any] | None = None
    fingerprint: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Scaling:
    """Maps a raw value v to (v − mean) / scale, along the last axis."""

    mean: list[float]
    scale: list[float]


@dataclass(frozen=True)
class Spec:
    """All that a model needs to know of its data. It is stored, so that loading needs no data."""

    input_shape: tuple[int, ...]
    outputs: int
    predicts: Predicts
    classes: list[str | int | float | bool] | None = None
    class_counts: list[int] | None = None
    input_scaling: Scaling | None = None
    target_scaling: Scaling | None = None
    encoding: dict[str, Any] | None = None


@dataclass(frozen=True)
class Dataset:
    """Inputs are raw. Targets are class indices, or float32 of shape (examples, outputs)."""

    splits: dict[str, Split]
    spec: Spec
    fingerprint: dict[str, str]
