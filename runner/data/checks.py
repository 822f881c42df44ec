"""Refuses arrays that can't be trained on, and puts the rest in a standard form."""

import numpy as np

from runner.data.dataset import Split
from runner.errors import ConfigError


def checked(split: Split, name: str, train: Split | None = None) -> Split:
    """`train` is the checked training split, whose shapes the others must share."""
    if not len(split):
        raise ConfigError(f"x_{name} is empty. Give it examples, or leave it out.")
    for part, array in (("y", split.y), ("w", split.weight)):
        if array.shape[:1] != (len(split),):
            raise ConfigError(
                f"x_{name} has {len(split):,} examples but {part}_{name} has "
                f"{len(array) if array.ndim else 1:,}. They must be equally long."
            )
    x = _numbers(split.x[:, None] if split.x.ndim == 1 else split.x, f"x_{name}")
    y = split.y[:, 0] if split.y.shape[1:] == (1,) else split.y
    if y.dtype.kind == "S":
        y = np.char.decode(y, "utf-8", "replace")
    if y.dtype.kind != "U":
        _numbers(y, f"y_{name}")
    weight = _numbers(split.weight, f"w_{name}").astype(np.float32)
    if weight.size != len(x) or (weight < 0).any() or not weight.any():
        raise ConfigError(
            f"w_{name} must hold one weight of 0 or more for each example, not all 0."
        )
    for part, array, model in (("x", x, train.x), ("y", y, train.y)) if train else ():
        if array.shape[1:] != model.shape[1:]:
            raise ConfigError(
                f"Each row of {part}_{name} has shape {array.shape[1:]}, but each row of "
                f"{part}_train has {model.shape[1:]}. They must match."
            )
    return Split(x, y, weight.ravel(), split.row)


def _numbers(array: np.ndarray, name: str) -> np.ndarray:
    """As float32, except that bytes stay bytes, which keeps images a quarter of the size."""
    if array.dtype.kind not in "buif":
        raise ConfigError(f"{name} holds {array.dtype} values. Convert them to real numbers.")
    if not array.size:
        raise ConfigError(f"{name} has shape {array.shape}, so it holds nothing to learn from.")
    if array.dtype == np.uint8:
        return array
    with np.errstate(over="ignore"):
        single = array.astype(np.float32, copy=False)
    bad = ~np.isfinite(single).reshape(len(array), -1).all(axis=1)
    if bad.any():
        row = int(bad.argmax())
        what = (
            "NaN"
            if np.isnan(single[row]).any()
            else "an infinite value, or one too large for float32,"
        )
        raise ConfigError(
            f"{name} has {what} in row {row} ({bad.sum():,} bad in all). Drop or fill those rows."
        )
    return single
