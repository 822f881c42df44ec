"""Takes validation examples from a stream, and knows them again in every pass."""

import math
from dataclasses import dataclass

import numpy as np

from runner.data.dataset import Split, labelled
from runner.data.readers import Reader
from runner.data.sample import Sample, hashes

_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)  # Of 2⁶⁴. Its multiples spread evenly.
# Not all, because a pass may drop its last few examples.
FOUND_AGAIN = 0.9


@dataclass
class Holdout:
    """Examples are known by their inputs or else their position. `listed` are the held-out ones.

    Without a list, `fraction` of all keys are held out.
    """

    by_inputs: bool
    fraction: float
    seed: int
    listed: np.ndarray | None = None

    @classmethod
    def of(cls, reader: Reader, first: Sample, fraction: float, seed: int) -> "Holdout | None":
        """Compare a later pass with the first. None if its examples can't be told from others."""
        if reader.elements == math.inf or not (reader.restarts or first.whole):
            return None  # It may bring an example again, altered, at any position.
        missing = {key for piece in first.pieces for key in hashes(piece.x).tolist()}
        if (distinct := len(missing)) <= min(50, first.examples / 5):
            return cls(False, fraction, seed)  # Copies come by chance, and teach nothing.
        later, read, last_found = [], 0, 0
        for piece in reader.later_pass():
            later += [piece.y] if read < first.examples else []
            read += len(piece)
            if found := missing.intersection(hashes(piece.x).tolist()):
                missing, last_found = missing - found, read
            if len(missing) <= (1 - FOUND_AGAIN) * distinct:
                return cls(True, fraction, seed)
            if read > last_found + first.examples:
                break
        # A position tells an example only in a pass that ends, and targets show if it kept its own.
        if not (later and labelled(later[0], "y") and (first.whole or reader.elements)):
            return None
        then = _targets(first)
        in_order = np.array_equal(then, np.concatenate([*map(hashes, later)]))
        by_position = in_order and len(set(then)) > 1 and not comes_round(reader, first)
        return cls(False, fraction, seed) if by_position else None

    def keys(self, piece: Split) -> np.ndarray:
        """Return an integer for each example of a piece."""
        return hashes(piece.x) if self.by_inputs else piece.row.astype(np.uint64)

    def holds(self, keys: np.ndarray) -> np.ndarray:
        """Return which of these examples are held out."""
        if self.listed is not None:
            return np.isin(keys, self.listed)
        return (keys + np.uint64(self.seed)) * _GOLDEN_RATIO < self.fraction * 2**64


def comes_round(reader: Reader, first: Sample) -> bool:
    """Whether a pass brings its examples again: by `repeat`, or as its targets start over."""
    then = _targets(first)
    period = then.tobytes().find(then[: (len(then) + 1) // 2].tobytes(), 1) // then.itemsize
    return reader.repeats or period > 50  # A shorter one may be classes that take turns.


def _targets(sample: Sample) -> np.ndarray:
    return np.concatenate([hashes(piece.y) for piece in sample.pieces])
