"""Refuses arrays that can't be trained on, and puts the rest in a standard form."""

from dataclasses import replace
from typing import Any

import numpy as np

from runner.data.dataset import Arrays, Split, each, labelled
from runner.data.lazy import LazyArray, pieces
from runner.errors import ConfigError, listed

_EXACT_IN_FLOAT32 = 2**24


def checked(split: Split, name: str, train: Split | None = None) -> Split:
    """The split in standard form. It must share the shapes of `train`, which is checked."""
    if not len(split):
        raise ConfigError(f"x_{name} is empty. Give it examples, or leave it out.")
    arrays = named_arrays(split, name)
    for label, array in arrays.items():
        if array.shape[:1] != (len(split),):
            raise ConfigError(
                f"{next(iter(arrays))} has {len(split):,} examples but {label} has "
                f"{len(array) if array.ndim else 1:,}. They must be equally long."
            )
        if array.dtype.kind not in "SU" or not label.startswith("y"):
            check_numbers(array, label)
    weight = split.weight.astype(np.float32).ravel()
    if len(weight) != len(split) or (weight < 0).any() or not weight.any():
        raise ConfigError(
            f"w_{name} must hold one weight of 0 or more for each example, not all 0."
        )
    split = replace(split, x=each(_input, split.x), y=each(standard_target, split.y), weight=weight)
    if train:
        check_shapes(split.x, each(lambda x: x.shape[1:], train.x), f"x_{name}")
        check_shapes(split.y, each(lambda y: y.shape[1:], train.y), f"y_{name}")
    return split


def named_arrays(split: Split, name: str) -> dict[str, Any]:
    """Every array of a split, under a name such as `x_train`."""
    inputs, targets = labelled(split.x, f"x_{name}"), labelled(split.y, f"y_{name}")
    return inputs | targets | {f"w_{name}": split.weight}


def check_entries(arrays: Arrays, like: Any, label: str) -> None:
    """Refuse a dictionary with other names than `like`, or one in the place of a lone array."""
    ours, theirs = labelled(arrays, label), labelled(like, label)
    if ours.keys() != theirs.keys():
        raise ConfigError(
            f"The data has {listed(ours) or f'no {label}'}, and the model needs "
            f"{listed(theirs) or 'none'}. Give it the same entries as the training data."
        )


def check_shapes(arrays: Arrays, shapes: Any, label: str) -> None:
    """Refuse arrays whose rows don't have these shapes, in which None stands for any size."""
    check_entries(arrays, shapes, label)
    for name, wanted in labelled(shapes, label).items():
        shape = labelled(arrays, label)[name].shape[1:]
        sizes = zip(shape, wanted, strict=False)
        if len(shape) != len(wanted) or any(size not in (own, None) for own, size in sizes):
            raise ConfigError(
                f"Each row of {name} has shape {shape}, and the model needs rows of shape "
                f"{wanted}, as in the training data."
            )


def _input(x: np.ndarray | LazyArray) -> np.ndarray | LazyArray:
    """As float32, except bytes, which keep images small, and ids that float32 would round."""
    if isinstance(x, LazyArray):
        return x
    x = x[:, None] if x.ndim == 1 else x
    if x.dtype.kind in "ui" and max(int(x.max()), -int(x.min())) > _EXACT_IN_FLOAT32:
        return x.astype(np.int64, copy=False)
    return x if x.dtype == np.uint8 else x.astype(np.float32, copy=False)


def standard_target(y: np.ndarray) -> np.ndarray:
    """Targets without a last axis of 1, and with bytes as text."""
    y = y[:, 0] if y.shape[1:] == (1,) else y
    return np.char.decode(y, "utf-8", "replace") if y.dtype.kind == "S" else y


def check_numbers(array: np.ndarray | LazyArray, label: str) -> None:
    """Refuse anything but finite numbers."""
    if array.dtype.kind not in "buif":
        what = "text" if array.dtype.kind in "SU" else f"{array.dtype} values"
        raise ConfigError(f"{label} holds {what}. Convert it to real numbers.")
    if 0 in array.shape[1:]:
        raise ConfigError(f"{label} has shape {array.shape}, so it holds nothing to learn from.")
    if array.dtype.kind != "f" or not len(array):
        return
    with np.errstate(over="ignore"):
        singles = (piece.astype(np.float32, copy=False) for piece in pieces(array))
        bad = ~np.concatenate([np.isfinite(s).reshape(len(s), -1).all(axis=1) for s in singles])
    if bad.any():
        row = int(bad.argmax())
        is_nan = np.isnan(array[row : row + 1]).any()
        what = "NaN" if is_nan else "an infinite value, or one too large for float32,"
        raise ConfigError(
            f"{label} has {what} in row {row} ({bad.sum():,} bad in all). Drop or fill those rows."
        )
