"""Feeds a split to the compiled step, which gathers each batch's rows for itself."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from runner.data.dataset import Split, each, labelled
from runner.data.lazy import width
from runner.data.order import Order
from runner.feeds.augment import augmented
from runner.feeds.feed import Feed
from runner.feeds.prefetch import Prefetcher
from runner.feeds.streamed import StreamedBlocks
from runner.gradients.batch import Batch
from runner.gradients.device import gatherable
from runner.gradients.random import fold, key_for

# Larger arrays stay where they are, and a part at a time is copied to the device.
DEVICE_BYTES = 2**30
_INDICES_PER_BLOCK = 2**17
# Each epoch takes a shuffle, which for a tiny split costs more than the step does.
_EPOCHS_PER_BLOCK = 128
# A streamed block is small, so that a run starts, and stops on Ctrl-C, at once.
_STREAMED_EXAMPLES, _STREAMED_BYTES = 512, 2**23


class Batches(Feed):
    """A split in shuffled batches. The host supplies indices for a block of steps at a time.

    They point into the whole split where that is on the device. Where it is on disk or too large
    for that, they point into the block's own examples. Each step sees the same batch either way.
    A step takes `per_step` batches, one after another in `order`. A stream has its own order.
    """

    def __init__(
        self, split: Split, batch_size: int, per_step: int = 1, order: Order | None = None
    ) -> None:
        self._split, self._per_step = split, per_step
        self._order = order or Order(len(split), batch_size)
        self._mean_weight = np.float32(split.weight.mean(dtype=np.float64))
        self._weighted = split.weight.min() < split.weight.max()
        self._examples: Batch | None = None
        self._blocks: Prefetcher | StreamedBlocks | None = None
        # A split that a task has changed, or has an order for, is no longer the stream's start.
        live = split.stream and split.stream.data.splits["train"] is split and not order
        stream = split.stream if live else None
        batches = stream.batches_per_epoch(batch_size) if stream else self._order.steps_per_epoch
        self.steps_per_epoch = math.ceil(batches / per_step) if batches else None
        arrays = (*labelled(split.x, "x").values(), *labelled(split.y, "y").values())
        size = sum(width(array) * array.dtype.itemsize for array in arrays)
        is_large = size * len(split) > DEVICE_BYTES
        examples = _STREAMED_BYTES // size if is_large else _INDICES_PER_BLOCK
        if split.streamed or stream:
            size = sum(width(x) * x.dtype.itemsize for x in labelled(split.x, "x").values())
            examples = min(_STREAMED_EXAMPLES, _STREAMED_BYTES // size)
        most = min(_EPOCHS_PER_BLOCK * (self.steps_per_epoch or 4096), 4096)
        self._block = per_step * min(max(examples // (batch_size * per_step), 1), most)
        if stream:
            self._blocks = StreamedBlocks(stream, batch_size, self._block)
        elif split.streamed or is_large:
            self._blocks = Prefetcher(functools.partial(_read, split, self._order, self._block))

    def collect(self, step: int, seed: int) -> tuple[Any, int]:
        start = step * self._per_step // self._block * self._block
        if self._blocks:
            examples, indices, real = self._blocks.block(seed, start // self._block)
            examples = self._placed(examples)
        else:
            if self._examples is None:
                whole = Batch((self._split.x, self._split.y), self._split.weight, self._split.row)
                self._examples = self._placed(tf.nest.map_structure(tf.constant, whole))
            examples = self._examples
            indices, real = map(tf.constant, self._order.batches(seed, start, self._block))
        until = (start + self._block) // self._per_step
        return (examples, indices, real, tf.constant(seed, tf.int64)), until

    def at(self, inputs: Any, step: tf.Tensor, index: tf.Tensor | int = 0) -> Batch:
        """Compiled: return the step's batch, or one of its batches. Its `data` is (x, y)."""
        examples, indices, real, seed = inputs
        nth = step * self._per_step + index
        rows, is_real = tf.gather(indices, nth % self._block), tf.gather(real, nth % self._block)
        batch: Batch = tf.nest.map_structure(
            lambda tensor, dtype: tf.cast(tf.gather(tensor, rows), dtype), examples, self._dtypes
        )
        if isinstance(self._blocks, StreamedBlocks):
            batch = batch._replace(data=(self._blocks.parsed(batch.data[0]), batch.data[1]))
        if how := self._split.augmentation:
            x, y = batch.data
            batch = batch._replace(data=(augmented(x, how, fold(key_for(seed, nth), "data")), y))
        if self._weighted:
            batch = batch._replace(divisor=tf.where(is_real, self._mean_weight, 0.0))
        return batch._replace(weight=tf.where(is_real, batch.weight, 0.0))

    def _placed(self, examples: Batch) -> Batch:
        self._dtypes = tf.nest.map_structure(lambda tensor: tensor.dtype, examples)
        return tf.nest.map_structure(gatherable, examples)


def over_split(
    function: Callable[[Any], Any], split: Split, batch_size: int, values: int = 2**20
) -> Any:
    """Return `function` of the split's inputs, given four batches or `values` numbers at a time."""
    arrays = labelled(split.x, "x").values()
    size = min(max(4 * batch_size, values // sum(map(width, arrays))), len(split))
    parts = [rows[i : i + size] for rows in split.by_shape() for i in range(0, len(rows), size)]
    # The last part is filled up, so that one graph serves them all.
    varies = any(None in x.shape for x in arrays)
    given = parts if varies else [np.resize(rows, size) for rows in parts]
    results = [function(each(operator.itemgetter(rows), split.x)) for rows in given]
    back = np.argsort(np.concatenate(parts))
    return tf.nest.map_structure(lambda *some: np.concatenate(some)[back], *results)


def _read(split: Split, order: Order, steps: int, seed: int, block: int) -> Any:
    indices, real = order.batches(seed, block * steps, steps)
    # A small split comes round several times in a block, and each example is still read once.
    rows, places = np.unique(indices, return_inverse=True)
    filled = np.resize(np.arange(len(rows)), min(indices.size, len(split)))
    data = tuple(each(lambda array: array[rows][filled], part) for part in (split.x, split.y))
    examples = Batch(data, split.weight[rows[filled]], split.row[rows[filled]])
    return examples, places.reshape(indices.shape).astype(np.int32), real
