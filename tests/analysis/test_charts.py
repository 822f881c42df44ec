import math
from xml.etree import ElementTree

import numpy as np
import pytest

from runner.analysis.charts import Series, line_chart, merged_cells, thinned


def dots(svg):
    marks = (g for g in svg.iterfind(".//{*}g") if "mark" in g.get("class", ""))
    return [(float(u.get("x")), float(u.get("y"))) for g in marks for u in g.iterfind(".//{*}use")]


def y_ticks(svg):
    """The height of each tick, by its label."""
    ticks = (g for g in svg.iterfind(".//{*}g") if g.get("id", "").startswith("ytick"))
    return {g.find(".//{*}text").text: float(g.find(".//{*}use").get("y")) for g in ticks}


def drawn(values, log):
    series = Series("", range(len(values)), values, kind="dots")
    return ElementTree.fromstring(line_chart("", [series], log_y=log).svg)


def test_thinning_a_long_curve_keeps_a_single_spike_and_dip():
    values = np.ones(1_000_000)
    values[[123_457, 765_433]] = 100, 0
    kept = values[thinned(values)]
    assert len(kept) < 400
    assert set(kept) == {0, 1, 100}


def test_a_merged_cell_shows_its_largest_value_where_that_was():
    values = np.full((2, 1000), 1e-3)
    values[1, 332] = 9
    _, first_columns, cells = merged_cells(values)
    [(row, column)] = np.argwhere(cells == 9)
    assert (row, first_columns[column]) == (1, 330)


@pytest.mark.parametrize(
    "values",
    [[], [math.nan], [0, 0], [5], [0, 1e-30, 1e38], [-1, 1e308], [1, 1 + 1e-15], [math.inf, 2, 90]],
)
@pytest.mark.parametrize("log", [False, True])
def test_any_values_fit_inside_the_frame(values, log):
    svg = drawn(values, log)
    width, height = map(float, svg.get("viewBox").split()[2:])
    assert len(dots(svg)) == np.isfinite(values).sum()
    assert all(0 < x < width and 0 < y < height for x, y in dots(svg))
    assert 2 <= len(y_ticks(svg)) <= 10


def test_ticks_stand_where_their_values_are():
    svg = drawn([0.001, 0.01, 0.1, 1, 10], log=True)
    assert list(y_ticks(svg)) == ["0.001", "0.01", "0.1", "1", "10"]
    assert list(y_ticks(svg).values()) == pytest.approx([y for _, y in dots(svg)])


def test_markup_and_dollar_signs_stay_text():
    text = r"<b>$\frac$ &amp; 猫"
    chart = line_chart("", [Series(text, [1, 2], [1, 2])], x_label=text)
    assert list(ElementTree.fromstring(chart.svg).itertext()).count(text) == 2
