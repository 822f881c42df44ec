"""Chooses a table's validation rows, so that training doesn't give their targets away."""

import logging
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from runner.data import copies
from runner.data.dataset import Split
from runner.data.prepare import hold_out
from runner.data.table.columns import FEW, Column
from runner.data.table.names import caseless, category_key, is_id
from runner.data.table.roles import Roles
from runner.data.table.screening import reason_to_leave_out, steps
from runner.errors import ConfigError

log = logging.getLogger(__name__)

# The columns that were found to split the rows: a `time`, a `group`, and those in which `copies`
# agree. It is stored with the encoding, so that a run keeps its split.
Plan = dict[str, Any]

# Rows share their target if it varies among them by less than this share of its whole variation.
_SHARED = 0.25


def check_keys(role: Roles, val_path: str | None, fraction: float) -> None:
    """Refuses keys that each decide the validation rows."""
    ways = [key for key in ("group", "time") if role.named[key]]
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
    role: Roles, inputs: Sequence[Column], y: np.ndarray, rows: np.ndarray, duplicates: bool
) -> Plan:
    """Finds what would leak across a random split, unless a key names the column to split by."""
    if role.named["group"] or role.named["time"] or not role.automatic:
        return {}
    useful = [column for column in inputs if not reason_to_leave_out(column, rows, "auto")]
    # A column that isn't a feature still shows which rows are alike.
    others = role.readable() if np.ptp(y) else []
    if time := _find_time(others, rows) if "time" in role.automatic else None:
        others = [column for column in others if names_groups(column)]
        log.warning(
            f"The rows are in the order of {time.name!r}, so the latest are held out. "
            "data.time=none splits at random."
        )
    if "group" not in role.automatic:
        return {"time": time and time.name}
    # A lone feature is a lookup, which could learn nothing of a value that was held out.
    others = [column for column in others if any(c.name != column.name for c in useful)]
    if group := _find_group(others, y, rows) if others else None:
        log.warning(
            f"Rows with the same {group.name!r} share their target, so they stay on one side of "
            "the split. data.group=none splits at random."
        )
    alike = useful if duplicates and _copies(useful, rows) is not None else []
    names = [column.name for column in alike]
    return {"time": time and time.name, "group": group and group.name, "copies": names}


def held_out(
    role: Roles,
    plan: Plan,
    y: np.ndarray,
    rows: np.ndarray,
    fraction: float,
    seed: int,
    match_case: bool,
) -> np.ndarray:
    """A mask over `rows`: by the column that a key names, or else by the plan."""
    if column := role.only("group", "category"):
        return _by_group(column, rows, fraction, seed, match_case)
    if column := role.only("time"):
        return _by_time(column, rows, fraction)

    def named(name: str) -> Column:
        return role.column(role.table.position(name, "The run's split"))

    groups = _copies([*map(named, plan.get("copies", ()))], rows)
    if plan.get("group"):
        column = named(plan["group"])
        own = np.where(column.present[rows], column.values[rows], -np.pi - rows)  # A gap is alone.
        groups = copies.joined(copies.first_rows(own), groups)
    classes = y if y.dtype.kind == "i" else np.zeros(len(rows), int)
    if plan.get("time"):
        times = np.nan_to_num(named(plan["time"]).values[rows], nan=-np.inf)
        if groups is not None:  # A group's time is its earliest.
            np.minimum.at(times, groups, times.copy())
        held = _latest(times if groups is None else times[groups], fraction)
    else:
        held = hold_out(classes, fraction, seed, groups)
    held &= np.isin(classes, classes[~held])  # Or a class could not be learned.
    if not held.any():
        raise ConfigError(
            "No rows can be held out that are apart from the training rows and share their "
            "classes. Set data.time=none data.group=none to split at random."
        )
    return held


def _find_time(columns: Sequence[Column], rows: np.ndarray) -> Column | None:
    """The first column of dates, or of numbers named as times, by which the rows are in order."""
    for column in columns:
        named = re.search(r"(?<![a-z])(date|time|timestamp)(?![a-z])", caseless(column.name))
        if column.type == "date" or (column.type == "number" and named):
            times = column.values[rows][column.present[rows]]
            later, earlier = (np.diff(times) > 0).sum(), (np.diff(times) < 0).sum()
            # A few steps may go back, as where one shop's days follow another's.
            ordered = min(later, earlier) <= (later + earlier) / 10
            if ordered and len(np.unique(times)) >= 10 and len(times) > len(rows) / 2:
                return column
    return None


def _find_group(columns: Sequence[Column], y: np.ndarray, rows: np.ndarray) -> Column | None:
    """A column with many values, each on a few rows that share their target, as a patient's do.

    An id is preferred, and may have any number of rows for each value.
    """
    order = np.random.RandomState(0).permutation(len(rows))
    usual = steps(y[order]).mean()
    found: list[tuple[bool, bool, int, int, Column]] = []
    for column in columns:
        known = order[column.present[rows[order]]]
        values, named = column.values[rows[known]], is_id(column.name)
        count = len(np.unique(values))
        pairs = len(values) - count
        # Enough pairs that a rare class would have parted some of them by chance.
        enough = pairs >= max(FEW, len(rows) / 10, 8 / usual if y.dtype.kind == "i" else 0)
        if count < FEW or not enough or (len(values) >= 10 * count and not named):
            continue
        change, same = steps(y[known][values.argsort(stable=True)]), np.diff(np.sort(values)) == 0
        # A measurement's neighbouring values have like targets too.
        measures = not names_groups(column) and change[~same].mean() < usual / 2
        if change[same].mean() < _SHARED * usual and not measures:
            found.append((not named, not names_groups(column), count, len(found), column))
    return min(found)[-1] if found else None


def names_groups(column: Column) -> bool:
    """Whether the column only names its groups, and so says nothing of a group that is new."""
    return column.type == "category" or is_id(column.name)


def _copies(inputs: Sequence[Column], rows: np.ndarray) -> np.ndarray | None:
    if not inputs:
        return None
    return copies.groups(Split.of(np.stack([column.values for column in inputs], 1)[rows], {}))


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
