"""What is measured of the data, a piece at a time: how to scale it, and its fingerprint."""

import hashlib

import numpy as np

from runner.data.dataset import Scaling
from runner.data.lazy import LazyArray, pieces

# The reciprocal of a smaller spread would overflow float32.
_LEAST_SPREAD = 1e-30


def input_scaling(x: np.ndarray | LazyArray, white: float | None, black: float = 0.0) -> Scaling:
    """The scaling that puts images into [0, 1], and standardises anything else."""
    has_channels = x.ndim == 4 and x.shape[-1] in (1, 3, 4)
    if white is None and x.dtype == np.uint8 and (has_channels or x.ndim == 3):
        white = 255 if any(piece.max() > 1 for piece in pieces(x)) else 1
    if white is not None:
        return Scaling([float(black)], [float(white - black)])
    if has_channels:  # Float pixels don't say what white is, so their range does.
        ends = np.array([(piece.min(), piece.max()) for piece in pieces(x)], np.float64)
        low, high = min(0.0, float(ends.min())), float(ends.max())
        return Scaling([low], [high - low if high - low > _LEAST_SPREAD else 1.0])
    return standardizing(x)


def standardizing(values: np.ndarray | LazyArray) -> Scaling:
    """Zero mean and unit variance along the last axis. A constant feature is divided by 1."""
    width = values.shape[-1] or 1  # Along an axis that varies, all values are alike.
    # Measured from the first row, a constant feature has a spread of exactly 0.
    first = values[:1].reshape(-1, width)[0].astype(np.float64)
    total, squares, rows = np.zeros(width), np.zeros(width), 0
    for piece in pieces(values):
        offsets = piece.reshape(-1, width) - first
        total += offsets.sum(axis=0)
        squares += np.square(offsets).sum(axis=0)
        rows += len(offsets)
    spread = np.sqrt(np.maximum(squares / rows - np.square(total / rows), 0))
    # Rounding alone, as between 0.3 and 0.1 + 0.2, leaves a feature constant.
    rounding = np.abs(first) * (np.finfo(values.dtype).eps if values.dtype.kind == "f" else 0)
    scale = np.where(spread > np.maximum(rounding, _LEAST_SPREAD), spread, np.maximum(spread, 1))
    return Scaling((first + total / rows).tolist(), scale.tolist())


def fingerprint(array: np.ndarray | LazyArray) -> str:
    """An array's size and hash, in words."""
    digest = hashlib.sha256(f"{array.dtype}{array.shape}".encode())
    if isinstance(array, LazyArray) and array.digest:
        digest.update(array.digest.encode())
    else:
        for piece in pieces(array):
            digest.update(piece.tobytes())
    shape = f" of shape {array.shape[1:]}" if array.ndim > 1 else ""
    return f"{len(array)} examples{shape}, sha256 {digest.hexdigest()[:16]}"
