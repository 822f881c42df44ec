"""Arrays in a NumPy `.npz` file."""

import logging
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from runner import machine
from runner.data.dataset import Arrays, Source, Split, labelled
from runner.errors import ConfigError, listed

log = logging.getLogger(__name__)

NAMES = [f"{part}_{split}" for split in ("train", "val", "test") for part in "xyw"]
_HOW = "Write it with np.savez(path, x_train=…, y_train=…)."


def read(path: str) -> Source:
    """Read `data=npz`: the arrays of `NAMES` in the file at `path`."""
    if not Path(path).is_file():
        raise ConfigError(f"There is no file {path}. Set data.path to an .npz file.")
    arrays, others = arrays_in(path, NAMES, _HOW)
    if "x_train" not in arrays:
        raise ConfigError(f"{path} has no x_train, only: {listed([*arrays, *others])}. {_HOW}")
    source = from_arrays(arrays)
    if others:
        log.warning(
            "Ignored in %s: %s. The names read are %s.", path, listed(others), listed(NAMES)
        )
    return source


def held_out_only(path: str) -> dict[str, Split]:
    """Return the splits of a file that has no training examples, and nothing for any other."""
    arrays, others = arrays_in(path, NAMES[3:], _HOW)
    return {} if "x_train" in others else _splits(arrays)


def arrays_in(
    path: str, names: Sequence[str] | None, how: str
) -> tuple[dict[str, np.ndarray], list[str]]:
    """Return the file's arrays of these `names`, or of any, and its other names.

    The one array of a `.npy` file is named `x`. `how` tells the user how to write such a file.
    """
    try:
        with Path(path).open("rb") as file:  # Given a path, NumPy would leave a damaged one open.
            if not file.peek(6).startswith((b"PK", b"\x93NUMPY")):
                raise ConfigError(f"{path} is not an .npz archive or a .npy file. {how}")
            if isinstance(archive := np.load(file, allow_pickle=False), np.ndarray):
                return ({}, ["x"]) if names else ({"x": archive}, [])
            names = archive.files if names is None else names
            _check_size(archive.zip, names, path)
            arrays = {name: np.asarray(archive[name]) for name in archive if name in names}
            return arrays, [name for name in archive if name not in names]
    except ConfigError:
        raise
    except Exception as error:  # The decompressors and NumPy's header parser raise many kinds.
        if "allow_pickle" in str(error):
            raise ConfigError(
                f"{path} holds Python objects, which need pickle. Save numbers or text instead, "
                "as with y.astype(str) or x.astype(float)."
            ) from None
        raise ConfigError(f"Can't read {path}: {error}. {how}") from None


def from_arrays(arrays: Mapping[str, Arrays]) -> Source:
    """Make a source of `x_train`, optional `y_train` and `w_train`, and likewise val and test."""
    return Source.of(_splits(arrays))


def _splits(arrays: Mapping[str, Arrays]) -> dict[str, Split]:
    splits = {}
    for name in ("train", "val", "test"):
        x, y, weight = (arrays.get(f"{part}_{name}") for part in "xyw")
        if x is None and y is None and weight is None:
            continue
        if x is None or (y is None and "y_train" in arrays):
            raise ConfigError(
                f"The data lacks {'x' if x is None else 'y'}_{name}. "
                f"Give both x_{name} and y_{name}."
            )
        for label, array in labelled(x, f"x_{name}").items():
            if array.ndim == 0:
                raise ConfigError(f"{label} is a single value. It needs a row for each example.")
        splits[name] = Split.of(x, {} if y is None else y, weight)
    return splits


def _check_size(archive: zipfile.ZipFile, names: Sequence[str], path: str) -> None:
    read = (item for item in archive.infolist() if item.filename.removesuffix(".npy") in names)
    if (size := sum(item.file_size for item in read)) > machine.memory():
        raise ConfigError(
            f"{path} unpacks to {size / 2**30:.1f} GiB, more memory than is free. Use fewer "
            "examples, or stream them from a data function that returns a tf.data dataset."
        )
