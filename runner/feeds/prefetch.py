"""Reads blocks of examples from disk in a thread, while the block before them trains."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import tensorflow as tf

from runner.errors import ConfigError, RunnerError


class Prefetcher:
    """Prefetches the blocks that `read(seed, index)` returns: nests of arrays of fixed shapes.

    A block depends on nothing else, so it holds no state that a checkpoint would need.
    """

    def __init__(self, read: Callable[[int, int], Any]) -> None:
        self._read = lambda *at: tf.nest.map_structure(tf.constant, read(*at))
        self._reader = ThreadPoolExecutor(1)
        self._blocks: dict[tuple[int, int], Future[Any]] = {}

    def block(self, seed: int, index: int) -> Any:
        """Return a block as tensors, and start reading the one after it."""
        self._blocks = {
            at: self._blocks.get(at) or self._reader.submit(self._read, *at)
            for at in ((seed, index), (seed, index + 1))
        }
        try:
            return self._blocks[seed, index].result()
        except ConfigError as error:
            raise RunnerError(f"The data changed while the run was using it. {error}") from None
