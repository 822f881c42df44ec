"""Validation rows for data that can't be split at random."""

import numpy as np

from runner.data.table.columns import Column
from runner.data.table.names import category_key
from runner.errors import ConfigError


def by_group(
    column: Column, rows: np.ndarray, fraction: float, seed: int, match_case: bool
) -> np.ndarray:
    """A mask over `rows` that holds whole groups, as near to `fraction` of the rows as it can."""
    _require_all(column, rows, "data.group")
    keys = [category_key(text, match_case) for text in column.cells.values.to_pylist()]
    ranks = {key: rank for rank, key in enumerate(sorted(set(keys)))}
    groups = np.array([ranks[key] for key in keys])[column.values[rows]]
    _, groups, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    if len(sizes) < 2:
        raise ConfigError(
            f"data.group names {column.name!r}, which has one value, so no group can be held out. "
            "Name another column."
        )
    held, wanted = np.zeros(len(sizes), bool), fraction * len(rows)
    for group in np.random.RandomState(seed).permutation(len(sizes)):
        if sizes[group] < 2 * wanted:  # Taking it gets closer to the share than leaving it.
            held[group], wanted = True, wanted - sizes[group]
    if not held.any():
        held[sizes.argmin()] = True
    if held.all():
        held[sizes.argmax()] = False
    return held[groups]


def by_time(column: Column, rows: np.ndarray, fraction: float) -> np.ndarray:
    """A mask over `rows` that holds the latest. Rows of one moment stay together."""
    if column.type == "category":
        raise ConfigError(
            f"data.time names {column.name!r}, which holds neither dates nor numbers. "
            "Name another column, or write its dates like 2024-01-31."
        )
    _require_all(column, rows, "data.time")
    times = column.values[rows]
    moments, counts = np.unique(times, return_counts=True)
    if len(moments) < 2:
        raise ConfigError(
            f"data.time names {column.name!r}, which has one value, so no rows are later. "
            "Name another column."
        )
    from_here = np.cumsum(counts[::-1])[::-1]
    return times >= moments[1 + np.abs(from_here[1:] - fraction * len(rows)).argmin()]


def _require_all(column: Column, rows: np.ndarray, key: str) -> None:
    if len(gaps := rows[~column.present[rows]]):
        raise ConfigError(
            f"{key} names {column.name!r}, which has no value on "
            f"{column.cells.table.where(gaps[0])} ({len(gaps):,} in all). Fill or drop those rows."
        )
