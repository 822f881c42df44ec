"""Reads the first pieces of a stream, and joins pieces into one split."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import keras
import numpy as np

from runner.data import ids, lazy, targets
from runner.data.checks import standard_target
from runner.data.dataset import Arrays, Source, Split
from runner.errors import ConfigError

# A number of examples and a number of bytes.
Size = tuple[float, float]
SAMPLE: Size = 1024, 2**26
MOST_KEPT: Size = 100_000, 2**29


@dataclass
class Sample:
    """The first pieces of a pass. It is `whole` if they are all that the pass has."""

    pieces: list[Split]
    examples: int = 0
    bytes: int = 0
    whole: bool = False

    def extend(self, rest: Iterator[Split], until: Size) -> "Sample":
        """Read on until the pass ends, or the sample has that many examples or bytes."""
        while not self.whole and self.examples < until[0] and self.bytes < until[1]:
            if piece := next(rest, None):
                self.pieces.append(piece)
                self.examples += len(piece)
                self.bytes += sum(array.nbytes for array in arrays_of(piece))
            self.whole = not piece
        return self

    def is_mixed(self, has_classes: bool | None, splits: bool) -> bool:
        """Whether its halves have like targets and one largest id, so that the rest should too.

        `has_classes` is None under `loss=auto`. A resume has the loss that was then chosen and must
        read as far, so numbers that could have been classes count too, unless they are constant.
        Other numbers count only if it `splits` into training and validation.
        """
        whole = joined(self.pieces)
        if len(whole) < 2:
            return False
        halves = [whole.take(rows) for rows in np.array_split(np.arange(len(whole)), 2)]
        heads = map(standard_target, keras.tree.flatten(whole.y))
        if not all(_is_mixed(y, has_classes, splits) for y in heads):
            return False
        return len({ids.vocabulary(Source(half), required=False) for half in halves}) == 1


def _is_mixed(y: np.ndarray, has_classes: bool | None, splits: bool) -> bool:
    """Whether the halves have the same classes, or numbers whose middle halves overlap."""
    is_text = y.dtype.kind == "U"
    has_labels = targets.guess(y, soft_labels=True) == "classes"
    if are_rows := has_labels and y.ndim > 1 and not is_text:
        y = y.argmax(-1)
    if (has_classes or (has_labels and has_classes is None)) and (y == y[0]).all():
        return False
    if y.ndim == 1 and (has_classes or has_labels):
        one, other = map(np.unique, np.array_split(y, 2))
        # A row's width tells the classes, so only their order matters.
        return np.array_equal(one, other) or (are_rows and (y[1:] == y[:-1]).mean() < 0.5)
    if not splits or is_text or y.ndim > 2 or len(y) < 100:  # Few may lie apart by chance.
        return True
    one, other = (np.quantile(h, [0.25, 0.75], 0, method="lower") for h in np.array_split(y, 2))
    return not ((one[1] < other[0]) | (other[1] < one[0])).any()


def joined(pieces: Sequence[Split], like: Sequence[Split] = ()) -> Split:
    """Return the pieces as one split. An input's axis is None if it varies, here or in `like`."""

    def joined_input(*arrays: np.ndarray) -> np.ndarray | lazy.LazyArray:
        sizes = map(set, zip(*(array.shape[1:] for array in arrays), strict=True))
        shape = tuple(one.pop() if len(one) == 1 else None for one in sizes)
        ours = arrays[: len(pieces)]
        return lazy.ragged(ours, shape) if None in shape else np.concatenate(ours)

    try:
        x = keras.tree.map_structure(joined_input, *(piece.x for piece in (*pieces, *like)))
        others = ((piece.y, piece.weight, piece.row) for piece in pieces)
        return Split(x, *keras.tree.map_structure(lambda *some: np.concatenate(some), *others))
    except ValueError:
        raise ConfigError(
            "The data's examples differ in their entries, their number of axes or the shape of "
            "their targets. Only the sizes of inputs may vary. Pad the targets, or use runner.fit."
        ) from None


def arrays_of(piece: Split) -> Iterable[np.ndarray]:
    """Return a piece's inputs, targets and weights."""
    return keras.tree.flatten((piece.x, piece.y, piece.weight))


def hashes(arrays: Arrays) -> np.ndarray:
    """Return an integer for each example, which is the same for its copies in any process."""
    examples = zip(*keras.tree.flatten(arrays), strict=True)
    contents = (b"".join(part.tobytes() for part in example) for example in examples)
    return np.frombuffer(b"".join(hashlib.sha256(one).digest()[:8] for one in contents), np.uint64)
