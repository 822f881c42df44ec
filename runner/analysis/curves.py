"""Reads a run's tables as NumPy arrays, without the time that importing pandas takes."""

from typing import NamedTuple

import numpy as np

from runner.runs.run import Run
from runner.store.table import to_numpy


class Curve(NamedTuple):
    """A metric's values, and the steps at which they were logged."""

    step: np.ndarray
    value: np.ndarray


def read_curves(run: Run) -> dict[str, Curve]:
    """Every logged metric, by name."""
    if not (table := run.table("metrics").read()):
        return {}
    names = table["name"].combine_chunks().dictionary_encode()
    codes = np.from_dlpack(names.indices)
    step, value = to_numpy(table["step"]), to_numpy(table["value"])
    groups = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    return {
        name: Curve(step[rows], value[rows])
        for name, rows in zip(names.dictionary.to_pylist(), groups, strict=True)
    }
