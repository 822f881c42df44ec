"""Spots columns that can't help, and values that would mislead."""

import logging
import re
from collections.abc import Sequence

import numpy as np
import pyarrow.compute as pc

from runner.data.table.columns import FEW, Column
from runner.data.table.features import case_matters, is_constant
from runner.data.table.names import caseless, category_key, is_id
from runner.errors import ConfigError, listed

log = logging.getLogger(__name__)

_OUTLIER_SPREADS = 10
_LEAK_ROWS = 5_000


def reason_to_leave_out(column: Column, rows: np.ndarray, match_case: bool | str) -> str | None:
    """Why a column can't help, judged on `rows`. One value with gaps can: the gaps may tell."""
    values = column.values[rows][column.present[rows]]
    if not len(values):
        return "empty"
    distinct, counts = np.unique(values, return_counts=True)
    kinds = len(distinct)
    if column.type != "category":
        kinds = 1 if is_constant(distinct) else kinds
    elif kinds <= FEW:
        texts = column.cells.values.take(distinct).to_pylist()
        exact = case_matters(column, rows, match_case)
        kinds = len({category_key(text, exact) for text in texts})
    if kinds == 1 and len(values) == len(rows):
        return "constant"
    mostly_different = kinds > len(values) / 2 and (kinds > FEW or kinds == len(values) >= 5)
    if column.type == "category":
        words = pc.count_substring_regex(column.cells.values.take(distinct[:1000]), r"\S+")
        if pc.mean(words).as_py() >= 4 and (counts == 1).mean() >= 0.25 and kinds >= 4:
            return "free text"
        return "identifier" if mostly_different else None
    if column.type == "number" and mostly_different and (distinct == np.round(distinct)).all():
        return "identifier" if _numbers_rows(column, distinct, len(values)) else None
    return None


def _numbers_rows(column: Column, distinct: np.ndarray, count: int) -> bool:
    """Whether whole numbers identify rows, by the column's name or because they count up by one."""
    name = caseless(column.name)
    if is_id(column.name) or re.fullmatch(r"index|unnamed: 0|__\w+__", name):
        return True
    same_length = len(f"{distinct[0]:.0f}") == len(f"{distinct[-1]:.0f}")
    counts_up = (np.diff(column.values) == 1).mean() > 0.9 and np.nanmin(column.values) in (0, 1)
    dense = distinct[-1] - distinct[0] < 1.1 * len(column.values)
    unique = len(distinct) == count
    return unique and bool(counts_up or (name.endswith("id") and (same_length or dense)))


def refuse_marker(column: Column) -> None:
    """Refuses a number such as −999, which repeats and stands apart from all the others."""
    distinct, counts = np.unique(column.values[column.present], return_counts=True)
    if column.type != "number" or len(distinct) < 6:
        return
    for end, rest in ((0, distinct[1:]), (-1, distinct[:-1])):
        value, gap = distinct[end], np.abs(rest - distinct[end]).min()
        alone_below_zero = value <= -9 and rest[0] >= 0 and gap > 3 * np.median(np.diff(rest))
        # Doses and rates often rise tenfold at each step, so another number must lie further out.
        ranges = 3 if value < 0 or re.fullmatch(r"9[9.]+", f"{value:g}") else 10
        if value and counts[end] >= 3 and (gap > ranges * np.ptp(rest) or alone_below_zero):
            raise ConfigError(
                f"Column {column.name!r} has {value:.15g} in {counts[end]:,} rows, first "
                f"{column.cells.at(int((column.values == value).argmax()))}, and its other values "
                f"are from {rest[0]:g} to {rest[-1]:g}. Set data.missing=[{value:.15g}] if it "
                "stands for a gap, or name the column in data.numbers if it is a real value."
            )


def warn_of_outliers(columns: Sequence[Column]) -> None:
    """Names values that lie many times further from the median than the middle 80% are wide."""
    found = []
    for column in columns:
        if column.type == "category" or column.present.sum() < FEW:
            continue
        low, median, high = np.nanquantile(column.values, [0.1, 0.5, 0.9])
        distance = np.nan_to_num(np.abs(column.values - median))
        if low < high and (far := int((distance > _OUTLIER_SPREADS * (high - low)).sum())):
            found.append(
                f"Column {column.name!r} has {far:,} extreme value{'s' * (far > 1)}, such as "
                f"{column.cells.at(int(distance.argmax()))}."
            )
    if found:
        found[3:] = [f"So do {len(found) - 3} more columns."] if found[3:] else []
        log.warning(f"{' '.join(found)} If a value stands for a gap, name it in data.missing.")


def target_changes(y: np.ndarray) -> np.ndarray:
    """Each target's distance to the next: squared, or 0 or 1 for classes, which are integers."""
    change = np.diff(y.reshape(len(y), -1), axis=0)
    return (change != 0 if y.dtype.kind == "i" else np.square(change)).sum(axis=1)


def warn_of_leaks(columns: Sequence[Column], y: np.ndarray, rows: np.ndarray) -> None:
    """Names columns in which neighbours have the same target. `y` holds the targets of `rows`."""
    # Shuffled, or in a file sorted by target the rows of any tie would be alike.
    sample = np.random.RandomState(0).permutation(len(rows))[:_LEAK_ROWS]
    rows, y = rows[sample], y[sample]
    if len(rows) < 2 * FEW or len(columns) < 2:
        return
    # Even a perfect column must step from each class to the next.
    least, share = (len(np.unique(y)) - 1, 0.02) if y.dtype.kind == "i" else (0, 0.005)
    bar = least + share * (target_changes(y).sum() - least)
    leaks = [
        c.name
        for c in columns
        if target_changes(y[c.values[rows].argsort(stable=True)]).sum() < bar
    ]
    if leaks:
        log.warning(
            f"The target follows almost exactly from column {listed(map(repr, leaks), 5)} alone. "
            "If that won't be known when you predict, name it in data.exclude."
        )
