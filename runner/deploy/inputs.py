"""Reads the examples to predict on. There is a reader for each kind of `Spec.encoding`."""

import contextlib
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from runner import machine
from runner.data import npz
from runner.data.checks import check_numbers, check_shapes
from runner.data.ids import check_ids
from runner.data.tokens import Encoding
from runner.deploy import predictor
from runner.deploy.predictor import Arrays, Manifest
from runner.errors import ConfigError, listed


@dataclass(frozen=True)
class Inputs:
    """Examples to predict on.

    `batches` yields them in the form that a manifest asks for. `labels` are columns that tell the
    rows of the answer apart.
    """

    batches: Callable[[Manifest], Iterator[Arrays]]
    labels: dict[str, np.ndarray] = field(default_factory=dict)


def read(
    path: Path, encoding: Encoding | None, dialect: Mapping[str, Any], keep: Sequence[str]
) -> Inputs:
    """Read a file or a folder as the training data was read.

    This needs no TensorFlow, so most bad input is refused quickly.
    """
    if not path.exists():
        raise ConfigError(f"There is no {path}. Give the examples to predict on.")
    kind = encoding["kind"] if encoding else None
    if encoding and kind == "table":
        return _table(path, encoding, dialect, keep)
    if kind == "text" and not keep and dialect.keys() <= {"encoding"}:
        return _text(path, dialect.get("encoding"))
    if dialect or keep:
        given = f"data.{next(iter(dialect))}" if dialect else "--keep"
        raise ConfigError(f"{given} is for tables, and this model takes none. Remove it.")
    if encoding and kind == "images" and path.suffix.lower() not in (".npy", ".npz"):
        return _images(path, encoding)
    return _arrays(path)


def noise(count: Path, seed: int) -> Inputs:
    """Return standard normal draws for a generator. `count` is an INPUT that names no file."""
    if not re.fullmatch(r"[1-9]\d*", str(count), re.ASCII):
        raise ConfigError(
            f"This model makes examples from noise, and there is no file {count}. Give how many to "
            "make, as in `runner predict RUN 64`, or a .npy file of noise."
        )
    rows = int(str(count))

    def batches(manifest: Manifest) -> Iterator[np.ndarray]:
        shape = manifest["inputs"][0]["shape"]
        # Each value is held a few times over on its way to a file.
        if 16 * rows * (math.prod(shape) + manifest["outputs"][0]["size"]) > machine.memory():
            raise ConfigError(f"{rows:,} examples need more memory than is free. Ask for fewer.")
        draws = np.random.default_rng(seed).standard_normal((rows, *shape), np.float32)
        return predictor.batches(draws, manifest)

    return Inputs(batches)


@contextlib.contextmanager
def refusing_bad_values(data: str) -> Iterator[None]:
    """Turn a layer's complaint about a value into an error that names `data`."""
    import tensorflow as tf

    try:
        yield
    except tf.errors.InvalidArgumentError as error:
        cause = error.message.partition("Arguments received")[0]
        raise ConfigError(
            f"The model can't take {data}. Give values like those it was trained on. "
            f"TensorFlow says: {' '.join(cause.split())[-300:]}"
        ) from None


def _table(
    path: Path, encoding: Encoding, dialect: Mapping[str, Any], keep: Sequence[str]
) -> Inputs:
    from runner.data.table import encoder

    table = encoder.open_like(path, encoding, **dialect)
    inputs, labels = encoder.model_inputs(table, encoding), {}
    for name in keep:
        cells = table.cells(table.position(name, "--keep"))
        labels[cells.name] = np.array(cells.values.to_pylist(), object)[cells.codes]
    return Inputs(partial(predictor.batches, inputs), labels)


def _images(path: Path, encoding: Encoding) -> Inputs:
    from runner.data.images import list_images, on_disk

    images = on_disk(files := list_images(path), encoding)
    root = path if path.is_dir() else path.parent
    names = [file.relative_to(root).as_posix().encode(errors="replace").decode() for file in files]
    return Inputs(partial(predictor.batches, images), {"file": np.array(names, object)})


def _text(path: Path, encoding: str | None) -> Inputs:
    from runner.data.text import read_lines

    lines = np.array(read_lines(path, encoding), object)
    return Inputs(partial(predictor.batches, lines), {"text": lines})


def _arrays(path: Path) -> Inputs:
    how = "This model takes arrays. Write one with np.save(path, x), with a row for each example."
    arrays, _ = npz.arrays_in(str(path), None, how)

    def batches(manifest: Manifest) -> Iterator[Arrays]:
        # A model that continues sequences takes them at any length, a window at a time.
        entries = [e | {"shape": [None]} if "window" in manifest else e for e in manifest["inputs"]]
        inputs = {e["name"]: _fitted(_chosen(arrays, e["name"], path), e, path) for e in entries}
        if len({len(array) for array in inputs.values()}) > 1:
            raise ConfigError(
                f"The arrays in {path} differ in length. Give each a row per example."
            )
        return predictor.batches(inputs.get(None, inputs), manifest)

    return Inputs(batches)


def _chosen(arrays: dict[str, np.ndarray], name: str | None, path: Path) -> np.ndarray:
    only = list(arrays) if len(arrays) == 1 else []
    for key in ["x", "x_test", *only] if name is None else [name]:
        if key in arrays:
            return arrays[key]
    raise ConfigError(
        f"{path} has no array {name or 'x or x_test'}, only: {listed(arrays)}. "
        f"Write it with np.savez(path, {name or 'x'}=…)."
    )


def _fitted(array: np.ndarray, entry: dict[str, Any], path: Path) -> np.ndarray:
    """A last axis of length 1, such as a grey image's channel, may be left out."""
    shape, name = tuple(entry["shape"]), f"{entry['name'] or 'x'} in {path.name}"
    if array.ndim == len(shape) and shape[-1:] == (1,):
        array = array[..., None]
    check_shapes(array, shape, name)
    check_numbers(array, name)
    if re.fullmatch(r"u?int\d+|bool", entry["dtype"]):
        with np.errstate(invalid="ignore"):
            changed = np.argwhere(array.astype(entry["dtype"]) != array)
        if len(changed):
            raise ConfigError(
                f"{name} has {array[tuple(changed[0])]!s} in row {changed[0][0]}, and the model "
                f"takes {entry['dtype']}. Give whole numbers that fit that type."
            )
    if count := entry.get("ids"):
        check_ids(array, count, name)
    return array
