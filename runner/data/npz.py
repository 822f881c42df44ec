"""Arrays in a NumPy `.npz` file."""

import logging
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from runner.data.dataset import Source, Split
from runner.errors import ConfigError, listed

log = logging.getLogger(__name__)

_NAMES = [f"{part}_{split}" for split in ("train", "val", "test") for part in "xyw"]
_HOW = "Write it with np.savez(path, x_train=…, y_train=…)."


def read(path: str) -> Source:
    if not Path(path).is_file():
        raise ConfigError(f"There is no file {path}. Set data.path to an .npz file.")
    if not zipfile.is_zipfile(path):
        raise ConfigError(f"{path} is not an .npz archive, or is cut short. {_HOW}")
    try:
        with np.load(path, allow_pickle=False) as archive:
            arrays = {name: np.asarray(archive[name]) for name in archive if name in _NAMES}
            others = [name for name in archive if name not in _NAMES]
    except (ValueError, OSError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        if "allow_pickle" in str(error):
            raise ConfigError(
                f"{path} holds Python objects, which need pickle. Save numbers or text instead, "
                "as with y.astype(str) or x.astype(float)."
            ) from None
        raise ConfigError(f"Can't read {path}: {error}. {_HOW}") from None
    if "x_train" not in arrays:
        raise ConfigError(f"{path} has no x_train, only: {listed([*arrays, *others])}. {_HOW}")
    source = from_arrays(arrays)
    if others:
        log.warning(
            "Ignored in %s: %s. The names read are %s.", path, listed(others), listed(_NAMES)
        )
    return source


def from_arrays(arrays: Mapping[str, np.ndarray]) -> Source:
    """From `x_train`, `y_train` and optional example weights `w_train`; likewise val and test."""
    splits = {}
    for name in ("train", "val", "test"):
        x, y, weight = (arrays.get(f"{part}_{name}") for part in "xyw")
        if x is None and y is None and weight is None:
            continue
        if x is None or y is None:
            raise ConfigError(
                f"The data lacks {'x' if x is None else 'y'}_{name}. "
                f"Give both x_{name} and y_{name}."
            )
        if x.ndim == 0:
            raise ConfigError(f"x_{name} is a single value. It needs one row for each example.")
        splits[name] = Split.of(x, y, weight)
    return Source(splits["train"], splits.get("val"), splits.get("test"))
