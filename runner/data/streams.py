"""A training split that is read while training. A sample from its start describes it."""

import itertools
import logging
import math
import zlib
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import keras
import numpy as np

from runner.data import ids
from runner.data.checks import named_arrays, standard_target
from runner.data.dataset import Dataset, Source, Split, labelled
from runner.data.holdout import Holdout
from runner.data.measures import fingerprint
from runner.data.readers import Reader
from runner.data.sample import MOST_KEPT, SAMPLE, Sample, arrays_of
from runner.data.trained import as_trained
from runner.errors import ConfigError, RunnerError

log = logging.getLogger(__name__)

# Examples and bytes. The sample is larger where validation is taken from it.
_SAMPLE_TO_SPLIT, _MOST_COUNTED = (5120, 2**27), (2**21, 2**33)
_PIECES_AHEAD = 32


class Stream:
    """Pass after pass over a user's data, for one run.

    Attributes:
        first: The pieces that were read ahead. As many examples are batched at a time.
        shuffled: Whether they are shuffled first, as when the user made no batches.
        examples: How many a pass has, if that is known. It may be infinite.
        fed: Whether a task takes its batches from here.
        started: Whether training has it. Until then, batches come from the sample.
        id_counts: For each input that is looked up, how many ids the model knows.
        mark: How many pieces were read, and a checksum of them and of the data set.
        expected: A checkpoint's mark. `repeats` turns false if this reading gives another.
    """

    data: Dataset

    def __init__(self, reader: Reader, size: Any, splits: bool, has_classes: bool | None) -> None:
        """`size` is `data.read_ahead`, and `splits` says that it must supply validation too."""
        rest, auto = reader.first_pass(), _SAMPLE_TO_SPLIT if splits else SAMPLE
        self.first = first = Sample([]).extend(rest, auto if size == "auto" else (size, math.inf))
        self.shuffled, self._sorted = not reader.batched, False
        while first.pieces and not first.is_mixed(has_classes, splits):
            self.shuffled, before = True, first.examples
            if size == "auto":
                first.extend(rest, (min(2 * before, MOST_KEPT[0]), MOST_KEPT[1]))
            if first.examples == before:
                self._sorted = True
                break
        self.examples = first.examples if first.whole else reader.elements
        if self.examples and reader.batched and not first.whole:
            self.examples *= first.examples / len(first.pieces)
        # A generator can't go back, so training goes on from the sample.
        self._begun = iter(()) if reader.restarts else itertools.chain(first.pieces, rest)
        self._reader = reader
        self.holdout: Holdout | None = None
        self.fed, self.started, self.repeats = False, False, True
        self.id_counts: Mapping[str, int | None] = {}
        self.mark: Sequence[int] = (0, 0)
        self.expected: Sequence[int] = (-1, 0)
        self.readings: list[Generator[Any, None, None]] = []

    def with_validation(self, source: Source, fraction: float, seed: int) -> Source:
        """Return the source with validation examples, or ready for a split if it is whole."""
        self.holdout = Holdout.of(self._reader, self.first, fraction, seed)
        if not self.holdout:
            log.warning(
                "There is no validation: the train data may be endless, or is altered in each pass "
                "and also reordered or repeated, so examples taken from it could be trained on. "
                "Return a val split."
            )
            return source
        train, keys = source.train, self._first_keys()
        if self.first.whole:  # Sorted, so that the split doesn't depend on the order of reading.
            return replace(source, train=train.take(np.argsort(keys, kind="stable")))
        if self._sorted:
            log.warning(
                "Validation is taken from the first %s examples, which seem sorted, so it may be "
                "unlike the rest. Shuffle the whole data, or return a val split.",
                f"{self.first.examples:,}",
            )
        held = self.holdout.holds(keys)
        return replace(source, train=train.take(~held), val=train.take(held))

    def attached(self, data: Dataset) -> Dataset:
        """Return the sample's data set, with this stream behind its training split."""
        splits, spec = data.splits, data.spec
        if self.holdout and self.first.whole:
            self.holdout.listed = self._first_keys()[splits["val"].row]
        prints = {
            label: fingerprint(array)
            for name in sorted(splits.keys() - {"train"})
            for label, array in named_arrays(splits[name], name).items()
        }
        self.mark = 0, zlib.crc32(repr((prints, data.fingerprint)).encode())
        shapes = {label: x.shape[1:] for label, x in labelled(splits["train"].x, "x").items()}
        heads = [head.classes or head.outputs for head in (spec.heads or {"": spec}).values()]
        prints["stream"] = f"inputs {shapes} and targets {heads}"
        splits = splits | {"train": replace(splits["train"], stream=self)}
        self.data = replace(data, splits=splits, fingerprint=prints)
        return self.data

    def count(self) -> None:
        """Find how many `examples` a pass has, reading one if nothing else says."""
        if self.examples is None:
            size = np.zeros(2, int)
            for piece in self._reader.reopened().first_pass():
                size += len(piece), sum(array.nbytes for array in arrays_of(piece))
                if (size > _MOST_COUNTED).any():
                    break
            else:
                self.examples = int(size[0])
        if self.examples in (None, math.inf):
            raise ConfigError(
                "The train data is endless, or too long to count, so it has no epochs. Use "
                "train.steps, or give it a length with .take(N) or assert_cardinality."
            )

    def batches_per_epoch(self, batch_size: int) -> int | None:
        """Return how many batches a pass gives, going by the sample's shapes and share held out."""
        if not self.examples or self.examples == math.inf:
            return None
        groups, times = self.data.splits["train"].by_shape(), self.examples / self.first.examples
        if not self.first.whole:
            groups = [np.concatenate(groups)]
        return sum(math.ceil(round(len(rows) * times) / batch_size) for rows in groups)

    def windows(self, seed: int) -> Iterator[tuple[list[Split], bool]]:
        """Yield the training examples a sample's worth at a time, and whether those end a pass."""
        while not self.started:
            yield self.first.pieces, True
        # Not the seed that the data function had, or a generator would repeat validation's draws.
        keras.utils.set_random_seed(zlib.crc32(f"stream {seed}".encode()))
        window: list[Split] = []
        read, ahead = 0, min(len(self.first.pieces), _PIECES_AHEAD)
        self._check_mark()
        for piece in itertools.chain(self._begun, self._reader.passes(ahead)):
            if read and (piece.row[0] == 0 or read >= self.first.examples):
                yield window, piece.row[0] == 0
                window, read = [], 0
            read += len(piece)
            checksum = self.mark[1]
            for array in arrays_of(piece):
                checksum = zlib.crc32(array.tobytes(), checksum)
            self.mark = self.mark[0] + 1, checksum
            self._check_mark()
            if self.holdout:
                piece = piece.take(~self.holdout.holds(self.holdout.keys(piece)))
            window += [piece] if len(piece) else []
        yield window, True
        raise RunnerError(
            "The train data was empty when its next pass began. Make the generator inside the data "
            "function, so that each call gives a new one."
        )

    def encoded(self, split: Split) -> Split:
        """Return examples of one shape, in the form and with the class numbers of the sample."""
        sample = self.data.splits["train"]
        try:
            y = keras.tree.map_structure(standard_target, split.y)
            split = as_trained(replace(split, y=y), self.data.spec, "later")
            for label, x in labelled(split.x, "x").items():
                if known := self.id_counts.get(label):
                    ids.check_ids(x, known, label)
            parts = ((one.x, one.y, one.weight.ravel()) for one in (split, sample))
            x, y, weight = keras.tree.map_structure(_like, *parts)
            return Split(x, y, weight, split.row)
        except ConfigError as error:
            raise RunnerError(
                f"The train data from example {split.row[0]:,} on is unlike the first "
                f"{self.first.examples:,}, which the model was built for. {error} Or raise "
                "data.read_ahead."
            ) from None

    def close(self) -> None:
        """End the `readings`, and with them any threads and processes that read ahead."""
        for reading in self.readings:
            reading.close()

    def _first_keys(self) -> np.ndarray:
        assert self.holdout
        return np.concatenate([self.holdout.keys(piece) for piece in self.first.pieces])

    def _check_mark(self) -> None:
        if self.expected[0] == self.mark[0]:
            self.repeats = self.expected[1] == self.mark[1]


def _like(array: np.ndarray, sample: np.ndarray) -> np.ndarray:
    """Labels that happen to be one-hot were encoded as numbers, and the sample's may be soft."""
    if array.ndim > sample.ndim:
        raise ConfigError("It has soft labels, and those had none. Mix them in from the start.")
    array = np.eye(sample.shape[-1])[array] if array.ndim < sample.ndim else array
    return array.astype(sample.dtype, copy=False)
