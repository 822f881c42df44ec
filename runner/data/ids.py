"""Sequences of ids, in rows that are padded with zeros."""

from dataclasses import replace

import numpy as np

from runner.data.dataset import Source, Split
from runner.data.lazy import pieces
from runner.errors import ConfigError

_MOST_IDS = 2**20


def vocabulary(source: Source, *, required: bool) -> int | None:
    """Return how many ids there are, if the inputs are rows of integers from 0 up."""
    if text := source.encoding:
        return text.get("ids") or len(text["vocabulary"]) if text["kind"] == "text" else None
    arrays = [split.x for split in (source.train, source.val, source.test) if split is not None]
    kinds = "uif" if required else "ui"
    if any(isinstance(x, dict) or x.ndim != 2 or x.dtype.kind not in kinds for x in arrays):
        return None
    most = 0
    for piece in (piece for x in arrays for piece in pieces(x)):
        whole = piece.dtype.kind != "f" or not (piece % 1).any()
        if not whole or piece.min() < 0 or piece.max() >= _MOST_IDS:
            return None
        most = max(most, int(piece.max()))
    return most + 1


def check_ids(x: np.ndarray, count: int, name: str) -> None:
    """Refuse all but ids below `count`: an Embedding rounds fractions and wraps negative ids."""
    if len(bad := np.argwhere((x < 0) | (x >= count) | (x % 1 != 0))):
        raise ConfigError(
            f"An id is out of range: {name} has {x[tuple(bad[0])]!s} in row {bad[0][0]}, and the "
            f"model knows 0 to {count - 1}. Number the ids as in training."
        )


def to_continue(split: Split, name: str) -> Split:
    """Return the split ready for next-token prediction: ids before their padding, no targets."""
    x = split.x[:]
    real = x != 0
    starts = real[:, 0] + (real[:, 1:] > real[:, :-1]).sum(axis=1)
    if (starts > 1).any():
        raise ConfigError(
            f"Row {(starts > 1).argmax()} of x_{name} has a 0 between other ids, and 0 stands for "
            "padding. Number the tokens from 1."
        )
    if not split.weight[real.sum(axis=1) > 1].any():
        raise ConfigError(
            f"No row of x_{name} has an id that follows another. Give rows of two ids or more."
        )
    if real[real.any(axis=1), 0].all():
        return replace(split, x=x, y={})
    return replace(split, x=np.take_along_axis(x, np.argsort(~real, 1, kind="stable"), 1), y={})
