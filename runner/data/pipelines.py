"""Reads a user's `tf.data` datasets into arrays.

An iterator can't be put back at a given step, but rows that have been read can be found again by
position. So their examples are split, shuffled, fingerprinted and resumed exactly as arrays are.
"""

import contextlib
import itertools
import logging
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from runner.data.dataset import labelled
from runner.data.own import check_structure
from runner.data.spool import Spool
from runner.errors import ConfigError

log = logging.getLogger(__name__)

_BATCH_BYTES, _BATCH_EXAMPLES = 2**23, 1024
_SAME_SHAPE = "Give every example one shape, by resizing or padding it in the dataset."
_RESHUFFLED = (
    "as when take and skip follow a shuffle, which puts training examples into it. "
    "Use shuffle(…, reshuffle_each_iteration=False), or return train alone."
)


def read_all(datasets: Mapping[str, tf.data.Dataset], apart: bool) -> dict[str, tuple[Any, ...]]:
    """Return each dataset's (x,), (x, y) or (x, y, weight), as arrays.

    With `apart`, a held-out dataset that may share examples with train is refused, not warned of.
    """
    batches, splits, hashes, varying = {}, {}, {}, []
    for name, dataset in datasets.items():
        with _explained(name):
            batches[name] = _batched(dataset, name)
            splits[name], hashes[name] = _read(batches[name], name)
            # Within one iterator, because a new one would start its random numbers over.
            *_, again = batches[name].take(1).repeat(2).as_numpy_iterator()
            if not np.isin(_hashes(again[0]), hashes[name]).all():
                varying.append(name)
    for name in (name for name in datasets if name != "train"):
        if not _holds_the_same(batches[name], splits[name], hashes[name]):
            changes = f"The {name} dataset holds other examples each time, {_RESHUFFLED}"
            if apart:
                raise ConfigError(f"{changes} If train has none, set data.group_duplicates=false.")
            log.warning(changes)
        # A cache hides that from a second reading.
        if "train" in varying and (shared := np.isin(hashes[name], hashes["train"]).mean()) > 0.1:
            raise ConfigError(
                f"{shared:.0%} of the {name} examples are in train too, {_RESHUFFLED}"
            )
    if "train" in varying:
        log.warning(
            "The train dataset gives other examples each time, and is read only once. To augment "
            "anew at every step, use layers such as keras.layers.RandomFlip in the model."
        )
    return splits


@contextlib.contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except (tf.errors.NotFoundError, tf.errors.DataLossError) as error:
        reason = error.message.rpartition("}} ")[2].splitlines()[0].partition(" [Op:")[0]
        raise ConfigError(f"Can't read the {name} dataset: {reason}. Check its files.") from None
    except tf.errors.InvalidArgumentError as error:
        if "Cannot batch" in error.message or "Cannot add tensor" in error.message:
            raise ConfigError(f"The {name} dataset's shapes vary. {_SAME_SHAPE}") from None
        raise


def _holds_the_same(batches: tf.data.Dataset, first: tuple[Any, ...], hashes: np.ndarray) -> bool:
    """Whether a second reading gives the same inputs in any order, or the same targets in order.

    The second is so of fixed examples whose inputs are augmented.
    """
    inputs, targets = [], []
    for x, *rest in batches.as_numpy_iterator():
        inputs += _hashes(x)
        targets += _hashes(rest[:1])
    in_order = len(set(targets)) > 1 and targets == _hashes(first[1])
    return in_order or np.array_equal(np.sort(inputs), np.sort(hashes))


def _batched(dataset: tf.data.Dataset, name: str) -> tf.data.Dataset:
    specs = dataset.element_spec
    if alone := not isinstance(specs, tuple):
        specs = (specs,)
    if len(specs) > 3:
        raise ConfigError(
            f"The {name} dataset must give (x, y), (x, y, weight) or x. Add a .map(…)."
        )
    for part, spec in zip("xyw", specs, strict=False):
        check_structure(spec, f"{part}_{name}")
        for label, leaf in labelled(spec, f"{part}_{name}").items():
            if not isinstance(leaf, tf.TensorSpec):
                raise ConfigError(f"{label} is ragged or sparse. {_SAME_SHAPE}")
            if leaf.dtype == tf.string and part != "y":
                raise ConfigError(f"{label} holds text. Decode it to numbers in the dataset.")
    if dataset.cardinality() == tf.data.INFINITE_CARDINALITY:
        raise ConfigError(
            f"The {name} dataset never ends. Remove its .repeat(), as runner repeats and shuffles "
            "for itself, or add .take(N)."
        )
    first = next(dataset.as_numpy_iterator(), None)
    if first is None:
        raise ConfigError(f"The {name} dataset is empty. Give it examples, or leave it out.")
    leaves = [np.asarray(leaf) for leaf in tf.nest.flatten(first)]
    if not _is_batched(dataset, leaves):
        size = _BATCH_BYTES // max(sum(leaf.nbytes for leaf in leaves), 1)
        dataset = dataset.batch(min(max(size, 1), _BATCH_EXAMPLES))
    return tf.data.Dataset.zip((dataset,)) if alone else dataset


def _is_batched(dataset: tf.data.Dataset, first: list[np.ndarray]) -> bool:
    """Whether the first axis counts examples."""
    if len({leaf.shape[:1] for leaf in first}) > 1 or not first[0].ndim:
        return False
    # One example may have as many targets as inputs, so ask how the dataset was made.
    for step in _steps(dataset):
        if "batch" in step:
            return "unbatch" not in step
    shapes = [spec.shape for spec in tf.nest.flatten(dataset.element_spec)]
    return all(shape.rank and shape[0] is None for shape in shapes)


def _steps(dataset: tf.data.Dataset) -> Iterator[str]:
    """The names of its transformations, last first. TensorFlow has no public way to list them."""
    yield type(dataset).__name__.lower()
    for earlier in dataset._inputs()[:1]:
        yield from _steps(earlier)


def _read(batches: tf.data.Dataset, name: str) -> tuple[tuple[Any, ...], np.ndarray]:
    """The parts of a split, and a hash of each example's inputs."""
    iterator = batches.as_numpy_iterator()
    first = next(iterator)
    shapes = [leaf.shape[1:] for leaf in tf.nest.flatten(first)]
    spools = tf.nest.map_structure(Spool, first[0])
    rest, hashes = [], []
    for batch in itertools.chain([first], iterator):
        if [leaf.shape[1:] for leaf in tf.nest.flatten(batch)] != shapes:
            raise ConfigError(f"The {name} dataset's shapes vary. {_SAME_SHAPE}")
        tf.nest.map_structure(Spool.add, spools, batch[0])
        rest.append(tf.nest.map_structure(np.array, batch[1:]))
        hashes.append(np.array(_hashes(batch[0]), np.int64))
    others = tf.nest.map_structure(lambda *some: np.concatenate(some), *rest)
    return (tf.nest.map_structure(Spool.finished, spools), *others), np.concatenate(hashes)


def _hashes(arrays: Any) -> list[int]:
    """One for each example. TensorFlow gives text as arrays of bytes objects."""
    leaves = (leaf.reshape(len(leaf), -1) for leaf in tf.nest.flatten(arrays))
    columns = [[tuple(row) if row.dtype == object else row.tobytes() for row in a] for a in leaves]
    return [hash(example) for example in zip(*columns, strict=True)]
