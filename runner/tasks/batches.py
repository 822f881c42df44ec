"""Feeds a data set that fits on the device, by gathering rows inside the compiled step."""

from typing import Any

import tensorflow as tf

from runner.data.dataset import Split
from runner.data.order import Order
from runner.gradients.differentiate import Batch

_INDICES_PER_BLOCK = 2**17


class Batches:
    """The host only supplies indices, for a block of steps at a time."""

    def __init__(self, split: Split, batch_size: int) -> None:
        self._split = split
        self._order = Order(len(split), batch_size)
        self._block = min(max(_INDICES_PER_BLOCK // batch_size, 1), 4096)
        self._examples: Batch | None = None
        self.steps_per_epoch = self._order.steps_per_epoch

    def collect(self, step: int, seed: int) -> tuple[Any, int]:
        if self._examples is None:
            whole = Batch((self._split.x, self._split.y), self._split.weight, self._split.row)
            self._examples = tf.nest.map_structure(tf.constant, whole)
        start = step - step % self._block
        indices, real = self._order.batches(seed, start, self._block)
        return (self._examples, tf.constant(indices), tf.constant(real)), start + self._block

    def at(self, inputs: Any, step: tf.Tensor) -> Batch:
        """Compiled: the step's batch, whose `data` is (x, y)."""
        examples, indices, real = inputs
        rows, is_real = tf.gather(indices, step % self._block), tf.gather(real, step % self._block)
        batch: Batch = tf.nest.map_structure(lambda tensor: tf.gather(tensor, rows), examples)
        return batch._replace(weight=tf.where(is_real, batch.weight, 0.0))
