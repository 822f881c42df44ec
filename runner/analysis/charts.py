"""Lays out charts in pixels. `templates/chart.html` draws them as SVG, so all text gets escaped."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

WIDTH, HEIGHT = 520, 300
LEFT, RIGHT, TOP, BOTTOM = 58, WIDTH - 22, 10, HEIGHT - 44
_BUCKETS = 150

Numbers = Sequence[float] | np.ndarray


@dataclass(frozen=True)
class Series:
    """A line, with a band from `low` to `high` if they are given, or else dots.

    `style` holds CSS classes: `c0` to `c7` are the palette, and `muted` is grey.
    """

    label: str
    x: Numbers
    y: Numbers
    style: str = "c0"
    low: Numbers | None = None
    high: Numbers | None = None
    dots: bool = False


@dataclass(frozen=True)
class Events:
    """Places along x: ticks above the axis, or with `tall` lines across the chart."""

    label: str
    x: Numbers
    style: str
    tall: bool = False


@dataclass(frozen=True)
class Mark:
    label: str
    style: str
    line: str = ""
    band: str = ""
    dots: list[tuple[float, float]] = field(default_factory=list)
    strokes: str = ""


@dataclass(frozen=True)
class Cell:
    x: float
    y: float
    width: float
    height: float
    colour: str
    label: str = ""


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str
    x_label: str
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    marks: list[Mark]
    size: tuple[int, int] = (WIDTH, HEIGHT)
    frame: tuple[int, int, int, int] = (LEFT, RIGHT, TOP, BOTTOM)
    legend: bool = False
    cells: list[Cell] = field(default_factory=list)
    # A heat map's lowest value, its colours and its highest value.
    scale: tuple[str, list[str], str] | None = None


class Axis:
    """Maps values to pixels. With `log`, it is logarithmic if the values suit that."""

    def __init__(self, values: Iterable[Numbers], start: int, end: int, *, log: bool) -> None:
        joined = np.concatenate([np.asarray(each, float) for each in values])
        finite = joined[np.isfinite(joined)]
        # Zeros, such as the norms of a dead network, sit on the floor of a logarithmic axis.
        positive = finite[finite > 0]
        self.log = bool(
            log and len(positive) and finite.min() >= 0 and positive.max() >= 10 * positive.min()
        )
        scaled = np.log10(positive) if self.log else np.clip(finite, -1e300, 1e300)
        low, high = (float(scaled.min()), float(scaled.max())) if len(scaled) else (0.0, 1.0)
        flat = high - low <= 1e-9 * abs(high)
        margin = (0.05 * abs(high) or 0.5) if flat else 0.04 * (high - low)
        self._low, self._high, self._ends = low - margin, high + margin, (start, end)

    def __call__(self, values: Numbers) -> np.ndarray:
        scaled = np.asarray(values, float)
        if self.log:
            scaled = np.log10(np.maximum(scaled, 1e-320))
        return np.interp(scaled, (self._low, self._high), self._ends).round(1)

    def ticks(self) -> list[tuple[float, str]]:
        if self.log:
            span = self._high - self._low
            decades = range(math.floor(self._low), math.ceil(self._high), math.ceil(span / 7))
            digits = (1, 2, 5) if span < 2.2 else (1,)
            values = [digit * 10.0**decade for decade in decades for digit in digits]
            values = [v for v in values if v and self._low <= math.log10(v) <= self._high]
        else:
            rough = (self._high - self._low) / 6
            decade = 10.0 ** math.floor(math.log10(rough))
            step = next(digit * decade for digit in (1, 2, 5, 10) if digit * decade >= rough)
            multiples = range(math.ceil(self._low / step), math.floor(self._high / step) + 1)
            values = [multiple * step for multiple in multiples]
        return list(zip(self(values).tolist(), map(tick, values), strict=True))


def chart(
    title: str,
    series: Sequence[Series],
    *,
    caption: str = "",
    x_label: str = "step",
    log_x: bool = False,
    log_y: bool = False,
    categories: Sequence[str] = (),
    events: Sequence[Events] = (),
    ceiling: float = math.inf,
    legend: bool = False,
) -> Chart:
    """Later series are drawn on top. With `categories`, x is a position in that list.

    Values above `ceiling` are drawn at the top, so that they don't flatten all the rest.
    """
    edges = [[-0.4, len(categories) - 0.6]]
    across = [each.x for each in series] + [each.x for each in events]
    x = Axis(edges if categories else across, LEFT, RIGHT, log=log_x)
    heights = [part for s in series for part in (s.y, s.low, s.high) if part is not None]
    if any(np.any(np.isfinite(part) & np.greater(part, ceiling)) for part in heights):
        heights = [np.minimum(part, ceiling) for part in heights]
        caption = f"{caption} Cut off above {tick(float(f'{ceiling:.1g}'))}.".lstrip()
    y = Axis(heights, BOTTOM, TOP, log=log_y)
    x_ticks = x.ticks()
    if categories:
        room = max(4, 70 // len(categories))
        names = [name if len(name) <= room else f"…{name[1 - room :]}" for name in categories]
        x_ticks = list(zip(x(range(len(names))).tolist(), names, strict=True))
        x_ticks = x_ticks[:: math.ceil(len(names) / 16)]
    caption = " ".join(filter(None, [caption, "Log scale." if y.log else ""]))
    marks = [_mark(s, x, y) for s in series] + [strokes(e, x) for e in events if len(e.x)]
    return Chart(title, caption, x_label, x_ticks, y.ticks(), marks, legend=legend)


def strokes(events: Events, x: Axis) -> Mark:
    top = TOP if events.tall else BOTTOM - 10
    path = "".join(f"M{across:g} {BOTTOM}V{top}" for across in np.unique(x(events.x).round()))
    return Mark(events.label, events.style, strokes=path)


def _mark(series: Series, x: Axis, y: Axis) -> Mark:
    def points(values: Numbers) -> list[tuple[float, float]]:
        finite = np.isfinite(values)
        xs, ys = x(series.x)[finite], y(values)[finite]
        kept = np.arange(len(ys)) if series.dots else _extremes(ys)
        return list(zip(xs[kept].tolist(), ys[kept].tolist(), strict=True))

    def path(pairs: list[tuple[float, float]]) -> str:
        return " ".join(f"{across:g},{down:g}" for across, down in pairs)

    line = points(series.y)
    if series.dots or len(line) == 1:
        return Mark(series.label, series.style, dots=line)
    band = ""
    if series.low is not None and series.high is not None:
        band = path(points(series.low) + points(series.high)[::-1])
    return Mark(series.label, series.style, path(line), band)


def _extremes(values: np.ndarray) -> np.ndarray:
    """Few enough positions to draw. Each stretch keeps its highest and lowest, so spikes stay."""
    positions = np.arange(len(values))
    if len(values) <= 2 * _BUCKETS:
        return positions
    kept = {0, len(values) - 1}
    for bucket in np.array_split(positions, _BUCKETS):
        kept |= {bucket[values[bucket].argmin()], bucket[values[bucket].argmax()]}
    return np.array(sorted(kept))


def tick(value: float) -> str:
    if 1e4 <= abs(value) < 1e9:
        return f"{value / 1e6:g}M" if abs(value) >= 1e6 else f"{value / 1e3:g}k"
    return f"{value:g}".replace("e-0", "e-").replace("e+0", "e").replace("e+", "e")
