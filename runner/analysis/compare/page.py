"""The page of a comparison: its tables, learning curves, and the metric against each setting."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from runner.analysis.charts import Chart, Series, line_chart
from runner.analysis.compare import report
from runner.analysis.compare.groups import as_shown, as_typed
from runner.analysis.compare.ranking import Ranking, Row
from runner.analysis.curves import Curve, read_curves
from runner.analysis.page import render
from runner.errors import ConfigError

log = logging.getLogger(__name__)

_COLOURS = 8
# More lines than this can't be told apart, and a large sweep would wait for them to be read.
_CURVES, _SEEDS = 24, 10
# The training metrics that are drawn, for every role, with their captions.
_DRAWN = {
    "train/loss": "",
    "grad/norm": "The mean gradient norm, before clipping.",
    "grad/norm_max": "The largest gradient norm in each window.",
    "grad/clip_rate": "The share of updates that were clipped.",
}


def html(rankings: Sequence[Ranking], warnings: Sequence[str], title: str) -> str:
    """The whole page."""
    sections = [_section(ranking) for ranking in rankings]
    return render("compare.html", title=title, warnings=warnings, sections=sections, report=report)


def _section(ranking: Ranking) -> dict[str, Any]:
    rows = ranking.rows
    # The leaders, and an even spread of the rest down to the very last.
    spread = np.linspace(_COLOURS, len(rows) - 1, _CURVES - _COLOURS).round()
    drawn = [row for place, row in enumerate(rows) if place < _COLOURS or place in spread]
    styles = {row: f"c{place}" if place < _COLOURS else "muted" for place, row in enumerate(rows)}
    styles |= {row: f"{styles[row]} s{index}" for index, row in enumerate(drawn)}
    return {
        "ranking": ranking,
        "styles": styles,
        "cells": [report.cells(ranking, row) for row in rows],
        "scores": sorted(score for row in rows for score in row.scores.values()),
        "drawn": drawn,
        "curves": list(_curve_charts(ranking, drawn, styles)),
        "effects": [chart for key in ranking.keys if (chart := _effect(ranking, key, styles))],
    }


def _curve_charts(
    ranking: Ranking, drawn: Sequence[Row], styles: Mapping[Row, str]
) -> Iterator[Chart]:
    curves: dict[str, dict[Row, list[Curve]]] = defaultdict(lambda: defaultdict(list))
    main = ranking.leader.example.summary.get("metric") or ranking.metric
    scores = [ranking.metric, *ranking.others, main, "val/loss"]
    captions = dict.fromkeys((name.replace("test/", "val/") for name in scores), "") | _DRAWN
    for row in reversed(drawn):
        for result in row.results[:_SEEDS]:
            try:
                for name, curve in read_curves(result.run).items():
                    curves[name][row].append(curve)
            except ConfigError as error:
                log.warning("%s", error)
    for stem, caption in captions.items():
        for name in (name for name in curves if f"{name}/".startswith(f"{stem}/")):
            series = [_over_seeds(row, runs, styles[row]) for row, runs in curves[name].items()]
            if stem != "grad/clip_rate" or any(np.any(each.y) for each in series):
                yield line_chart(
                    name, series, caption=caption, log_y="loss" in stem or "norm" in stem
                )


def _over_seeds(row: Row, runs: Sequence[Curve], style: str) -> Series:
    """At each step, the mean and range of the seeds that got that far."""
    steps = np.unique(np.concatenate([run.step for run in runs]))
    values = np.ma.masked_invalid([np.interp(steps, *run, np.nan, np.nan) for run in runs])
    mean, *band = (pick(values, axis=0).filled(np.nan) for pick in (np.mean, np.min, np.max))
    banded = len(runs) > 1 and "muted" not in style
    return Series(row.label, steps, mean, style, band=band if banded else ())


def _effect(ranking: Ranking, key: str, styles: Mapping[Row, str]) -> Chart | None:
    """Every run's score against one setting."""
    rows = [row for row in ranking.rows if row.scores and key in row.settings]
    values = [row.settings[key] for row in rows]
    numeric = all(type(value) in (int, float) and np.isfinite(value) for value in values)
    names = list(dict.fromkeys(map(as_shown, sorted(values, key=None if numeric else as_typed))))
    if len(names) < 2:
        return None
    # A few values read best evenly spaced, each under its own name.
    categories = [] if numeric and len(names) > 6 else names
    xs = [names.index(as_shown(value)) for value in values] if categories else values
    # The best come last, so they are drawn on top, and are those that the line goes through.
    placed, caption = list(zip(xs, rows, strict=True))[::-1], "A dot for each run."
    series = [
        Series(row.label, [x] * len(row.scores), list(row.scores.values()), styles[row], "dots")
        for x, row in placed
    ]
    best = {x: row.estimate.mean for x, row in placed}
    if numeric and (len(best) < len(rows) or len(ranking.keys) == 1):
        line = np.array(sorted(best.items()))
        series.insert(0, Series("best mean", line[:, 0], line[:, 1], "guide"))
        caption = "A dot for each run, a line through the best means."
    return line_chart(
        f"{ranking.metric} by {key}",
        series,
        caption=caption,
        x_label=key,
        log_x=not categories and min(values) > 0,
        log_y=not ranking.maximize,
        categories=categories,
    )
