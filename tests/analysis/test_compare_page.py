import math

import numpy as np
import pytest
from fabricate import make_run

from runner.analysis.charts import BOTTOM, LEFT, RIGHT, TOP, Axis, Series, chart
from support import cli, figure, open_offline

HOSTILE = "<b>x</b><script>alert(1)</script>\"'></title>{{7}}"


def curves(scale):
    names = ("train/loss", "grad/norm", "val/accuracy")
    return [(step, name, scale / step) for step in range(1, 30) for name in names]


def visit(page):
    assert cli("compare", "--html", "page.html").code == 0
    return open_offline(page)


@pytest.mark.slow
def test_the_page_shows_the_ranking_and_its_charts_with_no_network(page):
    for rate, score in [(0.1, 0.7), (0.01, 0.9), (0.001, 0.8)]:
        for seed in range(3):
            override = f"optimizer.learning_rate={rate}"
            make_run(override, seed=seed, score=score + seed / 1000, points=curves(score + seed))
    make_run("optimizer.learning_rate=9", status="diverged", points=curves(math.inf))
    events = visit(page)
    assert page.locator("td.setting").all_inner_texts() == ["0.01", "0.001", "0.1", "9"]
    assert page.locator(".badge").all_inner_texts() == ["winner", "worse", "worse", "1 diverged"]
    for title in ("val/accuracy", "train/loss", "grad/norm"):
        lines = figure(page, title).locator("polyline").all()
        assert [line.bounding_box()["width"] > 200 for line in lines] == [True] * 3

    effect = figure(page, "val/accuracy by optimizer.learning_rate")
    assert effect.locator("circle").count() == 9
    first, second, third = (effect.locator(f".c{i} circle").first.bounding_box() for i in range(3))
    assert first["y"] < second["y"] < third["y"]
    assert second["x"] < first["x"] < third["x"]

    page.locator("tbody tr").first.hover()
    page.locator(".mark.c1").first.evaluate("mark => mark.getAnimations().forEach(a => a.finish())")
    opacity = "mark => +getComputedStyle(mark).opacity"
    assert page.locator(".mark.c1").first.evaluate(opacity) < 0.5
    assert page.locator(".mark.c0").first.evaluate(opacity) == 1

    page.set_viewport_size({"width": 380, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 380
    assert events == []


def test_markup_in_a_name_a_setting_or_a_metric_stays_text(page):
    points = [(step, f"train/loss/{HOSTILE}", 1.0) for step in (1, 2)]
    make_run(f"name={HOSTILE}", "optimizer=adamw", f"no_decay={HOSTILE}", points=points)
    make_run("name==1+1", "optimizer=adamw", "no_decay=<b>y", score=0.5)
    events = visit(page)
    assert page.locator("b, script").count() == 0
    assert page.locator("td.setting").all_inner_texts() == [HOSTILE, HOSTILE, "=1+1", "<b>y"]
    assert figure(page, f"train/loss/{HOSTILE}").count() == 1
    assert events == []


def test_thinning_a_long_curve_keeps_a_single_spike_and_dip():
    values = np.ones(1_000_000)
    values[[123_457, 765_433]] = 100, 0
    [mark] = chart("", [Series("", np.arange(len(values)), values)]).marks
    heights = [float(point.split(",")[1]) for point in mark.line.split()]
    assert len(heights) < 400
    assert len(set(heights)) == 3


@pytest.mark.parametrize(
    "values",
    [[], [math.nan], [0, 0], [5], [0, 1e-30, 1e38], [-1, 1e308], [1, 1 + 1e-15], [math.inf, 2, 90]],
)
@pytest.mark.parametrize("log", [False, True])
def test_any_values_fit_inside_the_frame(values, log):
    drawn = chart("", [Series("", range(len(values)), values, dots=True)], log_y=log)
    [mark] = drawn.marks
    assert len(mark.dots) == np.isfinite(values).sum()
    assert all(LEFT <= x <= RIGHT and TOP <= y <= BOTTOM for x, y in mark.dots)
    assert 2 <= len(drawn.y_ticks) <= 10


def test_ticks_stand_where_their_values_are():
    axis = Axis([[0.001, 10]], 0, 432, log=True)
    assert axis.ticks() == [(16, "0.001"), (116, "0.01"), (216, "0.1"), (316, "1"), (416, "10")]
