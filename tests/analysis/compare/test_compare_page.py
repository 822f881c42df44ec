import math

import pytest
from fabricate import make_run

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
        lines = figure(page, title).locator(".mark.series path").all()
        assert [line.bounding_box()["width"] > 200 for line in lines] == [True] * 3

    effect = figure(page, "val/accuracy by optimizer.learning_rate")
    assert effect.locator(".mark use").count() == 9
    first, second, third = (effect.locator(f".c{i} use").first.bounding_box() for i in range(3))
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


@pytest.mark.slow
def test_markup_in_a_name_a_setting_or_a_metric_stays_text(page):
    points = [(step, f"train/loss/{HOSTILE}", 1.0) for step in (1, 2)]
    make_run(f"name={HOSTILE}", "optimizer=adamw", f"no_decay={HOSTILE}", points=points)
    make_run("name==1+1", "optimizer=adamw", "no_decay=<b>y", score=0.5)
    events = visit(page)
    assert page.locator("b, script").count() == 0
    assert page.locator("td.setting").all_inner_texts() == [HOSTILE, HOSTILE, "=1+1", "<b>y"]
    assert figure(page, f"train/loss/{HOSTILE}").count() == 1
    assert events == []
