"""The epochs of `Model.fit` over arrays and streams, as blocks of batches for a compiled loop.

Keras's own `EpochIterator` checks the arguments and says where each epoch ends. A stream has no
position to save, so a resume reads it again from the start, and a digest shows whether it repeated.
"""

import itertools
import math
import time
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import tensorflow as tf
from keras.src.trainers.epoch_iterator import EpochIterator

from runner.keras_fit.sources import Opaque, Source

# A block is about this small, and is handed over after this long, however few batches it has.
_BLOCK_BYTES, _BLOCK_SECONDS = 2**22, 0.1
_DIGESTED_VALUES = 256


@dataclass
class Block:
    """Batches that follow each other, and whose parts have the same types and shapes.

    Attributes:
        layout: The first batch, for its structure.
        form: The type and shape of each leaf.
        capacity: The most batches that it may hold.
        batches: The leaves of each batch.
        digests: The digest of all the data so far, after each batch.
        stacked: If all leaves are dense, each one for all batches, padded to `capacity`.
    """

    layout: Any = None
    form: tuple[Any, ...] = ()
    capacity: int = 0
    batches: list[list[Any]] = field(default_factory=list)
    digests: list[int] = field(default_factory=list)
    stacked: list[tf.Tensor] | None = None

    @property
    def size(self) -> int:
        """The examples in each batch, or 0 if it has no arrays."""
        return next((shape[0] or 0 for _, *shape in self.form if shape), 0)

    def closed(self) -> "Block":
        """Return the block with `stacked` set. XLA would compile anew for another length."""
        if all(leaf is None or isinstance(leaf, np.ndarray) for leaf in self.batches[0]):
            parts = (np.array(p) for p in zip(*self.batches, strict=True) if p[0] is not None)
            if len(self.batches) < self.capacity:
                parts = (part.take(np.arange(self.capacity), 0, mode="clip") for part in parts)
            self.stacked = [tf.constant(part) for part in parts]
        return self


class Epochs:
    """Reads a source an epoch at a time. Only one block is read ahead, and only within an epoch.

    Attributes:
        batch: How many batches of this epoch have been taken.
        examples: How many examples those held.
        digest: Of all the batches that have been taken.
        offset: The place in `block` of the next batch.
        before_batch: If set, nothing is read ahead, and it is called with a batch's number before
            that is read, just where Keras calls `on_train_batch_begin`.
    """

    def __init__(self, source: Source, steps_per_epoch: int | None, steps_per_call: int) -> None:
        self.source, self.block = source, Block()
        self.batch = self.examples = self.digest = self.offset = 0
        self.before_batch: Callable[[int], None] | None = None
        self._keras = EpochIterator(
            source, steps_per_epoch=steps_per_epoch, steps_per_execution=steps_per_call
        )
        self._blocks: Iterator[Block] | None = None
        self._reader = ThreadPoolExecutor(1)  # Its thread ends when this is collected.
        self._coming: Future[Block] | None = None

    @property
    def steps(self) -> int | None:
        """The batches in an epoch, if that is known."""
        return self._keras.num_batches

    def reset(self) -> None:
        """Go back to the first batch, as Keras does before training and before each validation."""
        self._keras.reset()
        self.source.end_epoch()

    def available(self) -> int:
        """Return how many batches are left in `block`, reading on if none is. 0 ends the epoch."""
        if self.offset == len(self.block.batches):
            self._blocks = self._blocks or self._gathered(self._batches())
            block = self._coming.result() if self._coming else next(self._blocks, Block())
            self.block, self.offset, self._coming = block, 0, None
            if block.batches and self._capacity() > 1 and not self.source.arrays:
                self._coming = self._reader.submit(next, self._blocks, Block())
        return len(self.block.batches) - self.offset

    def advance(self, count: int) -> None:
        """Count batches of `block` as taken."""
        self.batch, self.offset = self.batch + count, self.offset + count
        self.examples += count * self.block.size
        self.digest = self.block.digests[self.offset - 1]

    def skip(self, until: float = math.inf) -> None:
        """Pass over batches until `until` of this epoch are taken, or it ends."""
        while self.batch < until and (count := self.available()):
            self.advance(int(min(count, until - self.batch)))

    def end_epoch(self) -> None:
        """Stop reading, and tell the source if its epoch was read to the end."""
        wait([self._coming] if self._coming else [])
        self._blocks = self._coming = None
        self.block, self.offset, self.batch, self.examples = Block(), 0, 0, 0
        self.source.end_epoch()

    def _capacity(self) -> int:
        return 1 if self.before_batch else self.source.capacity

    def _batches(self) -> Iterator[Any]:
        with self._keras.catch_stop_iteration():
            for first, last, iterator in self._keras._enumerate_iterator():
                if self.before_batch:
                    self.before_batch(first)
                yield next(iterator)
                yield from itertools.islice(iterator, last - first)

    def _gathered(self, batches: Iterator[Any]) -> Iterator[Block]:
        block, digest, started = None, self.digest, 0.0
        for batch in batches:
            leaves = self.source.leaves(batch)
            form = tuple((getattr(x, "dtype", None), *getattr(x, "shape", ())) for x in leaves)
            if block and form != block.form:
                yield block.closed()
                block = None
            if not block:
                size = sum(getattr(leaf, "nbytes", 0) for leaf in leaves)
                capacity = min(self._capacity(), _BLOCK_BYTES // (size + 1) + 1)
                block, started = Block(batch, form, capacity), time.monotonic()
            digest = digest if self.source.arrays else _digest(leaves, digest)
            block.batches.append(leaves)
            block.digests.append(digest)
            if len(block.batches) == block.capacity or time.monotonic() > started + _BLOCK_SECONDS:
                yield block.closed()
                block = None
        if block:
            yield block.closed()


def _digest(leaves: list[Any], digest: int) -> int:
    """Of a sample of each array, since a whole batch of images would take too long."""
    for leaf in leaves:
        if isinstance(leaf, Opaque):
            digest = _digest(tf.nest.flatten(leaf.value), digest)
        elif isinstance(leaf, np.ndarray):
            sample = leaf.flat[:: leaf.size // _DIGESTED_VALUES | 1]
            digest = (
                _digest(list(sample), digest)
                if leaf.dtype == object
                else zlib.crc32(sample.tobytes(), digest)
            )
        elif isinstance(leaf, int | float | str | bytes | np.generic):
            digest = zlib.crc32(repr(leaf).encode(), digest)
        elif tf.is_tensor(leaf):  # Last, as this test is slow.
            digest = _digest([np.asarray(x) for x in tf.nest.flatten(leaf, True)], digest)
    return digest
