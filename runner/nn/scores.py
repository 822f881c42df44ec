"""Scores of predictions against held-out targets, weighted by example."""

import numpy as np


def regression(y: np.ndarray, prediction: np.ndarray, weight: np.ndarray) -> dict[str, float]:
    """With several targets, R² is the mean of theirs. It is NaN for a constant target."""
    y = y.astype(np.float64)
    with np.errstate(all="ignore"):
        squared = np.average((y - prediction) ** 2, 0, weight)
        variance = np.average((y - np.average(y, 0, weight)) ** 2, 0, weight)
        return {
            "rmse": float(np.sqrt(squared.mean())),
            "mae": float(np.average(np.abs(y - prediction), 0, weight).mean()),
            "r2": float(np.mean(1 - squared / np.where(variance > 0, variance, np.nan))),
        }
