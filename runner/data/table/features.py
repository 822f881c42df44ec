"""Turns typed columns into a model's inputs, by figures taken from the training rows alone.

A column's figures are plain JSON, and travel with the model. runner/deploy/table_layers.py does
what `encode` does in Keras layers, so the two lay their features out alike: every number and
date, their flags for missing, the dates' cycles, then each category.
"""

import logging
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from runner.data.table.cells import short
from runner.data.table.columns import Column
from runner.data.table.dates import DAY
from runner.data.table.dialect import MAX_CATEGORIES, MAX_FEATURE_VALUES
from runner.data.table.names import category_key
from runner.errors import ConfigError, listed

log = logging.getLogger(__name__)

Fitted = dict[str, Any]

# Stands for any category that training never saw. No table holds this control character.
UNSEEN = "\x1a"
_YEAR = 365.2425 * DAY


def fit_quantity(column: Column, rows: np.ndarray, normalize: bool) -> Fitted:
    """A gap is filled with the median. `periods` are the cycles of a date, in seconds."""
    values = column.values[rows]
    known = values[~np.isnan(values)]
    fill = float(np.median(known)) if len(known) else 0.0
    filled = np.where(np.isnan(values), fill, values)
    scaled = normalize or column.type == "date"  # No model could use raw seconds since 1970.
    varies = filled.min() < filled.max()
    return {
        "name": column.name,
        "type": column.type,
        "fill": fill,
        "mean": float(filled.mean()) if scaled else 0.0,
        "scale": float(filled.std()) if scaled and varies else 1.0,
        "flag": len(known) < len(values),
        "periods": _periods(known) if column.type == "date" and varies else [],
        "markers": column.cells.table.dialect.markers,
        "whole": bool((column.values == np.round(column.values)).all()),
    }


def _periods(seconds: np.ndarray) -> list[float]:
    """The cycles that these times can show: the day, the week and the year."""
    times = np.unique(seconds)
    span, step = times[-1] - times[0], np.diff(times).min()
    shown = {
        DAY: np.ptp(times % DAY) > 0,
        7 * DAY: span > DAY and step < 7 * DAY,
        _YEAR: span > 7 * DAY and step < 360 * DAY,
    }
    return [float(period) for period, varies in shown.items() if varies]


def fit_category(
    column: Column, rows: np.ndarray, normalize: bool, match_case: bool, top: int | None
) -> Fitted:
    """Each level lists its spellings. Where training rows have gaps, they are the last level."""
    levels = spellings(column, rows, match_case)
    if top:
        commonest = sorted(levels, key=lambda key: -levels[key].total())[:top]
        levels = {key: levels[key] for key in sorted(commonest)}
    if len(levels) > MAX_CATEGORIES:
        raise ConfigError(
            f"Column {column.name!r} has {len(levels):,} categories, and the limit is "
            f"{MAX_CATEGORIES:,}. Keep the commonest with data.top_categories=100, or name the "
            "column in data.exclude."
        )
    names = [[name for name, _ in level.most_common()] for level in levels.values()]
    counts = [level.total() for level in levels.values()]
    gaps = column.cells.codes[rows][~column.present[rows]]
    if len(gaps):
        names.append(sorted({"", *column.cells.values.take(np.unique(gaps)).to_pylist()}))
        counts.append(len(gaps))
    return {
        "name": column.name,
        "type": "category",
        "levels": names,
        "shares": [count / len(rows) if normalize else 0.0 for count in counts],
        "flag": bool(len(gaps)),
        "match_case": match_case,
    }


def spellings(column: Column, rows: np.ndarray, match_case: bool) -> dict[str, Counter[str]]:
    """How often each level is spelled in each way. Says so where it is in more than one."""
    codes = column.values[rows]
    used, counts = np.unique(codes[codes >= 0], return_counts=True)
    levels: dict[str, Counter[str]] = {}
    for text, count in sorted(zip(column.cells.values.take(used).to_pylist(), counts, strict=True)):
        levels.setdefault(category_key(text, match_case), Counter())[text] = int(count)
    if merged := [" = ".join(map(short, level)) for level in levels.values() if len(level) > 1]:
        log.warning(
            "In column %r, these count as the same: %s. data.match_case=true keeps them apart.",
            column.name,
            listed(merged, 3),
        )
    return dict(sorted(levels.items()))


def level_indices(column: Column, fitted: Fitted) -> np.ndarray:
    """Each row's level, or −1 for a value that training never saw."""
    levels, match_case = fitted["levels"], fitted["match_case"]
    named = levels[:-1] if fitted["flag"] else levels
    index = {category_key(level[0], match_case): i for i, level in enumerate(named)}
    keys = (category_key(text, match_case) for text in column.cells.values.to_pylist())
    # A missing value's code is −1, which picks the entry added at the end.
    lookup = [*(index.get(key, -1) for key in keys), len(named) if fitted["flag"] else -1]
    return np.array(lookup, np.int32)[column.values]


def width(fitted: Fitted) -> int:
    if fitted["type"] == "category":
        return len(fitted["levels"])
    return int(1 + fitted["flag"] + 2 * len(fitted["periods"]))


def encode(columns: Sequence[Column], figures: Sequence[Fitted], rows: np.ndarray) -> np.ndarray:
    """One-hot levels are centred on their shares, so an unseen one is the average of them all."""
    x = np.zeros((len(rows), sum(map(width, figures))), np.float32)
    pairs = list(zip(columns, figures, strict=True))
    quantities = [(column.values, f) for column, f in pairs if f["type"] != "category"]
    slots = iter(x.T)

    def filled(values: np.ndarray, fitted: Fitted) -> np.ndarray:
        return np.nan_to_num(values[rows], copy=False, nan=fitted["fill"])

    for values, fitted in quantities:
        next(slots)[:] = (filled(values, fitted) - fitted["mean"]) / fitted["scale"]
    for values, fitted in quantities:
        if fitted["flag"]:
            next(slots)[:] = np.isnan(values[rows])
    for wave in (np.sin, np.cos):
        for values, fitted in quantities:
            for period in fitted["periods"]:
                next(slots)[:] = wave(filled(values, fitted) * (2 * np.pi / period))
    start = sum(width(fitted) for _, fitted in quantities)
    for column, fitted in pairs:
        if fitted["type"] == "category":
            levels, block = level_indices(column, fitted)[rows], x[:, start : start + width(fitted)]
            seen = np.flatnonzero(levels >= 0)
            block[seen] = -np.array(fitted["shares"], np.float32)
            block[seen, levels[seen]] += 1
            start += width(fitted)
    return x


def check_size(figures: Sequence[Fitted], rows: int) -> None:
    if rows * (features := sum(map(width, figures))) > MAX_FEATURE_VALUES:
        widest = max(figures, key=width)
        raise ConfigError(
            f"{rows:,} rows of {features:,} features are past the limit of "
            f"{MAX_FEATURE_VALUES:,} values. Column {widest['name']!r} makes the most, "
            f"{width(widest):,}. Set data.top_categories or data.exclude, or use fewer rows."
        )
