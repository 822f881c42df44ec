"""Makes a source of what a user's data function returns: arrays, or streams of them."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from runner.data.dataset import Arrays, Source
from runner.data.lazy import LazyArray
from runner.data.npz import NAMES, from_arrays
from runner.errors import ConfigError, listed, suggest

_SPLITS = ("train", "val", "test")
_HOW = "Return {'train': (x, y), 'val': (x, y)}, or a dataset or generator in place of each pair."


def splits_of(result: Any, function: str) -> dict[str, Any]:
    """Return each array under a name such as `x_train`, and each stream under its split's name.

    `function` is their maker's name, for errors.
    """
    one_split = isinstance(result, tuple) and not any(map(_is_split, result))
    if one_split or is_stream(result) or _is_array(result):
        result = {"train": result}
    if not isinstance(result, Mapping):
        what = "splits without names" if isinstance(result, tuple) else type(result).__name__
        raise ConfigError(f"{function} returned {what}. {_HOW}")
    given = {str(key): value for key, value in result.items() if value is not None}
    for key in sorted(given.keys() - {*_SPLITS, *NAMES}):
        known = NAMES if "_" in key else _SPLITS
        advice = "Did you mean val?" if key.startswith("valid") else suggest(key, known)
        raise ConfigError(f"{function} returned {key!r}, which names no split. {advice}")
    if not given.keys() & {"train", "x_train"}:
        raise ConfigError(f"{function} returned no training data. {_HOW}")
    for name in [name for name in _SPLITS if name in given and not is_stream(given[name])]:
        given |= parts_of(given.pop(name), name)
    return given


def parts_of(parts: Any, split: str) -> dict[str, Any]:
    """Return the `x`, `y` and `w` of a split or a batch, under names such as `x_train`."""
    parts = (parts,) if _is_array(parts) or isinstance(parts, Mapping) else parts
    if not (isinstance(parts, tuple | list) and 1 <= len(parts) <= 3):
        raise ConfigError(
            f"The {split} data isn't (x, y), (x, y, weight) or an array x, or a stream of those."
        )
    return {f"{k}_{split}": part for k, part in zip("xyw", parts, strict=False) if part is not None}


def source_of(arrays: Mapping[str, Any]) -> Source:
    """Return the source for arrays that are named as in an `.npz` file."""
    return from_arrays({label: as_arrays(value, label) for label, value in arrays.items()})


def as_arrays(value: Any, label: str) -> Arrays:
    """Return the value as an array, or as a dictionary of them whose names suit layers and keys."""
    if not isinstance(value, Mapping):
        return _array(value, label)
    odd = [repr(key) for key in value if not re.fullmatch(r"[\w-]+", str(key), re.ASCII)]
    if odd or not value or label.startswith("w"):
        raise ConfigError(
            f"{label} can't be a dictionary with the keys [{listed(odd or value)}]. Name inputs "
            "and targets with letters, digits, _ and -, and give each example one weight."
        )
    return {str(key): _array(entry, f"{label}[{key}]") for key, entry in value.items()}


def _array(value: Any, label: str) -> Any:
    if isinstance(value, LazyArray):
        return value
    if isinstance(value, tuple | Mapping):
        raise ConfigError(
            f"{label} is a tuple, or is nested. Give several inputs or targets as one flat "
            "dictionary, such as {'photo': …, 'age': …}."
        )
    try:
        array = np.asarray(value)
        if array.dtype.kind != "O":
            return array
        # As pandas and TensorFlow hold text, and columns of mixed types.
        for kind in (str, bytes):
            if all(isinstance(item, kind) for item in array.flat):
                return array.astype(kind)
        return array.astype(np.float64)
    except (ValueError, TypeError) as error:
        raise ConfigError(
            f"{label} is not an array of numbers, or of text, with rows of one shape: {error}"
        ) from None


def is_stream(value: Any) -> bool:
    """Return whether it is a generator, a `tf.data` dataset or a `PyDataset`."""
    marks = "as_numpy_iterator", "on_epoch_end"
    return isinstance(value, Iterator) or any(hasattr(value, mark) for mark in marks)


def _is_array(value: Any) -> bool:
    return hasattr(value, "__array__")


def _is_split(value: Any) -> bool:
    return is_stream(value) or isinstance(value, tuple)
