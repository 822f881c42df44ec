"""What a source returns, and what a task receives."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, Self, TypeAlias

import numpy as np

from runner.data.lazy import LazyArray

if TYPE_CHECKING:
    from runner.data.streams import Stream

# classes: one of several. flags: a yes or no for each output. numbers: quantities, which may be
# standardised. directions: vectors, which may not. tokens: each id of the inputs, from those before
# it. nothing: the inputs are all that is used.
Predicts = Literal["classes", "flags", "numbers", "directions", "tokens", "nothing"]
WITHOUT_TARGETS = ("tokens", "nothing")

# An array with a row for each example, or a dictionary of them. An input may also be `LazyArray`.
Arrays: TypeAlias = Any


def each(function: Callable[[Any], Any], arrays: Arrays) -> Arrays:
    """The function of an array, or of each in a dictionary."""
    if isinstance(arrays, dict):
        return {name: function(array) for name, array in arrays.items()}
    return function(arrays)


def labelled(arrays: Arrays, label: str) -> dict[str, Any]:
    """Each array under the name that a message gives it, such as `x_train[photo]`."""
    if isinstance(arrays, dict):
        return {f"{label}[{name}]": array for name, array in arrays.items()}
    return {label: arrays}


def count(arrays: Arrays) -> int:
    """The number of examples."""
    return len(next(iter(arrays.values())) if isinstance(arrays, dict) else arrays)


@dataclass(frozen=True)
class Augmentation:
    """Random changes to each training image. `crop` is in pixels, `noise_snr` in decibels."""

    flip: bool = False
    crop: int = 0
    noise_snr: float | None = None


@dataclass(frozen=True)
class Split:
    """Examples. `row` says where each stands in the source, counting from 0.

    Without targets, `y` is an empty dictionary. `hashes` are integers that are equal for copies of
    an input, from a source that has read its files already. With a `stream`, these examples are
    only its first, and `Batches` reads the rest.
    """

    x: Arrays
    y: Arrays
    weight: np.ndarray
    row: np.ndarray
    augmentation: Augmentation | None = None
    hashes: np.ndarray | None = None
    stream: "Stream | None" = None

    @classmethod
    def of(cls, x: Arrays, y: Arrays, weight: np.ndarray | None = None) -> Self:
        """A split whose rows count from 0, and weigh 1 unless `weight` is given."""
        weight = np.ones(count(x), np.float32) if weight is None else weight
        return cls(x, y, weight, np.arange(count(x)))

    def __len__(self) -> int:
        return len(self.row)

    @property
    def streamed(self) -> bool:
        """Whether some input stays on disk."""
        return any(isinstance(array, LazyArray) for array in labelled(self.x, "x").values())

    def by_shape(self) -> list[np.ndarray]:
        """The positions of the examples of each shape."""
        arrays = (x for x in labelled(self.x, "x").values() if None in x.shape)
        if not (shapes := [x.shapes[x.places] for x in arrays]):
            return [np.arange(len(self))]
        kinds = np.unique(np.hstack(shapes), axis=0, return_inverse=True)[1].ravel()
        return [np.flatnonzero(kinds == kind) for kind in range(kinds.max() + 1)]

    def take(self, indices: np.ndarray) -> Self:
        """The examples at these positions, or in this mask."""

        def taken(array: np.ndarray | LazyArray) -> np.ndarray | LazyArray:
            return array.select(indices) if isinstance(array, LazyArray) else array[indices]

        parts = {name: getattr(self, name) for name in ("x", "y", "weight", "row", "hashes")}
        return replace(self, **{k: each(taken, v) for k, v in parts.items() if v is not None})


@dataclass(frozen=True)
class Source:
    """Data as it was read. `black` and `white` are the range of pixels, where that is known.

    A source that makes its own features says how in `encoding`, as JSON with a `kind`, and they are
    not scaled again. `fingerprint` describes parts of the data, to say which of them has changed.
    """

    train: Split
    val: Split | None = None
    test: Split | None = None
    white: float | None = None
    encoding: dict[str, Any] | None = None
    fingerprint: dict[str, str] = field(default_factory=dict)
    black: float = 0.0
    stream: "Stream | None" = None

    @classmethod
    def of(cls, splits: dict[str, Split], **rest: Any) -> Self:
        """A source of the splits named `train`, `val` and `test`."""
        return cls(**splits, **rest)  # type: ignore[arg-type]


@dataclass(frozen=True)
class Scaling:
    """Maps a raw value v to (v − mean) / scale, along the last axis."""

    mean: list[float]
    scale: list[float]


@dataclass(frozen=True)
class Input:
    """One entry of a dictionary of inputs."""

    shape: tuple[int, ...]
    scaling: Scaling | None = None


@dataclass(frozen=True)
class Spec:
    """All that a model needs to know of its data. It is stored, so that loading needs no data.

    For a dictionary of inputs, `inputs` takes the place of `input_shape` and `input_scaling`. For a
    dictionary of targets, `heads` describes each as if it were the only one, and `outputs` is their
    total. `vocabulary` counts the ids, where the inputs are rows of what may be ids.

    `positions` are the axes of pixels or tokens that each have a class, and `outputs` then counts
    the classes. The label `ignore_class` is no class, and is encoded as -1. `target_shape` and
    `target_dtype` describe one example's target as the source gave it.
    """

    input_shape: tuple[int, ...]
    outputs: int
    predicts: Predicts
    classes: list[str | int | float | bool] | None = None
    class_counts: list[int] | None = None
    input_scaling: Scaling | None = None
    target_scaling: Scaling | None = None
    encoding: dict[str, Any] | None = None
    inputs: dict[str, Input] | None = None
    heads: dict[str, "Spec"] | None = None
    vocabulary: int | None = None
    positions: tuple[int, ...] = ()
    ignore_class: str | int | None = None
    target_shape: tuple[int, ...] = ()
    target_dtype: str = "float32"

    @property
    def one_hot(self) -> bool:
        """Whether the source gave each class as a row, one-hot or soft."""
        return self.predicts == "classes" and self.target_shape[len(self.positions) :] > (1,)

    @property
    def varies(self) -> bool:
        """Whether examples differ in shape, in the axes that are None."""
        return any(
            None in one.shape for one in (self.inputs or {"": Input(self.input_shape)}).values()
        )

    @property
    def drawable(self) -> bool:
        """Whether an example has an image's shape."""
        shape = self.input_shape
        return len(shape) == 2 or (len(shape) == 3 and shape[-1] in (1, 3, 4))

    @property
    def black_and_white(self) -> list[float] | None:
        """The raw values that become 0 and 1, if the examples are scaled as images."""
        scaling = self.input_scaling
        # Standardised rows of a matrix have a mean for each column.
        if self.drawable and scaling and (len(self.input_shape) == 3 or scaling.mean == [0.0]):
            return [scaling.mean[0], scaling.mean[0] + scaling.scale[0]]
        return None

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Spec":
        """The description that a run stored."""

        def scaling(numbers: dict[str, list[float]] | None) -> Scaling | None:
            return Scaling(**numbers) if numbers else None

        inputs, heads = saved["inputs"] or {}, saved["heads"] or {}
        return replace(
            cls(**saved),
            # Every version stored these, so a lost one must not pass for its default.
            **{key: saved[key] for key in ("classes", "class_counts", "encoding", "vocabulary")},
            input_shape=tuple(saved["input_shape"]),
            positions=tuple(saved.get("positions", ())),
            target_shape=tuple(saved.get("target_shape", ())),
            input_scaling=scaling(saved["input_scaling"]),
            target_scaling=scaling(saved["target_scaling"]),
            inputs={k: Input(tuple(v["shape"]), scaling(v["scaling"])) for k, v in inputs.items()}
            or None,
            heads={name: cls.from_json(head) for name, head in heads.items()} or None,
        )


@dataclass(frozen=True)
class Dataset:
    """The splits that a task trains and is scored on, and their description.

    Inputs are raw. Targets are class indices, or float32 with a last axis of `outputs`. `overlap`
    gives, for each held-out split that has any, the share of its examples that training has too.
    `grouped` says that the split differs from a plain random one, to keep copies on one side.
    """

    splits: dict[str, Split]
    spec: Spec
    fingerprint: dict[str, str]
    overlap: dict[str, float] = field(default_factory=dict)
    grouped: bool = False

    @property
    def stream(self) -> "Stream | None":
        """What the training examples are read from while training, if not from arrays."""
        return self.splits["train"].stream if "train" in self.splits else None
