"""Charts for HTML pages. Matplotlib draws them as SVG, and the page's style sheet colours them."""

import contextlib
import io
import math
import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from markupsafe import Markup
from matplotlib import colors, style, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from runner.terminal import rounded

Numbers = Sequence[float] | np.ndarray

_STYLE = {
    "figure.figsize": (6, 3.4),
    "figure.subplot.bottom": 0.16,
    "figure.subplot.top": 0.97,
    "figure.subplot.right": 0.96,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "font.size": 11,
    "lines.markersize": 5,
    "svg.fonttype": "none",  # Text stays text, which can be searched and needs no font.
    "svg.hashsalt": "runner",
    "text.parse_math": False,
}
_LARGEST = 1e100  # Matplotlib's ticks overflow near the largest float.
_BUCKETS, _BARS, _MAP_ROWS, _MAP_COLUMNS, _MAP_LABELS = 150, 36, 48, 100, 16


@dataclass(frozen=True)
class Series:
    """One thing in a chart. `ticks` and `rules` are short and tall marks at `x`, and have no `y`.

    `style` holds CSS classes: `c0` to `c7` are the palette. A line may have a `band`, low to high.
    """

    label: str
    x: Numbers
    y: Numbers = ()
    style: str = "c0"
    kind: Literal["line", "dots", "ticks", "rules"] = "line"
    band: Sequence[Numbers] = ()


@dataclass
class Chart:
    """What `templates/chart.html` shows. `series` are those that are drawn."""

    title: str
    caption: str
    series: list[Series] = field(default_factory=list)
    svg: Markup = field(default_factory=Markup)


def line_chart(
    title: str,
    series: Sequence[Series],
    *,
    caption: str = "",
    x_label: str = "step",
    log_x: bool = False,
    log_y: bool = False,
    categories: Sequence[str] = (),
    limit: float = math.inf,
) -> Chart:
    """Later series are on top. With `categories`, x is a position in that list.

    Values beyond ±`limit` are drawn there, so that they don't flatten the rest. An axis is
    logarithmic only if its values suit that.
    """
    heights = np.concatenate([part for each in series for part in (each.y, *each.band)])
    heights = heights[np.isfinite(heights)]
    chart, limit = Chart(title, caption), min(limit, _LARGEST)
    floor = -limit
    if (np.abs(heights) > limit).any():
        chart.caption += f" Cut off at {rounded(limit)}."
    with _drawing(chart, x_label) as axes:
        if log_x:
            _try_log_scale(axes, "x", np.concatenate([each.x for each in series]))
        if log_y and _try_log_scale(axes, "y", heights.clip(max=limit)):
            floor = heights[heights > 0].min()  # Where zeros, such as a dead network's norms, sit.
            chart.caption += " Log scale."
        if categories:
            gap, room = math.ceil(len(categories) / 16), max(4, 56 // len(categories))
            names = [_tail(name, room) for name in categories]
            axes.set_xticks(range(0, len(names), gap), names[::gap])
        for each in series:
            _plot(chart, axes, each, floor, limit)
    return chart


def histogram(title: str, values: np.ndarray, rule: Series, caption: str, x_label: str) -> Chart:
    """The share of the values, which must be finite, in each bar. One value is enough to show."""
    chart = Chart(title, caption)
    with _drawing(chart, x_label) as axes:
        log = _try_log_scale(axes, "x", np.append(values, rule.x))
        scaled = (
            np.log10(values.clip(min=values[values > 0].min(initial=_LARGEST))) if log else values
        )
        counts, edges = np.histogram(scaled, _BARS)
        shares = 100 * np.where(counts, np.maximum(counts, counts.max() / 100), 0) / len(values)
        axes.stairs(shares, 10**edges if log else edges, fill=True, color="#2f74e0")
        axes.yaxis.set_major_formatter("{x:g}%")
        _plot(chart, axes, rule)
    return chart


def heat_map(
    title: str, rows: Sequence[str], steps: np.ndarray, values: np.ndarray, caption: str
) -> Chart:
    """Rows by steps, on a log scale. A cell that stands for several values shows the largest."""
    first_rows, first_columns, cells = merged_cells(values)
    high = cells.max() or 1.0
    low = np.clip(cells[cells > 0].min(initial=high), high / 1e12, high / 10)
    chart = Chart(title, caption + (" Grey is 0." if (cells == 0).any() else ""))
    ends = np.append(steps[first_columns[1:] - 1], steps[-1])
    edges = np.append(max(2 * ends[0] - ends[1], 0) if len(ends) > 1 else 0, ends)
    with _drawing(chart, "step", left=0.26) as axes:
        scale, down = colors.LogNorm(low, high), -np.arange(len(cells) + 1)
        mesh = axes.pcolormesh(edges, down, cells, cmap="magma", norm=scale, rasterized=True)
        mesh.set_cmap(mesh.cmap.with_extremes(bad="grey"))
        axes.figure.colorbar(mesh, format="{x:g}").minorticks_off()
        gap = math.ceil(len(cells) / _MAP_LABELS)
        axes.set_yticks(down[:-1:gap] - 0.5, [_tail(rows[row], 17) for row in first_rows[::gap]])
    return chart


def merged_cells(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The first row and column of each block of a matrix, and the blocks' largest values."""
    rows, columns = (
        np.unique(np.linspace(0, size, most, endpoint=False).astype(int))
        for size, most in zip(values.shape, (_MAP_ROWS, _MAP_COLUMNS), strict=True)
    )
    return rows, columns, np.maximum.reduceat(np.maximum.reduceat(values, rows, 0), columns, 1)


def thinned(values: np.ndarray) -> np.ndarray:
    """Few enough positions to draw. Each stretch keeps its highest and lowest, so spikes stay."""
    finite = np.flatnonzero(np.isfinite(values))
    if len(finite) <= 2 * _BUCKETS:
        return finite
    buckets = np.array_split(finite, _BUCKETS)
    ends = [each[pick(values[each])] for each in buckets for pick in (np.argmin, np.argmax)]
    return np.unique([finite[0], *ends, finite[-1]])


@contextlib.contextmanager
def _drawing(chart: Chart, x_label: str, left: float = 0.14) -> Iterator[Axes]:
    """Yields axes, and then stores their SVG in the chart, with each series' classes and label."""

    def described(match: re.Match[str]) -> str:
        series, opening = (
            chart.series[int(match[2])],
            Markup('<g class="mark {} {}"><title>{}</title>'),
        )
        return opening.format(match[1], series.style, series.label)

    # It warns of glyphs that its own font lacks, but the browser is what draws the text.
    with style.context(["default", _STYLE]), warnings.catch_warnings(action="ignore"):
        figure, file = Figure(), io.StringIO()
        figure.subplots_adjust(left=left)
        axes = figure.add_subplot(xlabel=x_label)
        if x_label == "step":
            axes.xaxis.set_major_formatter(ticker.EngFormatter(sep=""))
            axes.locator_params("x", nbins=6, integer=True)
        yield axes
        unsigned = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(file, format="svg", transparent=True, metadata=unsigned)
    svg = "<svg" + file.getvalue().partition("<svg")[2]
    chart.svg = Markup(re.sub(r'<g id="(series|band)(\d+)">', described, svg))


def _plot(chart: Chart, axes: Axes, series: Series, low: float = 0, high: float = 0) -> None:
    x, index = np.asarray(series.x, float), len(chart.series)
    if not len(x):
        return
    chart.series.append(series)
    if series.kind in ("ticks", "rules"):
        apart = np.unique((500 * x / (x.max() or 1)).round(), return_index=True)[1]
        top = 1 if series.kind == "rules" else 0.04
        axes.vlines(x[apart], 0, top, transform=axes.get_xaxis_transform(), gid=f"series{index}")
        return
    y = np.asarray(series.y, float)
    kept = thinned(y) if series.kind == "line" else np.flatnonzero(np.isfinite(y))
    if series.band:
        axes.fill_between(
            x[kept], *np.array(series.band)[:, kept].clip(low, high), gid=f"band{index}"
        )
    shape = "-" if series.kind == "line" and len(kept) > 1 else "o"
    axes.plot(x[kept], y[kept].clip(low, high), shape, gid=f"series{index}")


def _try_log_scale(axes: Axes, name: str, values: np.ndarray) -> bool:
    """Make an axis logarithmic if no value is negative and they span a decade."""
    positive = values[values > 0]
    if not len(positive) or values.min() < 0 or (span := positive.max() / positive.min()) < 10:
        return False
    axes.set(**{f"{name}scale": "log"})
    axis = getattr(axes, f"{name}axis")
    axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if span < 150 else (1,), numticks=7))
    axis.set_major_formatter("{x:g}")
    axis.minorticks_off()
    return True


def _tail(name: str, room: int) -> str:
    return name if len(name) <= room else f"…{name[1 - room :]}"
