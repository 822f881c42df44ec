"""Cuts a stream into batches, and those into blocks for the compiled loop."""

import itertools
from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import tensorflow as tf

from runner.data.dataset import Split, labelled
from runner.data.sample import joined
from runner.errors import RunnerError
from runner.gradients.batch import Batch

if TYPE_CHECKING:
    from runner.data.streams import Stream


class StreamedBlocks:
    """Blocks of `steps` batches. To reach a block, it reads all that come before.

    A batch has examples of one shape. Where those vary, a block holds each batch of an input as
    one serialised tensor, so that one graph serves every shape.
    """

    def __init__(self, stream: "Stream", batch_size: int, steps: int) -> None:
        self._stream, self._size, self._steps = stream, batch_size, steps
        self._like = stream.data.splits["train"].x
        self._batches: Generator[Any, None, None] | None = None
        self._index, self._block = -1, None
        stream.fed = True

    def block(self, seed: int, index: int) -> Any:
        """Return a block's examples, each batch's indices into them, and which aren't padding."""
        if not self._stream.started:
            return self._stacked(self._cut(seed))
        if index < self._index:
            raise RunnerError("A stream can't go back to an earlier step.")
        if index > self._index:
            if not self._batches:
                self._batches = self._cut(seed)
                self._stream.readings.append(self._batches)
            skipped = (index - self._index - 1) * self._steps
            self._block = self._stacked(itertools.islice(self._batches, skipped, None))
            self._index = index
        return self._block

    def parsed(self, x: Any) -> Any:
        """Compiled: return a batch's inputs as numbers."""

        def numbers(tensor: tf.Tensor, like: Any) -> tf.Tensor:
            if None not in like.shape:
                return tensor
            shape = self._size, *like.shape[1:]
            return tf.ensure_shape(tf.io.parse_tensor(tensor[0], like.dtype), shape)

        return tf.nest.map_structure(numbers, x, self._like)

    def _cut(self, seed: int) -> Generator[tuple[Split, np.ndarray], None, None]:
        """Each batch, as positions in a split. What doesn't fill one waits for the next window."""
        stream, size, random = self._stream, self._size, np.random.RandomState(seed)
        waiting: list[Split] = []
        for window, ends_pass in stream.windows(seed):
            empties = ends_pass or sum(map(len, waiting)) > stream.first.examples + size
            by_shape: dict[object, list[Split]] = {}
            for piece in (*waiting, *window):
                shapes = tuple(x.shape[1:] for x in labelled(piece.x, "x").values())
                by_shape.setdefault(shapes, []).append(piece)
            batches, waiting = [], []
            for raw in map(joined, by_shape.values()):
                order = random.permutation(len(raw)) if stream.shuffled else np.arange(len(raw))
                end, split = len(raw) if empties else len(raw) // size * size, stream.encoded(raw)
                batches += [(split, order[start : start + size]) for start in range(0, end, size)]
                waiting += [raw.take(order[end:])] if end < len(raw) else []
            yield from sorted(batches, key=lambda batch: batch[0].row[batch[1][0]])

    def _stacked(self, batches: Iterator[tuple[Split, np.ndarray]]) -> Any:
        def stacked(like: Any, *arrays: np.ndarray) -> np.ndarray:
            if None not in like.shape:
                return np.concatenate(arrays)
            texts = np.full(len(arrays) * self._size, b"", object)
            texts[:: self._size] = [tf.io.serialize_tensor(array).numpy() for array in arrays]
            return texts

        taken = list(itertools.islice(batches, self._steps))
        full = [split.take(np.resize(rows, self._size)) for split, rows in taken]
        parts = [Batch((one.x, one.y), one.weight, one.row) for one in full]
        like = parts[0]._replace(data=(self._like, full[0].y))
        real = np.arange(self._size) < np.array([[len(rows)] for _, rows in taken])
        indices = np.arange(real.size, dtype=np.int32).reshape(real.shape)
        block = tf.nest.map_structure(stacked, like, *parts), indices, real
        return tf.nest.map_structure(tf.constant, block)
