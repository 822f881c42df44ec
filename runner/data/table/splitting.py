"""Chooses a table's validation rows, so that training doesn't give their targets away."""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from runner.data import copies
from runner.data.dataset import Split
from runner.data.prepare import hold_out
from runner.data.table.columns import CLOCK, FEW, Column
from runner.data.table.names import caseless, category_key, is_id, loose
from runner.data.table.screening import reason_to_leave_out, target_changes
from runner.data.table.uses import ColumnUses
from runner.errors import ConfigError

log = logging.getLogger(__name__)

# The columns that were found to split the rows: a `time`, a `group`, and those in which `copies`
# agree. It is stored with the encoding, so that a run keeps its split.
Plan = dict[str, Any]

# Rows share their target if it varies among them by less than this share of its whole variation.
# An ordinary category, such as a car's model, may explain most of a quantity, but not all of it.
_SHARED, _SHARED_QUANTITY = 0.25, 0.01
_LEAST_MOMENTS = 10
_MOMENT = r"(?<![a-z])(date|timestamp)(?![a-z])|^(year|time( \(.*\)|_m?s)?)$"
_INDIVIDUAL = r"(patient|subject|participant|user|customer|speaker)(id|no|nr|num|number|code)?"


def check_keys(uses: ColumnUses, val_path: str | None, fraction: float) -> None:
    """Refuses keys that each decide the validation rows."""
    ways = [key for key in ("group", "time") if uses.named[key]]
    if len(chosen := [*ways, *(["val_path"] if val_path else [])]) > 1:
        raise ConfigError(
            f"data.{chosen[0]} and data.{chosen[1]} each decide the validation rows. Remove one."
        )
    if ways and not fraction:
        raise ConfigError(
            f"data.{ways[0]} picks validation rows, and data.val_fraction=0 asks for none. "
            "Remove one."
        )


def plan(
    uses: ColumnUses, inputs: Sequence[Column], y: np.ndarray, rows: np.ndarray, duplicates: bool
) -> Plan:
    """Finds what would leak across a random split, unless a key names the column to split by."""
    if uses.named["group"] or uses.named["time"] or not uses.automatic:
        return {}
    useful = [column for column in inputs if not reason_to_leave_out(column, rows, "auto")]
    # A column that isn't a feature still shows which rows are alike.
    others = uses.readable() if np.ptp(y) else []
    time = group = None
    if "time" in uses.automatic:
        moments = (_moments(uses, column) for column in others if column.type != "category")
        time = next((column for column in moments if _orders_in_time(column, rows)), None)
    if "group" in uses.automatic:
        # A lone feature is a lookup, which could learn nothing of a value that was held out.
        others = [column for column in others if any(c.name != column.name for c in useful)]
        group = _find_group(others, y, rows, in_time=bool(time))
    if time and group:  # If the groups run side by side, none of them is the latest.
        starts = np.unique(_starts(time, rows, _groups_of(group, rows)))
        time = time if len(starts) >= _LEAST_MOMENTS else None
    if time:
        log.warning(
            f"The rows are in the order of {time.name!r}, so the latest are held out. "
            "data.time=none splits at random."
        )
    if group:
        log.warning(
            f"Rows with the same {group.name!r} share their target, so they stay on one side of "
            "the split. data.group=none splits at random."
        )
    alike: Sequence[Column] = []
    if duplicates and "group" in uses.automatic:
        # Chance doesn't explain two rows that agree in a text as well as in all else.
        texts = uses.texts(rows)
        alike = useful if _has_copies(useful, rows) else texts and [*useful, *texts]
    names = list(dict.fromkeys(column.name for column in alike))
    return {"time": time and time.name, "group": group and group.name, "copies": names}


def held_out(
    uses: ColumnUses,
    plan: Plan,
    y: np.ndarray,
    rows: np.ndarray,
    fraction: float,
    seed: int,
    match_case: bool,
) -> np.ndarray:
    """A mask of the validation rows, by the column that a key names or else by the plan."""
    if column := uses.only("group", "category"):
        return _by_group(column, rows, fraction, seed, match_case)
    if column := uses.only("time"):
        return _by_time(column, rows, fraction)

    def named(name: str) -> Column:
        return uses.column(uses.table.position(name, "The run's split"))

    groups = None
    if alike := plan.get("copies"):
        groups = copies.first_rows(copies.hashed(_values([*map(named, alike)], rows)))
    if plan.get("group"):
        groups = copies.joined(_groups_of(named(plan["group"]), rows), groups)
    classes = y if y.dtype.kind == "i" else np.zeros(len(rows), int)
    if plan.get("time"):
        starts = _starts(_moments(uses, named(plan["time"])), rows, groups)
        held = _latest_with_classes(starts, classes, fraction)
    else:
        held = hold_out(classes, fraction, seed, groups)
    held &= np.isin(classes, classes[~held])  # Or a class could not be learned.
    if not held.any():
        raise ConfigError(
            "No rows can be held out that are apart from the training rows and share their "
            "classes. Set data.time=none data.group=none to split at random."
        )
    return held


def _moments(uses: ColumnUses, column: Column) -> Column:
    """The column, which if it is the year takes in the columns of the month and the day."""
    if loose(column.name) != "year":
        return column
    parts = {loose(c.name): c.values for c in uses.readable() if c.type == "number"}
    months = parts["month"] + parts.get("day", 0) / 32 if "month" in parts else 0
    return replace(column, values=column.values + months / 13)


def _orders_in_time(column: Column, rows: np.ndarray) -> bool:
    """Whether the column holds dates, or numbers named as moments, and the rows follow it."""
    if column.type == "category" or column.unit == CLOCK or column.present[rows].mean() <= 0.5:
        return False
    name, times = caseless(column.name), column.values[rows][column.present[rows]]
    since_1970 = "time" in name and times.min() > 1e8  # Where `lap_time` is only a duration.
    if column.type == "date" or since_1970 or re.search(_MOMENT, name):
        steps_back = 0.1  # As where one shop's days follow another's.
    elif name in ("day", "week", "month"):
        steps_back = 0  # Or they go round, as the days of a month do.
    else:
        return False
    later, earlier = (np.diff(times) > 0).sum(), (np.diff(times) < 0).sum()
    ordered = min(later, earlier) <= steps_back * (later + earlier)
    return bool(ordered and len(np.unique(times)) >= _LEAST_MOMENTS)


def _find_group(
    columns: Sequence[Column], y: np.ndarray, rows: np.ndarray, in_time: bool
) -> Column | None:
    """A column with many values, each on a few rows that share their target, as a patient's do.

    An id is preferred, and may have any number of rows for each value.
    """
    if not columns:
        return None
    order, are_classes = np.random.RandomState(0).permutation(len(rows)), y.dtype.kind == "i"
    usual = target_changes(y[order]).mean()
    # Enough pairs that a rare class would have parted some of them by chance.
    least_pairs = max(FEW, 8 / usual if are_classes else 0)
    # The pairs in a sample grow with the square of its size.
    order = order[: int(12 * np.sqrt(least_pairs * len(rows)))]
    # With one value for each class, a column is only another name for the target.
    least_values = max(FEW, 2 * len(np.unique(y)) if are_classes else 0)
    found: list[tuple[bool, bool, int, int, Column]] = []
    for column in columns:
        values, is_name = column.values[rows][column.present[rows]], names_groups(column)
        count, named = len(np.unique(values)), _is_named_as_id(column)
        repeats = len(values) - count >= len(rows) / 10 and (named or len(values) < 10 * count)
        if count < least_values or not repeats or (in_time and not is_name):
            continue
        known = order[column.present[rows[order]]]
        values = column.values[rows[known]]
        change, same = (
            target_changes(y[known][values.argsort(stable=True)]),
            np.diff(np.sort(values)) == 0,
        )
        # A measurement's neighbouring values have like targets too.
        if same.sum() < least_pairs or (not is_name and change[~same].mean() < usual / 2):
            continue
        # In time, a shop's usual sales are known when its next ones are forecast.
        share = _SHARED if are_classes or (named and not in_time) else _SHARED_QUANTITY
        if change[same].mean() < share * usual:
            found.append((not named, not is_name, count, len(found), column))
    return min(found)[-1] if found else None


def names_groups(column: Column) -> bool:
    """Whether the column only names its groups, and so says nothing of a group that is new."""
    return column.type == "category" or _is_named_as_id(column)


def _is_named_as_id(column: Column) -> bool:
    return is_id(column.name) or bool(re.fullmatch(_INDIVIDUAL, loose(column.name)))


def _groups_of(column: Column, rows: np.ndarray) -> np.ndarray:
    """For each row, the position of the first with the same value. A gap is a group of its own."""
    return copies.first_rows(np.where(column.present[rows], column.values[rows], -np.pi - rows))


def _starts(column: Column, rows: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """Each row's time, or the earliest time of its group."""
    times = np.nan_to_num(column.values[rows], nan=-np.inf)
    if groups is None:
        return times
    np.minimum.at(times, groups, times.copy())
    return times[groups]


def _has_copies(inputs: Sequence[Column], rows: np.ndarray) -> bool:
    """Whether rows repeat. Not if one category settles all inputs, as a town does its region."""
    if not inputs or (first := copies.groups(Split.of(_values(inputs, rows), {}))) is None:
        return False
    categories = (column.values[rows] for column in inputs if column.type == "category")
    return all(len(np.unique(values)) < len(np.unique(first)) for values in categories)


def _values(inputs: Sequence[Column], rows: np.ndarray) -> np.ndarray:
    return np.stack([column.values for column in inputs], 1)[rows]


def _by_group(
    column: Column, rows: np.ndarray, fraction: float, seed: int, match_case: bool
) -> np.ndarray:
    """A mask over `rows` that holds whole groups, as near to `fraction` of the rows as it can."""
    _require_all(column, rows, "data.group")
    keys = [category_key(text, match_case) for text in column.cells.values.to_pylist()]
    ranks = {key: rank for rank, key in enumerate(sorted(set(keys)))}
    groups = np.array([ranks[key] for key in keys])[column.values[rows]]
    _, groups, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    held, wanted = np.zeros(len(sizes), bool), fraction * len(rows)
    for group in np.random.RandomState(seed).permutation(len(sizes)):
        if sizes[group] < 2 * wanted:  # Taking it gets closer to the share than leaving it.
            held[group], wanted = True, wanted - sizes[group]
    if not held.any():
        held[sizes.argmin()] = True
    if held.all():
        held[sizes.argmax()] = False
    return _some(held[groups], column, "data.group")


def _by_time(column: Column, rows: np.ndarray, fraction: float) -> np.ndarray:
    """A mask over `rows` that holds the latest. Rows of one moment stay together."""
    if column.type == "category":
        raise ConfigError(
            f"data.time names {column.name!r}, which holds neither dates nor numbers. "
            "Name another column, or write its dates like 2024-01-31."
        )
    _require_all(column, rows, "data.time")
    return _some(_latest(column.values[rows], fraction), column, "data.time")


def _latest_with_classes(times: np.ndarray, classes: np.ndarray, fraction: float) -> np.ndarray:
    """The latest rows, or the latest of each class where classes were recorded one by one."""
    held = _latest(times, fraction)
    if not np.ptp(classes) or len(np.intersect1d(classes[held], classes[~held])) > 1:
        return held
    log.warning("The latest rows can't tell classes apart, so each class's latest are held out.")
    for own in (classes == label for label in np.unique(classes)):
        held[own] = _latest(times[own], fraction)
    return held


def _latest(times: np.ndarray, fraction: float) -> np.ndarray:
    moments, counts = np.unique(times, return_counts=True)
    if len(moments) < 2:
        return np.zeros(len(times), bool)
    from_here = np.cumsum(counts[::-1])[::-1]
    return times >= moments[1 + np.abs(from_here[1:] - fraction * len(times)).argmin()]


def _require_all(column: Column, rows: np.ndarray, key: str) -> None:
    if len(gaps := rows[~column.present[rows]]):
        raise ConfigError(
            f"{key} names {column.name!r}, which has no value on "
            f"{column.cells.table.where(gaps[0])} ({len(gaps):,} in all). Fill or drop those rows."
        )


def _some(held: np.ndarray, column: Column, key: str) -> np.ndarray:
    if not held.any():
        raise ConfigError(
            f"{key} names {column.name!r}, which has one value, so no rows can be held out. "
            "Name another column."
        )
    return held
