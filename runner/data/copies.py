"""Finds examples that are copies of one another, within a split and across splits."""

from itertools import chain
from typing import Any

import numpy as np

from runner.data.dataset import Arrays, Split, labelled
from runner.data.lazy import pieces


def groups(split: Split) -> np.ndarray | None:
    """For each example, the position of the first with the same inputs.

    None if there are no copies, or if the inputs take so few values that chance explains them.
    """
    first = first_rows(_inputs(split))
    sizes = np.unique(first, return_counts=True)[1]
    few = len(sizes) < 10 or len(sizes) <= min(50, len(first) / 5)
    if few or len(sizes) == len(first):
        return None
    if split.hashes is not None:
        return first
    by_chance = 1.0  # That two examples agree, if their features are independent.
    for array in labelled(split.x, "x").values():
        for feature in array.reshape(len(array), -1).T:
            by_chance *= _agreement(np.unique(feature, return_counts=True)[1])
            if 2 * by_chance < _agreement(sizes):
                return first
    return None


def first_rows(values: np.ndarray) -> np.ndarray:
    """For each value, the position at which it first comes."""
    _, first, inverse = np.unique(values, return_index=True, return_inverse=True)
    return first[inverse]


def joined(first: np.ndarray, other: np.ndarray | None) -> np.ndarray:
    """The groups that keep both kinds whole. Each is given as `first_rows` gives it."""
    if other is None:
        return first
    from scipy.sparse import coo_array, csgraph

    rows = np.arange(len(first))
    edges = np.tile(rows, 2), np.concatenate([first, other])
    graph = coo_array((np.ones(2 * len(rows)), edges), shape=(len(rows), len(rows)))
    return first_rows(csgraph.connected_components(graph, directed=False)[1])


def overlap(splits: dict[str, Split]) -> dict[str, float]:
    """The share of each held-out split that training has too, with the same target, if above 0."""
    if len(splits) < 2:
        return {}
    hashes = {name: hashed(split.y, _inputs(split)) for name, split in splits.items()}
    train = np.sort(hashes.pop("train"))  # Several times quicker than np.isin.
    nearest = {name: train.take(train.searchsorted(h), mode="clip") for name, h in hashes.items()}
    shares = {name: float((nearest[name] == held).mean()) for name, held in hashes.items()}
    return {name: share for name, share in shares.items() if share}


def _inputs(split: Split) -> np.ndarray:
    if split.hashes is not None:
        return split.hashes
    if split.streamed:  # Not read just for this, so each counts as unlike all others.
        return np.random.default_rng().integers(2**62, size=len(split))
    return hashed(split.x)


def hashed(arrays: Arrays, so_far: Any = 0) -> np.ndarray:
    """An integer for each row, which within this process is the same for equal ones."""
    for _, array in sorted(labelled(arrays, "").items()):
        flat = (np.ascontiguousarray(piece).reshape(len(piece), -1) for piece in pieces(array))
        rows = (piece.view(f"V{piece[0].nbytes}")[:, 0].tolist() for piece in flat)
        so_far = 31 * so_far + np.fromiter(map(hash, chain.from_iterable(rows)), np.int64)
    return so_far


def _agreement(counts: np.ndarray) -> float:
    """The share of all pairs that are equal, given how often each value comes."""
    return float((counts * (counts - 1.0)).sum() / (counts.sum() * (counts.sum() - 1.0)))
