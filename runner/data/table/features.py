"""Turns typed columns into a model's inputs, by statistics of the training rows alone.

A fitted column is plain JSON, and travels with the model. runner/deploy/table_layers.py does what
`encode` does in Keras layers, so the two lay their features out alike: every number and date,
their flags for missing, the dates' cycles, then each category, then each text.
"""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from runner.data.table import words
from runner.data.table.cells import short
from runner.data.table.columns import FEW, Column
from runner.data.table.dates import DAY, YEAR
from runner.data.table.names import caseless, category_key
from runner.errors import ConfigError, listed

log = logging.getLogger(__name__)

Fitted = dict[str, Any]
Levels = dict[str, Counter[str]]

# Stands for any category that training never saw. No table holds this control character.
UNSEEN = "\x1a"
_MAX_VALUES = 1_000_000_000
# pandas reads these as it does an empty cell, so a served model can't tell them from one.
_GAPS_TO_PANDAS = {"None", "NA", "N/A", "n/a", "NULL", "null", "NaN", "nan"}


def is_constant(values: np.ndarray) -> bool:
    """Whether numbers are equal but for rounding, as 0.3 and 0.1 + 0.2 are."""
    low, high = values.min(), values.max()
    close = high - low < 1 and np.isclose(low, high, rtol=1e-6, atol=1e-14)
    return bool(close and len(np.unique(values)) <= FEW)


def fit_quantity(column: Column, rows: np.ndarray, normalize: bool) -> Fitted:
    """Fits a number or a date. A gap gets the median. `periods` are a date's cycles in seconds."""
    values = column.values[rows]
    known = values[~np.isnan(values)]
    fill = float(np.median(known)) if len(known) else 0.0
    filled = np.where(np.isnan(values), fill, values)
    scaled = normalize or column.type == "date"  # No model could use raw seconds since 1970.
    varies = not is_constant(filled)
    return {
        "name": column.name,
        "type": column.type,
        "fill": fill,
        "mean": float(filled.mean()) if scaled else 0.0,
        "scale": float(filled.std()) if scaled and varies else 1.0,
        "flag": len(known) < len(values),
        "periods": _periods(known) if column.type == "date" and varies else [],
        "unit": column.unit,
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
        YEAR: span > 7 * DAY and step < 360 * DAY,
    }
    return [float(period) for period, varies in shown.items() if varies]


def fit_category(
    column: Column, rows: np.ndarray, normalize: bool, match_case: bool | str, top: int | None
) -> Fitted:
    """Fits a category. Each level lists its spellings, and training's gaps are the last level."""
    match_case = case_matters(column, rows, match_case)
    levels = spellings(column, rows, match_case)
    if not top and len(levels) > max(1_000, room := _MAX_VALUES // 4 // len(column.values)):
        top = max(room, 1)
        log.warning(
            f"Column {column.name!r} has {len(levels):,} categories, and keeps the {top:,} "
            "commonest, which take 1 GB. data.top_categories sets another number."
        )
    commonest = sorted(levels, key=lambda key: -levels[key].total())[:top]
    names = [[name for name, _ in levels[key].most_common()] for key in sorted(commonest)]
    counts = [levels[key].total() for key in sorted(commonest)]
    gaps = column.cells.codes[rows][~column.present[rows]]
    if len(gaps):
        names.append(sorted({"", *column.cells.values.take(np.unique(gaps)).to_pylist()}))
        counts.append(len(gaps))
    elif len(like_gaps := [level for level in names if _GAPS_TO_PANDAS & {*level}]) == 1:
        like_gaps[0].append("")
    return {
        "name": column.name,
        "type": "category",
        "levels": names,
        "shares": [count / len(rows) if normalize else 0.0 for count in counts],
        "flag": bool(len(gaps)),
        "match_case": match_case,
    }


def _levels(column: Column, rows: np.ndarray, match_case: bool) -> Levels:
    codes = column.values[rows]
    used, counts = np.unique(codes[codes >= 0], return_counts=True)
    levels: Levels = {}
    for text, count in sorted(zip(column.cells.values.take(used).to_pylist(), counts, strict=True)):
        levels.setdefault(category_key(text, match_case), Counter())[text] = int(count)
    return dict(sorted(levels.items()))


def spellings(column: Column, rows: np.ndarray, match_case: bool) -> Levels:
    """How often each level is spelled in each way. Warns of levels with several spellings."""
    levels = _levels(column, rows, match_case)
    if merged := [" = ".join(map(short, level)) for level in levels.values() if len(level) > 1]:
        log.warning(
            f"In column {column.name!r}, these count as the same: {listed(merged, 3)}. "
            "data.match_case=true keeps them apart."
        )
    return levels


def rival_spellings(column: Column, rows: np.ndarray) -> list[list[str]]:
    """Spellings that differ in case, where each is too common to be a slip for another."""
    found = [
        [text for text, count in level.items() if count > max(2, level.total() / 10)]
        for level in _levels(column, rows, match_case=False).values()
    ]
    return [texts for texts in found if len({re.sub("[^A-Z]", "", text) for text in texts}) > 1]


def case_matters(column: Column, rows: np.ndarray, match_case: bool | str) -> bool:
    """Whether case tells a feature's categories apart. Under `auto` it does for short codes."""
    if isinstance(match_case, bool):
        return match_case
    rivals = (caseless(texts[0]) for texts in rival_spellings(column, rows))
    return any(len(text) <= 2 and text != "no" for text in rivals)


def level_indices(column: Column, fitted: Fitted) -> np.ndarray:
    """Each row's level, or −1 for a value that training never saw."""
    levels, match_case = fitted["levels"], fitted["match_case"]
    named = levels[:-1] if fitted["flag"] else levels
    index = {category_key(level[0], match_case): i for i, level in enumerate(named)}
    keys = (category_key(text, match_case) for text in column.cells.values.to_pylist())
    gap = next((i for i, level in enumerate(levels) if "" in level), -1)
    # A gap's code is −1, which picks the entry added at the end.
    return np.array([*(index.get(key, -1) for key in keys), gap], np.int32)[column.values]


def width(fitted: Fitted) -> int:
    """How many features a column makes."""
    if fitted["type"] == "category":
        return len(fitted["levels"])
    if fitted["type"] == "text":
        return int(fitted.get("length") or len(fitted["words"]))
    return int(1 + fitted["flag"] + 2 * len(fitted["periods"]))


def encode(columns: Sequence[Column], fits: Sequence[Fitted], rows: np.ndarray) -> np.ndarray:
    """The features of `rows`. One-hot levels are centred, so an unseen one is their average."""
    x = np.zeros((len(rows), sum(map(width, fits))), np.float32)
    pairs = list(zip(columns, fits, strict=True))
    quantities = [(column.values, f) for column, f in pairs if f["type"] in ("number", "date")]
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
    for column, fitted in pairs:
        if fitted["type"] == "text":
            words.encode(column, fitted, rows, x[:, start : start + width(fitted)])
            start += width(fitted)
    return x


def check_size(fits: Sequence[Fitted], rows: int) -> None:
    """Refuses features that would take more than 4 GB."""
    if rows * (features := sum(map(width, fits))) > _MAX_VALUES:
        widest = max(fits, key=width)
        raise ConfigError(
            f"{rows:,} rows of {features:,} features are past the limit of "
            f"{_MAX_VALUES:,} values. Column {widest['name']!r} makes the most, "
            f"{width(widest):,}. Set data.top_categories or data.exclude, or use fewer rows."
        )
