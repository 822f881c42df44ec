"""Feeds a split to the compiled step, which gathers each batch's rows for itself."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from runner.data.dataset import Split, each, labelled
from runner.data.order import Order
from runner.feeds.augment import augmented
from runner.feeds.feed import Feed
from runner.feeds.stream import Stream
from runner.gradients.batch import Batch
from runner.gradients.random import fold, key_for

_INDICES_PER_BLOCK = 2**17
# Each epoch takes a shuffle, which for a tiny split costs more than the step does.
_EPOCHS_PER_BLOCK = 128
# A streamed block is small, so that a run starts, and stops on Ctrl-C, at once.
_STREAMED_EXAMPLES, _STREAMED_BYTES = 512, 2**23


class Batches(Feed):
    """A split in shuffled batches. The host supplies indices for a block of steps at a time.

    They point into the whole split where that is in memory, and so on the device. Where it is on
    disk, they point into the block's own examples. Each step sees the same batch either way.
    A step takes `per_step` batches, one after another in `order`.
    """

    def __init__(
        self, split: Split, batch_size: int, per_step: int = 1, order: Order | None = None
    ) -> None:
        self._split, self._per_step = split, per_step
        self._order = order or Order(len(split), batch_size)
        self._mean_weight = np.float32(split.weight.mean(dtype=np.float64))
        self._weighted = split.weight.min() < split.weight.max()
        self._examples: Batch | None = None
        self._stream: Stream | None = None
        self.steps_per_epoch: int = math.ceil(self._order.steps_per_epoch / per_step)
        examples = _INDICES_PER_BLOCK
        if split.streamed:
            arrays = labelled(split.x, "x").values()
            size = sum(math.prod(x.shape[1:]) * x.dtype.itemsize for x in arrays)
            examples = min(_STREAMED_EXAMPLES, _STREAMED_BYTES // size)
        most = min(_EPOCHS_PER_BLOCK * self.steps_per_epoch, 4096)
        self._block = per_step * min(max(examples // (batch_size * per_step), 1), most)
        if split.streamed:
            self._stream = Stream(functools.partial(_read, split, self._order, self._block))

    def collect(self, step: int, seed: int) -> tuple[Any, int]:
        start = step * self._per_step // self._block * self._block
        if self._stream:
            examples, indices, real = self._stream.block(seed, start // self._block)
        else:
            if self._examples is None:
                whole = Batch((self._split.x, self._split.y), self._split.weight, self._split.row)
                self._examples = tf.nest.map_structure(tf.constant, whole)
            examples = self._examples
            indices, real = map(tf.constant, self._order.batches(seed, start, self._block))
        until = (start + self._block) // self._per_step
        return (examples, indices, real, tf.constant(seed, tf.int64)), until

    def at(self, inputs: Any, step: tf.Tensor, index: tf.Tensor | int = 0) -> Batch:
        """Compiled: return the step's batch, or one of its batches. Its `data` is (x, y)."""
        examples, indices, real, seed = inputs
        nth = step * self._per_step + index
        rows, is_real = tf.gather(indices, nth % self._block), tf.gather(real, nth % self._block)
        batch: Batch = tf.nest.map_structure(lambda tensor: tf.gather(tensor, rows), examples)
        if how := self._split.augmentation:
            x, y = batch.data
            batch = batch._replace(data=(augmented(x, how, fold(key_for(seed, nth), "data")), y))
        if self._weighted:
            batch = batch._replace(divisor=tf.where(is_real, self._mean_weight, 0.0))
        return batch._replace(weight=tf.where(is_real, batch.weight, 0.0))


def over_split(
    function: Callable[[Any], Any], split: Split, batch_size: int, values: int = 2**20
) -> Any:
    """Return `function` of the split's inputs, given four batches or `values` numbers at a time."""
    width = sum(math.prod(x.shape[1:]) for x in labelled(split.x, "x").values())
    size = min(max(4 * batch_size, values // width), len(split))
    # The last part is filled up, so that one graph serves them all.
    parts = np.resize(np.arange(len(split)), (-(-len(split) // size), size))
    results = [function(each(operator.itemgetter(rows), split.x)) for rows in parts]
    return tf.nest.map_structure(lambda *some: np.concatenate(some)[: len(split)], *results)


def _read(split: Split, order: Order, steps: int, seed: int, block: int) -> Any:
    indices, real = order.batches(seed, block * steps, steps)
    # A small split comes round several times in a block, and each example is still read once.
    rows, places = np.unique(indices, return_inverse=True)
    filled = np.resize(np.arange(len(rows)), min(indices.size, len(split)))
    data = tuple(each(lambda array: array[rows][filled], part) for part in (split.x, split.y))
    examples = Batch(data, split.weight[rows[filled]], split.row[rows[filled]])
    return examples, places.reshape(indices.shape).astype(np.int32), real
