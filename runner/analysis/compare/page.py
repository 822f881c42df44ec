"""The page of a comparison: its tables, learning curves, and the metric against each setting."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from runner.analysis.charts import Axis, Chart, Series, chart
from runner.analysis.compare import report
from runner.analysis.compare.groups import Result, as_shown, as_typed
from runner.analysis.compare.ranking import Comparison, Ranking, Row
from runner.analysis.page import render
from runner.errors import ConfigError

log = logging.getLogger(__name__)

_COLOURS = 8
# More lines than this can't be told apart, and a large sweep would wait for them to be read.
_CURVES, _SEEDS = 24, 10

Curves = dict[str, tuple[np.ndarray, np.ndarray]]


def html(comparison: Comparison, title: str) -> str:
    rows = [row for ranking in comparison.rankings for row in ranking.rows]
    return render(
        "compare.html",
        title=title,
        runs=sum(len(row.results) for row in rows),
        configurations=len(rows),
        warnings=comparison.warnings,
        sections=[_section(ranking) for ranking in comparison.rankings],
        confidence=report.CONFIDENCE,
        colours=_COLOURS,
        curves=_CURVES,
    )


def _section(ranking: Ranking) -> dict[str, Any]:
    drawn = _drawn(ranking)
    styles = [f"c{place}" if place < _COLOURS else "muted" for place in range(len(ranking.rows))]
    for index, place in enumerate(drawn):
        styles[place] += f" s{index}"
    cells = [report.figures(ranking, row) for row in ranking.rows]
    scale = Axis([list(row.scores.values()) for row in ranking.rows], 4, 136, log=False)
    rows = [
        {
            "style": style,
            "name": row.names,
            "settings": report.settings(ranking, row),
            "figures": figures,
            "standing": report.standing(ranking, row),
            "mishaps": report.mishaps(row),
            "seeds": scale(list(row.scores.values())).tolist(),
        }
        for row, style, figures in zip(ranking.rows, styles, cells, strict=True)
    ]
    return {
        "columns": [column for column in report.filled(cells) if column != "note"],
        "heading": report.heading(ranking),
        "verdict": report.verdict(ranking),
        "command": report.repeat(ranking),
        "keys": ranking.keys,
        "named": any(row["name"] for row in rows),
        "rows": rows,
        "drawn": len(drawn),
        "curves": list(_curve_charts(ranking, drawn, styles)),
        "effects": [found for key in ranking.keys if (found := _effect(ranking, key, styles))],
    }


def _drawn(ranking: Ranking) -> list[int]:
    """The leaders, and an even spread of the rest down to the very last."""
    count = len(ranking.rows)
    if count <= _CURVES:
        return list(range(count))
    rest = np.linspace(_COLOURS, count - 1, _CURVES - _COLOURS).round().astype(int)
    return [*range(_COLOURS), *rest.tolist()]


def _curve_charts(ranking: Ranking, drawn: Sequence[int], styles: Sequence[str]) -> Iterator[Chart]:
    main = ranking.rows[0].example.summary.get("metric") or ranking.metric
    scores = [ranking.metric.replace("test/", "val/"), main, "val/loss"]
    starts = ("train/loss", "grad/norm", "grad/clip_rate")
    curves = {
        place: [_read(result, scores, starts) for result in ranking.rows[place].results[:_SEEDS]]
        for place in reversed(drawn)
    }
    found = {name: None for runs in curves.values() for run in runs for name in run}
    names = scores + [name for start in starts for name in found if name.startswith(start)]
    for name in dict.fromkeys(names):
        series = [
            _over_seeds(
                ranking.rows[place], [run[name] for run in runs if name in run], styles[place]
            )
            for place, runs in curves.items()
            if any(name in run for run in runs)
        ]
        if series and ("clip_rate" not in name or any(np.any(each.y) for each in series)):
            captions = {
                "grad/norm_max": "The largest gradient norm in each window.",
                "grad/norm": "The mean gradient norm, before clipping.",
                "grad/clip_rate": "The share of updates that were clipped.",
            }
            caption = next((text for key, text in captions.items() if name.startswith(key)), "")
            yield chart(name, series, caption=caption, log_y="loss" in name or "norm" in name)


def _read(result: Result, names: Sequence[str], starts: tuple[str, ...]) -> Curves:
    try:
        table = result.run.table("metrics").read()
    except ConfigError as error:
        log.warning("%s", error)
        return {}
    if table is None:
        return {}
    # Through lists, because Arrow's own conversion to NumPy imports pandas.
    points: dict[str, dict[int, float]] = {}
    for name, step, value in zip(
        *(table[c].to_pylist() for c in ("name", "step", "value")), strict=True
    ):
        if name in names or (name.startswith(starts) and not name.startswith("grad/norm_clipped")):
            points.setdefault(name, {})[step] = value
    return {
        name: (np.array(list(curve)), np.array(list(curve.values())))
        for name, curve in points.items()
    }


def _over_seeds(row: Row, runs: Sequence[tuple[np.ndarray, np.ndarray]], style: str) -> Series:
    """At each step, the mean and range of the seeds that got that far."""
    steps = np.unique(np.concatenate([steps for steps, _ in runs]))
    values = np.array([np.interp(steps, x, y, left=np.nan, right=np.nan) for x, y in runs])
    finite = np.isfinite(values)
    values[~finite] = np.nan
    with np.errstate(all="ignore"):
        mean = np.nansum(values, axis=0) / finite.sum(axis=0)
    if len(runs) == 1 or "muted" in style:
        return Series(row.label, steps, mean, style)
    return Series(row.label, steps, mean, style, np.fmin.reduce(values), np.fmax.reduce(values))


def _effect(ranking: Ranking, key: str, styles: Sequence[str]) -> Chart | None:
    """Every run's score against one setting."""
    rows = [
        (row, style)
        for row, style in zip(ranking.rows, styles, strict=True)
        if row.estimate and key in row.settings
    ]
    values = [row.settings[key] for row, _ in rows]
    if len(set(map(as_shown, values))) < 2:
        return None
    numeric = all(type(value) in (int, float) and np.isfinite(value) for value in values)
    # A few values read best evenly spaced, each under its own name.
    categories = list(
        dict.fromkeys(map(as_shown, sorted(values, key=None if numeric else as_typed)))
    )
    if numeric and len(categories) > 6:
        categories = []
    places = [categories.index(as_shown(value)) for value in values] if categories else values
    series, best, sharing, left = [], {}, Counter(places), Counter(places)
    for (row, style), place in reversed(list(zip(rows, places, strict=True))):
        assert row.estimate
        best[place] = row.estimate.mean
        scores = list(row.scores.values())
        # Configurations with the same value stand side by side, the best on the left.
        shift = 0.6 * (left[place] / (sharing[place] + 1) - 0.5) if categories else 0
        left[place] -= 1
        series.append(Series(row.label, [place + shift] * len(scores), scores, style, dots=True))
    caption = "A dot for each run."
    if numeric and (len(best) < len(rows) or len(ranking.keys) == 1):
        xs, caption = sorted(best), "A dot for each run, a line through the best means."
        series.insert(0, Series("best mean", xs, [best[x] for x in xs], "guide"))
    return chart(
        f"{ranking.metric} by {key}",
        series,
        caption=caption,
        x_label=key,
        log_x=not categories and min(values) > 0,
        log_y=not ranking.maximize,
        categories=categories,
    )
