"""What `Model.fit` accepts as data, behind one interface."""

import copy
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from dataclasses import dataclass
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras.src.trainers import data_adapters
from keras.src.trainers.data_adapters import array_slicing, data_adapter_utils
from keras.src.trainers.data_adapters.data_adapter import DataAdapter

from runner.feeds.batches import DEVICE_BYTES
from runner.feeds.passes import Passes
from runner.gradients.device import gatherable

# The most of a stream that is held for trials.
_SAMPLE_BATCHES, _SAMPLE_BYTES = 1_000, 2**28

BatchMaker = Callable[[list[Any], list[tf.Tensor]], Any]


@dataclass
class _Length(DataAdapter):
    """The adapter of data that has no hooks, and of which only this is known."""

    num_batches: int | None = None


class Source(DataAdapter):
    """Batches from `iterable`, which is called for each pass. Keras's `EpochIterator` reads it.

    `adapter` has their number, and the hooks of an epoch.

    Attributes:
        capacity: The most batches that are read before one of them is trained on.
        arrays: If the data lies on the device, its arrays. A batch is then its row numbers.
        examples, batch_size: Known for arrays alone.
        declared: Returns the shapes that Keras's dataset declares for a batch.
    """

    examples: int | None = None
    batch_size: int | None = None

    def __init__(self, iterable: Callable[[], Iterable[Any]], capacity: int, adapter: Any) -> None:
        self.get_numpy_iterator, self.capacity, self._adapter = iterable, capacity, adapter
        self.arrays: list[tf.Tensor] = []
        self.declared = lambda: adapter.get_tf_dataset().element_spec
        self._ended = False
        self._sample: list[Any] = []

    @property
    def num_batches(self) -> int | None:
        """The batches in a pass, if that is known."""
        return self._adapter.num_batches

    def on_epoch_begin(self) -> None:
        """Pass the hook on to a `PyDataset`."""
        if not self._sample:
            self._adapter.on_epoch_begin()

    def on_epoch_end(self) -> None:
        """Hold the hook back, as the last batches that were read have yet to be trained on."""
        self._ended = not self._sample

    def end_epoch(self) -> None:
        """Call the hook that was held back, if there is one."""
        if self._ended:
            self._ended = False
            self._adapter.on_epoch_end()

    def for_trials(self, first: int) -> "Source":
        """Return endless batches, as from number `first` on, and leave this source as it was.

        A stream's are its first ones, again and again. It must not have been read yet.
        """
        source = copy.copy(self)
        batches = self._from(first)
        source.get_numpy_iterator, source._adapter = lambda: batches, _Length()
        return source

    def _from(self, first: int) -> Iterator[Any]:
        if not self._sample:
            self._adapter.on_epoch_end()  # The hooks with which Keras begins, and not again then.
            self._adapter.on_epoch_begin()
            iterable, size = self.get_numpy_iterator, 0
            for batch in (rest := iter(iterable())):
                leaves = self.leaves(batch)
                self._sample.append(tf.nest.pack_sequence_as(batch, leaves))
                size += sum(getattr(leaf, "nbytes", 0) for leaf in leaves)
                if len(self._sample) == _SAMPLE_BATCHES or size > _SAMPLE_BYTES:
                    break

            def first_pass() -> Iterator[Any]:
                sample, self._sample, self.get_numpy_iterator = self._sample, [], iterable
                return itertools.chain(sample, rest)

            self.get_numpy_iterator = first_pass
        return itertools.cycle(self._sample)

    def leaves(self, batch: Any) -> list[Any]:
        """Return a batch's parts: the dense ones as NumPy arrays that nothing else will change."""
        return [_plain(leaf) for leaf in tf.nest.flatten(batch)]

    def batch_maker(self, layout: Any) -> BatchMaker:
        """Return the function from tensors for a batch's leaves, and `arrays`, to a step's data."""
        return lambda leaves, _: tf.nest.pack_sequence_as(layout, leaves)


class _Objects(Source):
    """Anything at all, for a hand-written step that runs eagerly."""

    def leaves(self, batch: Any) -> list[Any]:
        return [Opaque(batch)]

    def batch_maker(self, layout: Any) -> BatchMaker:
        return lambda leaves, _: leaves[0].value


@dataclass(frozen=True)
class Opaque:
    """A batch that reaches the step just as it was made."""

    value: Any


class _Arrays(Source):
    """Arrays, which are shuffled anew for each pass by `seed`. A batch's first leaf is its rows."""

    examples: int
    batch_size: int

    def __init__(self, adapter: Any, seed: Sequence[int]) -> None:
        super().__init__(self._next_pass, 1024, adapter)
        sliceable = array_slicing.convert_to_sliceable(adapter._inputs, "tensorflow")
        self._layout = keras.tree.lists_to_tuples(sliceable)
        self.examples, self.batch_size = adapter._num_samples, adapter.batch_size
        self._shuffle, self._seed, self._passes = adapter._shuffle, seed, itertools.count()
        leaves = [leaf for leaf in tf.nest.flatten(self._layout) if leaf is not None]
        dense = all(isinstance(leaf, np.ndarray | tf.Tensor) for leaf in leaves)
        if dense and sum(getattr(leaf, "nbytes", 0) for leaf in leaves) < DEVICE_BYTES:
            tensors = [tf.convert_to_tensor(leaf) for leaf in leaves]
            self.arrays, self._dtypes = [*map(gatherable, tensors)], [x.dtype for x in tensors]

    def leaves(self, batch: Any) -> list[Any]:
        return [batch] if self.arrays else super().leaves(batch)

    def batch_maker(self, layout: Any) -> BatchMaker:
        if not self.arrays:
            with_rows = super().batch_maker(layout)
            return lambda leaves, arrays: with_rows(leaves, arrays)[1]
        present = tf.nest.map_structure(lambda part: part is not None, self._layout)

        def gather(leaves: list[Any], arrays: list[tf.Tensor]) -> Any:
            parts = map(tf.cast, (tf.gather(array, leaves[0]) for array in arrays), self._dtypes)
            return tf.nest.map_structure(lambda there: next(parts) if there else None, present)

        return gather

    def _from(self, first: int) -> Iterator[Any]:
        number, skipped = divmod(first, self.num_batches or 1)
        batches = itertools.chain.from_iterable(map(self._pass, itertools.count(number)))
        return itertools.islice(batches, skipped, None)

    def _next_pass(self) -> Iterator[Any]:
        yield from self._pass(next(self._passes))  # One that is never read takes no number.

    def _pass(self, number: int) -> Iterator[Any]:
        count, size, by_batch = self.examples, self.batch_size, self._shuffle == "batch"
        random = np.random.default_rng([*self._seed, number])
        order = random.permutation(count) if self._shuffle and not by_batch else np.arange(count)
        for start in range(0, count, size):
            rows = order[start : start + size]
            rows = random.permutation(rows) if by_batch else rows
            take = partial(_rows, rows)
            yield rows if self.arrays else (rows, keras.tree.traverse(take, self._layout))


def keras_source(x: Any, seed: Sequence[int] | None = None, **arguments: Any) -> Source:
    """Return the source for these arguments of Keras's data adapters, or raise what Keras would.

    Without a `seed` it is validation data, where a pipeline's draws may be the same in each pass.
    """
    adapter = data_adapters.get_data_adapter(x, **arguments)
    if isinstance(adapter, data_adapters.ArrayDataAdapter):
        return _Arrays(adapter, seed or ())
    dataset = adapter.get_tf_dataset()
    # Keras's datasets around these two read ahead by a time that varies, even past an epoch's end.
    if isinstance(adapter, data_adapters.PyDatasetAdapter):
        return Source(adapter._get_iterator, 32, adapter)
    if isinstance(adapter, data_adapters.GeneratorDataAdapter):
        return Source(adapter.generator, 32, adapter)
    passes = dataset if seed is None else Passes(dataset)
    return Source(lambda: passes, 256, adapter)


def iterable_source(batches: Iterable[Any] | None, *, eager: bool) -> Source:
    """Return the source for a hand-written step's loop over `batches`, or over nothing.

    Like that loop, it makes no batch before the step ahead of it is done.
    """
    length = _Length(len(batches) if isinstance(batches, Sized) else None)
    if batches is None:
        return Source(lambda: itertools.repeat(()), 1024, length)
    capacity = 256 if isinstance(batches, Sequence) else 1
    return (_Objects if eager else Source)(lambda: batches, capacity, length)


def _rows(rows: np.ndarray, part: Any) -> Any:
    if isinstance(part, array_slicing.TensorflowSparseWrapper):
        return array_slicing.slice_tensorflow_sparse_wrapper(part, rows)
    if isinstance(part, np.ndarray):
        return part[rows]
    return tf.gather(part, rows) if tf.is_tensor(part) else None


def _plain(leaf: Any) -> Any:
    if isinstance(leaf, tf.Tensor):
        return np.asarray(leaf._numpy(), object if leaf.dtype == tf.string else None)
    if leaf is None or isinstance(leaf, tf.experimental.Optional):
        return None
    if tf.is_tensor(leaf):
        return leaf
    if data_adapter_utils.is_scipy_sparse(leaf):
        return data_adapter_utils.scipy_sparse_to_tf_sparse(leaf)
    if not hasattr(leaf, "__array__"):
        return _plain(tf.convert_to_tensor(leaf))
    array = np.array(leaf)  # A generator may fill the same array again.
    return array.astype(object) if array.dtype.kind in "SU" else array
