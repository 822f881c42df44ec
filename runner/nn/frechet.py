"""How far generated examples are from real ones, by the Fréchet distance of their features."""

import functools

import numpy as np

FEATURES = 64


def features(examples: np.ndarray) -> np.ndarray:
    """The outputs of a fixed random ReLU layer, which show more than mean and covariance."""
    flat = examples.reshape(len(examples), -1)
    weights, biases = _layer(flat.shape[1])
    return np.maximum(flat @ weights + biases, 0).astype(np.float64)


def distance(a: np.ndarray, b: np.ndarray) -> float:
    """‖μa − μb‖² + tr(Σa + Σb − 2(Σa Σb)^½), between Gaussians fitted to the rows of a and b."""
    if not (np.isfinite(a).all() and np.isfinite(b).all()):
        return float("nan")
    # With Σ = RᵀR, the trace of the root is the sum of the singular values of Ra Rbᵀ.
    root_a, root_b = _root(a), _root(b)
    overlap = np.linalg.svd(root_a @ root_b.T, compute_uv=False).sum()
    spreads = np.square(root_a).sum() + np.square(root_b).sum()
    return float(np.square(a.mean(0) - b.mean(0)).sum() + max(spreads - 2 * overlap, 0))


def _root(rows: np.ndarray) -> np.ndarray:
    centred = (rows - rows.mean(0)) / np.sqrt(max(len(rows) - 1, 1))
    return np.asarray(np.linalg.qr(centred, "r"))


@functools.lru_cache(maxsize=1)
def _layer(inputs: int) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.RandomState(0)  # NumPy keeps its output frozen.
    weights = random.normal(0, inputs**-0.5, (inputs, FEATURES))
    return weights.astype(np.float32), random.normal(0, 0.5, FEATURES).astype(np.float32)
