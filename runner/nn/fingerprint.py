"""What a model computes, as its outputs for a few made-up inputs."""

import contextlib
from typing import Any

import keras
import numpy as np

# Inputs lie between 0 and these. The small ones serve a model that takes its inputs for ids.
_RANGES = {"wide": (1, 2, 16, 255), "narrow": (1, 2, 2, 2)}
_VALUES, _ANY_LENGTH = 32, 32

Fingerprint = dict[str, list[list[float]]]


def fingerprint(model: keras.Layer) -> Fingerprint:
    """Return a sample of the outputs for each example. Empty if none can be had twice alike."""
    for name, ranges in _RANGES.items():
        with contextlib.suppress(Exception):  # A user's model may reject made-up inputs.
            first, again = ({name: _outputs(model, ranges)} for _ in range(2))
            return first if agree(first, again, tolerance=0) else {}
    return {}


def agree(one: Fingerprint, other: Fingerprint, tolerance: float) -> bool:
    """Return whether they differ by no more than that share of each example's largest output."""
    for name in one.keys() & other.keys():
        a, b = np.nan_to_num(one[name]), np.nan_to_num(other[name])
        if a.shape != b.shape or (tolerance * abs(a).max(axis=1) < abs(a - b).T).any():
            return False
    return True


def probe(model: keras.Layer, ranges: tuple[int, ...] = _RANGES["narrow"]) -> list[np.ndarray]:
    """Return the model's outputs for made-up examples, one from 0 up to each of `ranges`."""
    random = np.random.RandomState(0)  # Its draws are the same in every version of NumPy.

    def made_up(like: Any) -> np.ndarray:
        count, *shape = like.shape
        values = random.uniform(size=[count or len(ranges), *(n or _ANY_LENGTH for n in shape)])
        values = (values.T * np.resize(ranges, len(values))).T
        return values.astype(like.dtype if "int" in like.dtype else "float32")

    declared = getattr(model, "input", None)
    if declared is None:  # A subclassed model knows only the shape that it was built with.
        declared = keras.KerasTensor(model.get_build_config()["input_shape"])
    with keras.StatelessScope():  # Neither seeds nor a recurrent state move on.
        outputs = model(keras.tree.map_structure(made_up, declared), training=False)
    return [np.asarray(output, np.float64) for output in keras.tree.flatten(outputs)]


def _outputs(model: keras.Layer, ranges: tuple[int, ...]) -> list[list[float]]:
    rows = np.hstack([array.reshape(len(array), -1) for array in probe(model, ranges)])
    return rows[:, np.unique(np.linspace(0, rows.shape[1] - 1, _VALUES, dtype=int))].tolist()
