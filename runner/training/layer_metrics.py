"""Per-layer figures, taken around the last step of a log window."""

import math

import numpy as np

from runner.gradients.variables import value_of
from runner.store import HISTOGRAM_EDGES
from runner.training.loop import CompiledLoop


def weights(program: CompiledLoop) -> dict[tuple[str, str], np.ndarray]:
    return {
        (role, path): value_of(param.value)
        for role, updater in program.updaters.items()
        for path, param in updater.params.items()
    }


def figures(program: CompiledLoop, before: dict[tuple[str, str], np.ndarray]) -> dict[str, float]:
    """`before` holds the weights one step ago."""
    after, result = weights(program), {}
    for role, updater in program.updaters.items():
        for path, squared in zip(updater.params, value_of(updater.squared_norms), strict=True):
            old, new, suffix = before[role, path], after[role, path], program.suffix(role)
            with np.errstate(all="ignore"):
                size, moved = _norm(new), _norm(new - old)
            result[f"layer/{path}/grad_norm{suffix}"] = math.sqrt(squared)
            result[f"layer/{path}/weight_norm{suffix}"] = size
            result[f"layer/{path}/update_ratio{suffix}"] = moved / size if size else 0.0
    return result


def histograms(program: CompiledLoop) -> dict[str, list[int]]:
    """Of the latest unclipped gradients, for updaters that keep them."""
    return {
        path + program.suffix(role): np.bincount(
            np.searchsorted(HISTOGRAM_EDGES[1:-1], np.abs(grad.numpy()).ravel(), side="right"),
            minlength=len(HISTOGRAM_EDGES) - 1,
        ).tolist()
        for role, updater in program.updaters.items()
        for path, grad in updater.last_grads.items()
    }


def _norm(array: np.ndarray) -> float:
    flat = np.ravel(array)
    return math.sqrt(np.einsum("i,i", flat, flat, dtype=np.float64))
