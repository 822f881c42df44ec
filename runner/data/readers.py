"""Reads a user's `tf.data` dataset, `PyDataset` or generator as pieces: a few examples each."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras.src.trainers.data_adapters.py_dataset_adapter import PyDatasetAdapter
from tensorflow.python.framework import config as tf_config
from tensorflow.python.ops.gen_dataset_ops import iterator_get_next

from runner.data.dataset import Split, each
from runner.data.own import as_arrays, parts_of
from runner.errors import ConfigError

_PIECE_BYTES, _PIECE_EXAMPLES = 2**23, 256
AS_BATCH = "If that is one example, make it a batch of one, as (x[None], y[None])."

Reopen = Callable[[], "Reader"]


class Reader:
    """Reads a generator. `again` calls the data function anew, and returns a reader of that.

    Attributes:
        elements: How many batches, or else examples, a pass has, if known. It may be infinite.
        batched: Whether the user made the batches.
        restarts: Whether a new pass needs no new call of the data function.
        repeats: Whether a pass is known to go over its examples several times.
        guessed_from: An element's shapes, if only they said that it is a batch.
    """

    elements: float | None = None
    batched, restarts, repeats = True, False, False
    guessed_from: Sequence[tuple[int, ...]] = ()

    def __init__(self, data: Any, name: str, again: Reopen) -> None:
        self._data, self._name, self.reopened = data, name, again

    def first_pass(self) -> Iterator[Split]:
        """Yield the pieces of a pass. Their `row` counts its examples."""
        return self._pieces(enumerate(self._data))

    def later_pass(self) -> Iterator[Split]:
        """Yield a pass whose order and random draws are new, as a later epoch's are."""
        return (self if self.restarts else self.reopened()).first_pass()

    def passes(self, ahead: int) -> Iterator[Split]:
        """Yield pass after pass, until one is empty. `ahead` pieces may be read in advance."""
        while first := next(pieces := self.later_pass(), None):
            yield first
            yield from pieces

    def _pieces(self, numbered: Iterable[tuple[int, Any]]) -> Iterator[Split]:
        rows = 0
        for index, element in numbered:
            piece, rows = self._piece(element), rows if index else 0
            if len(piece):
                yield replace(piece, row=piece.row + rows)
            rows += len(piece)

    def _piece(self, element: Any) -> Split:
        parts = parts_of(element if isinstance(element, tuple | list) else (element,), self._name)
        arrays = {label: as_arrays(part, label) for label, part in parts.items()}
        arrays = tf.nest.map_structure(np.array, arrays)  # A generator may fill the same again.
        if any(array.ndim == 0 for array in tf.nest.flatten(arrays)):
            arrays, self.batched = tf.nest.map_structure(lambda a: a[None], arrays), False
        elif not (self.restarts or self.guessed_from):  # Only a generator doesn't say.
            self.guessed_from = [array.shape for array in tf.nest.flatten(arrays)]
        if len({len(array) for array in tf.nest.flatten(arrays)}) > 1:
            shapes = tf.nest.map_structure(np.shape, arrays)
            raise ConfigError(
                f"A batch has the shapes {shapes}. Give each a row for each example. {AS_BATCH}"
            )
        x, y, weight = (arrays.get(f"{part}_{self._name}") for part in "xyw")
        x = each(lambda array: array[:, None] if array.ndim == 1 else array, x)
        return Split.of(x, {} if y is None else y, weight)


class PyDatasetReader(Reader):
    """Reads a `keras.utils.PyDataset` as Keras does: with its workers and its epoch hooks."""

    restarts = True

    def __init__(self, data: Any, name: str, again: Reopen) -> None:
        super().__init__(data, name, again)
        self.elements = math.inf if data.num_batches is None else data.num_batches

    def first_pass(self) -> Iterator[Split]:
        adapter = PyDatasetAdapter(self._data)
        adapter.on_epoch_begin()
        try:
            yield from self._pieces(enumerate(adapter.get_numpy_iterator()))
        finally:
            adapter.on_epoch_end()


class DatasetReader(Reader):
    """Reads a `tf.data.Dataset` of examples or of batches.

    A new iterator repeats the last one's `tf.random` draws, so all passes share one.
    """

    restarts = True

    def __init__(self, data: tf.data.Dataset, name: str, again: Reopen, as_in_keras: bool) -> None:
        specs = tf.nest.flatten(data.element_spec)
        if not all(isinstance(spec, tf.TensorSpec) for spec in specs):
            raise ConfigError(f"The {name} dataset is ragged or sparse. Pad it in the dataset.")
        with _files_explained(name):
            first = next(_without_prefetch(data), ())
        leaves = [np.asarray(leaf) for leaf in tf.nest.flatten(first)]
        self.batched, count = _is_batched(data, leaves, as_in_keras), int(data.cardinality())
        if count != tf.data.UNKNOWN_CARDINALITY:
            self.elements = math.inf if count == tf.data.INFINITE_CARDINALITY else count
        steps = lineages(data)
        # A repeated `from_tensors` is a constant for a zip, as in timeseries_dataset_from_array.
        self.repeats = any("repeat" in some and some[-2:] != ["repeat", "tensor"] for some in steps)
        if self.batched and as_in_keras and not any("batch" in step for step in steps[0]):
            self.guessed_from = [leaf.shape for leaf in leaves]
        if not self.batched:
            size = _PIECE_BYTES // max(sum(leaf.nbytes for leaf in leaves), 1)
            fixed = all(spec.shape.is_fully_defined() for spec in specs)
            data = data.batch(min(max(size, 1), _PIECE_EXAMPLES) if fixed else 1)
        super().__init__(data, name, again)

    def first_pass(self) -> Iterator[Split]:
        return self._read(_without_prefetch(self._data.enumerate()))

    def later_pass(self) -> Iterator[Split]:
        length = tf.Variable(1, dtype=tf.int64)  # The pass before it ends after one element.
        twice = self._data.enumerate().take_while(lambda index, _: index < length).repeat(2)
        numbered = _without_prefetch(twice)
        first = list(itertools.islice(numbered, 2))[1:]
        length.assign(tf.int64.max)
        return self._read(itertools.chain(first, numbered))

    def passes(self, ahead: int) -> Iterator[Split]:
        return self._read(elements(iter(self._data.enumerate().repeat().prefetch(ahead))))

    def _read(self, numbered: Iterator[Any]) -> Iterator[Split]:
        with _files_explained(self._name):
            yield from self._pieces(numbered)


def reader_of(data: Any, name: str, again: Reopen, as_in_keras: bool) -> Reader:
    """Return the reader that suits a split's data. `as_in_keras` is `train.keras_semantics`."""
    if isinstance(data, tf.data.Dataset):
        return DatasetReader(data, name, again, as_in_keras)
    if isinstance(data, keras.utils.PyDataset):
        return PyDatasetReader(data, name, again)
    return Reader(data, name, again)


def _is_batched(dataset: tf.data.Dataset, first: list[np.ndarray], as_in_keras: bool) -> bool:
    """Whether the first axis counts examples."""
    if not first or not first[0].ndim or len({leaf.shape[:1] for leaf in first}) > 1:
        return False
    # One example may have as many targets as inputs, so shapes alone can't tell.
    steps = lineages(dataset)[0]
    if last := next((step for step in steps if "batch" in step), None):
        return last != "unbatch"
    specs = tf.nest.flatten(dataset.element_spec)
    if all(spec.shape.rank and spec.shape[0] is None for spec in specs):
        return True
    # What code makes, as in from_generator, is a batch unless it has a target for each pixel.
    is_made = as_in_keras and steps[-1] in ("tensor", "range", "random")
    return is_made and first[0].ndim > 1 and len({leaf.shape[:2] for leaf in first}) > 1


def lineages(data: Any) -> list[list[str]]:
    """Return a dataset's steps back to each source, last first. TensorFlow has no public list."""
    if not isinstance(data, tf.data.Dataset):
        return []
    name = type(data).__name__.lower().strip("_").removesuffix("dataset")
    name = "reshuffle" if getattr(data, "_reshuffle_each_iteration", False) else name
    earlier = [steps for parent in data._inputs() for steps in lineages(parent)]
    return [[name, *steps] for steps in earlier or [[]]]


def sources(data: tf.data.Dataset) -> list[tf.data.Dataset]:
    """Return the dataset in which each of the `lineages` ends."""
    return [source for parent in data._inputs() for source in sources(parent)] or [data]


def elements(iterator: Any) -> Iterator[Any]:
    """Yield what `next` gives for a dataset's iterator, but dense tensors in half of the time."""
    spec = iterator.element_spec
    if not all(type(part) is tf.TensorSpec for part in tf.nest.flatten(spec)):
        yield from iterator
        return
    form = iterator._iterator_resource, iterator._flat_output_types, iterator._flat_output_shapes
    with contextlib.suppress(tf.errors.OutOfRangeError):
        while True:
            yield tf.nest.pack_sequence_as(spec, iterator_get_next(*form))


def _without_prefetch(dataset: tf.data.Dataset) -> Iterator[Any]:
    """An iterator that draws no random number in advance, so that later readings still repeat."""
    was_on = tf_config.is_op_determinism_enabled()
    tf_config.enable_op_determinism()  # Making an iterator rewrites its pipeline to that end.
    try:
        return elements(iter(dataset))
    finally:
        if not was_on:
            tf_config.disable_op_determinism()


@contextlib.contextmanager
def _files_explained(name: str) -> Iterator[None]:
    try:
        yield
    except (tf.errors.NotFoundError, tf.errors.DataLossError) as error:
        reason = error.message.rpartition("}} ")[2].splitlines()[0].partition(" [Op:")[0]
        raise ConfigError(f"Can't read the {name} dataset: {reason}. Check its files.") from None
