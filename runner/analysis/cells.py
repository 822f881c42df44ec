"""Charts made of rectangles: histograms and heat maps."""

import math
from collections.abc import Sequence

import numpy as np

from runner.analysis.charts import (
    BOTTOM,
    LEFT,
    RIGHT,
    TOP,
    Axis,
    Cell,
    Chart,
    Events,
    strokes,
    tick,
)

_BARS = 36
_MAP_ROWS, _MAP_COLUMNS, _MAP_LEFT = 48, 100, 130
_MAP_DECADES = 12
# From low to high, and even in lightness so that it reads without colour too.
_RAMP = np.array([(26, 20, 70), (92, 36, 134), (176, 56, 120), (242, 118, 76), (252, 232, 150)])


def histogram(
    title: str, values: np.ndarray, *, caption: str, x_label: str, events: Sequence[Events] = ()
) -> Chart:
    """The share of the values, which must be finite, in each bar. One value is enough to show."""
    x = Axis([values, *(each.x for each in events)], LEFT, RIGHT, log=True)
    counts, edges = np.histogram(x(values), _BARS, (LEFT, RIGHT))
    y = Axis([[0, 100 * counts.max() / len(values)]], BOTTOM, TOP, log=False)
    floor = float(y([0])[0])
    tops = np.minimum(y(100 * counts / len(values)), floor - 2)
    width = round(edges[1] - edges[0] - 1, 1)
    bars = [
        Cell(round(left, 1), top, width, round(floor - top, 1), "", f"{count:,}")
        for left, top, count in zip(edges[:-1], tops, counts, strict=True)
        if count
    ]
    y_ticks = [(place, f"{text}%") for place, text in y.ticks()]
    marks = [strokes(each, x) for each in events if len(each.x)]
    return Chart(title, caption, x_label, x.ticks(), y_ticks, marks, legend=True, cells=bars)


def heat_map(
    title: str, rows: Sequence[str], steps: np.ndarray, values: np.ndarray, *, caption: str
) -> Chart:
    """Rows by steps, on a log scale. A cell that stands for several values shows the largest."""
    bands = np.unique(np.linspace(0, len(rows), _MAP_ROWS, endpoint=False).astype(int))
    spans = np.unique(np.linspace(0, len(steps), _MAP_COLUMNS, endpoint=False).astype(int))
    merged = np.maximum.reduceat(np.maximum.reduceat(values, bands, 0), spans, 1)
    shown = merged[np.isfinite(merged) & (merged > 0)]
    high = float(shown.max()) if len(shown) else 1.0
    low = float(np.clip(shown.min(initial=high), high / 10**_MAP_DECADES, high / 10))
    with np.errstate(all="ignore"):
        heat = np.nan_to_num(np.log(merged / low) / math.log(high / low), nan=1).clip(0, 1)

    ends = np.append(steps[spans[1:] - 1], steps[-1])
    start = max(2 * ends[0] - ends[1], 0) if len(ends) > 1 else 0
    x = Axis([[start, steps[-1]]], _MAP_LEFT, RIGHT, log=False)
    edges, height = x(np.append(start, ends)), (BOTTOM - TOP) / len(bands)
    cells = [
        Cell(
            edges[column],
            round(TOP + row * height, 1),
            round(edges[column + 1] - edges[column] + 0.4, 1),
            round(height + 0.4, 1),
            _colour(heat.item(row, column)) if merged[row, column] else "var(--grey)",
            f"{rows[bands[row]]}, step {ends[column]:,}: {merged[row, column]:.3g}",
        )
        for row, column in np.ndindex(merged.shape)
    ]
    names = [rows[row] if len(rows[row]) <= 17 else f"…{rows[row][-16:]}" for row in bands]
    y_ticks = [(round(TOP + (row + 0.5) * height, 1), name) for row, name in enumerate(names)]
    ramp = [_colour(stop / (len(_RAMP) - 1)) for stop in range(len(_RAMP))]
    return Chart(
        title,
        caption + (" Grey is 0." if (merged == 0).any() else ""),
        "step",
        x.ticks(),
        y_ticks[:: math.ceil(len(names) / 16)],
        [],
        frame=(_MAP_LEFT, RIGHT, TOP, BOTTOM),
        cells=cells,
        scale=(tick(float(f"{low:.2g}")), ramp, tick(float(f"{high:.2g}"))),
    )


def _colour(heat: float) -> str:
    stops = np.linspace(0, 1, len(_RAMP))
    return "#" + "".join(f"{round(np.interp(heat, stops, channel)):02x}" for channel in _RAMP.T)
