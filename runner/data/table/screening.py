"""Spots columns that can't help, and values that would mislead."""

import logging
import re
from collections.abc import Sequence

import numpy as np
import pyarrow.compute as pc

from runner.data.table.cells import short
from runner.data.table.columns import Column
from runner.data.table.names import caseless, category_key
from runner.errors import listed

log = logging.getLogger(__name__)

_FEW = 20
_OUTLIER_SPREADS = 10
_LEAK_ROWS = 5_000


def reason_to_leave_out(column: Column, rows: np.ndarray, match_case: bool) -> str | None:
    """Judged on the training rows. A single value with gaps stays: whether it is there may tell."""
    values = column.values[rows][column.present[rows]]
    distinct, counts = np.unique(values, return_counts=True)
    if not len(values):
        return "empty"
    kinds = len(distinct)
    if column.type == "category" and kinds <= _FEW:
        texts = column.cells.values.take(distinct).to_pylist()
        kinds = len({category_key(text, match_case) for text in texts})
    if kinds == 1 and len(values) == len(rows):
        return "constant"
    mostly_different = kinds > len(values) / 2 and (kinds > _FEW or kinds == len(values) >= 5)
    if column.type == "category":
        words = pc.count_substring_regex(column.cells.values.take(distinct[:1000]), r"\S+")
        if pc.mean(words).as_py() >= 4 and (counts == 1).mean() >= 0.25 and kinds >= 4:
            return "free text"
        return "identifier" if mostly_different else None
    if column.type == "number" and mostly_different and (distinct == np.round(distinct)).all():
        return "identifier" if _numbers_rows(column, distinct, len(values)) else None
    return None


def _numbers_rows(column: Column, distinct: np.ndarray, count: int) -> bool:
    """By its name, or because it counts up by one as a row number does."""
    name, unique = caseless(column.name), len(distinct) == count
    if re.search(r"(?<![a-z])id(?![a-z])", name) or re.fullmatch(r"index|unnamed: 0|__\w+__", name):
        return True
    same_length = len(f"{distinct[0]:.0f}") == len(f"{distinct[-1]:.0f}")
    counts_up = (np.diff(column.values) == 1).mean() > 0.9 and np.nanmin(column.values) in (0, 1)
    dense = distinct[-1] - distinct[0] < 1.1 * len(column.values)
    return unique and bool(counts_up or (name.endswith("id") and (same_length or dense)))


def warn_of_outliers(columns: Sequence[Column]) -> None:
    """Values that lie many times further from the median than the middle 80% are wide."""
    found = []
    for column in columns:
        if column.type == "category" or column.present.sum() < _FEW:
            continue
        low, median, high = np.nanquantile(column.values, [0.1, 0.5, 0.9])
        distance = np.nan_to_num(np.abs(column.values - median))
        if low < high and (far := int((distance > _OUTLIER_SPREADS * (high - low)).sum())):
            cells, row = column.cells, int(distance.argmax())
            found.append(
                f"Column {column.name!r} has {far:,} extreme value{'s' * (far > 1)}, such as "
                f"{short(cells.values[cells.codes[row]].as_py())} on {cells.table.where(row)}."
            )
    if found:
        others = f" So do {len(found) - 3} more columns." if len(found) > 3 else ""
        log.warning(
            "%s%s If a value stands for a gap, name it in data.missing.",
            " ".join(found[:3]),
            others,
        )


def warn_of_leaks(
    columns: Sequence[Column], y: np.ndarray, classes: bool, rows: np.ndarray
) -> None:
    """A column gives the target away if rows that are neighbours in it have the same target.

    `y` holds the targets of `rows`.
    """
    # Shuffled, or in a file sorted by target the rows of any tie would be alike.
    sample = np.random.RandomState(0).permutation(len(rows))[:_LEAK_ROWS]
    rows, y = rows[sample], y[sample]
    if len(rows) < 2 * _FEW or len(columns) < 2 or (y.dtype.kind == "U" and not classes):
        return
    if classes:
        y = np.unique(y, return_inverse=True)[1]

    def roughness(targets: np.ndarray) -> float:
        steps = np.diff(targets, axis=0)
        # Even a perfect column must step from each class to the next.
        return float(np.count_nonzero(steps) - y.max() if classes else np.square(steps).sum())

    bar = roughness(y) * (0.02 if classes else 0.005)
    leaks = [
        repr(column.name)
        for column in columns
        if roughness(y[np.argsort(column.values[rows], kind="stable")]) < bar
    ]
    if leaks:
        log.warning(
            "The target follows almost exactly from column %s alone. If that won't be known when "
            "you predict, name it in data.exclude.",
            listed(leaks, 5),
        )
