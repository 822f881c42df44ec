"""Reads blocks of examples from disk through `tf.data`, while the block before them trains."""

import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from runner.errors import ConfigError, RunnerError


class Stream:
    """Prefetches the blocks that `read(seed, index)` returns: nests of arrays of fixed shapes.

    A block depends on nothing else, so the stream holds no state that a checkpoint would need.
    """

    def __init__(self, read: Callable[[int, int], Any]) -> None:
        self._read = read
        self._latest: tuple[int, int] | None = None
        self._block: Any = None
        self._ahead: list[Iterator[Any]] = []
        # The reader calls into Python, so it must stop before the interpreter does.
        weakref.finalize(self, self._ahead.clear)

    def block(self, seed: int, index: int) -> Any:
        """Return a block as tensors, and start reading the one after it."""
        if self._latest == (seed, index):
            return self._block
        if self._latest != (seed, index - 1):
            self._ahead.clear()
        try:
            self._block = self._next(seed, index)
        except ConfigError as error:
            raise RunnerError(f"The data changed while the run was using it. {error}") from None
        self._latest = seed, index
        return self._block

    def _next(self, seed: int, index: int) -> Any:
        if self._ahead:
            whole, *arrays = next(self._ahead[0])
            if whole:
                return tf.nest.pack_sequence_as(self._block, arrays)
            self._ahead.clear()
        # Read here, an error keeps its own type and traceback, which tf.data would not pass on.
        block = tf.nest.map_structure(tf.constant, self._read(seed, index))
        self._ahead.append(_from(self._read, seed, index + 1, tf.nest.flatten(block)))
        return block


def _from(
    read: Callable[[int, int], Any], seed: int, first: int, like: list[tf.Tensor]
) -> Iterator[Any]:
    """Each block from `first` on, flattened, after a flag that says whether it could be read."""
    types = [tensor.dtype for tensor in like]

    def arrays(index: np.ndarray) -> list[Any]:
        try:
            return [True, *tf.nest.flatten(read(seed, int(index)))]
        except Exception:
            return [False, *(np.zeros(0, dtype.as_numpy_dtype) for dtype in types)]

    @tf.autograph.experimental.do_not_convert
    def tensors(index: tf.Tensor) -> tuple[tf.Tensor, ...]:
        return tuple(tf.numpy_function(arrays, [index], [tf.bool, *types]))

    options = tf.data.Options()
    options.autotune.enabled = False  # It would trade memory for a deeper buffer.
    options.threading.private_threadpool_size = 1  # Reading must not hold a thread of the step's.
    with tf.device("CPU"):
        blocks = tf.data.Dataset.range(first, 2**62).map(tensors).prefetch(1)
        return iter(blocks.with_options(options))
