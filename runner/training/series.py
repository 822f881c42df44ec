"""Robust summaries of per-step metrics, each in about one pass, as a run may have millions."""

import math

import numpy as np

BLOCK = 20


def block_medians(values: np.ndarray, size: int = BLOCK) -> np.ndarray:
    """The median of each `size` values in turn. The last few join the block before them."""
    whole = max(len(values) // size - 1, 0)
    body = np.median(values[: whole * size].reshape(whole, size), axis=1)
    return np.append(body, np.median(values[whole * size :]))


def level(values: np.ndarray) -> np.ndarray:
    """For each value, the usual level around it: the highest median of three blocks there.

    So a lasting rise or fall is a new level, and not a spike.
    """
    padded = np.pad(block_medians(values), 1, mode="edge")
    highest = np.maximum.reduce([padded[:-2], padded[1:-1], padded[2:]])
    return highest[(np.arange(len(values)) // BLOCK).clip(max=len(highest) - 1)]


def learning_norm(loss: np.ndarray, norm: np.ndarray) -> float:
    """The median gradient norm until the loss had made nine tenths of its fall, or 0 if unknown.

    Once a model fits its data, its norms say nothing about the size of a useful gradient.
    """
    if not (finite := np.isfinite(loss) & np.isfinite(norm)).any():
        return 0.0
    blocks = block_medians(loss[finite])
    fallen = np.argmax(blocks <= blocks.min() + 0.1 * (blocks[0] - blocks.min()))
    return float(np.median(norm[finite][: BLOCK * (fallen + 1)]))


def tail(values: np.ndarray, part: float = 0.1) -> np.ndarray:
    """The last `part` of the values, and at least one."""
    return values[-max(1, math.ceil(part * len(values))) :]


def round_number(value: float) -> float:
    """The nearest of 1, 2, 5, 10, 20… on a log scale. The value must be above 0."""
    decade = math.floor(math.log10(value))
    choices = [float(f"{digit}e{decade}") for digit in (1, 2, 5, 10)]
    return min(choices, key=lambda choice: abs(math.log(choice / value)))
