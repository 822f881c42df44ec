from pathlib import Path

import numpy as np
import pytest

from support import cli, figure, open_offline, store

HOSTILE = "<b>x</b><script>alert(1)</script>\"'></title>{{7}}"


def visit(page, run):
    assert cli("diagnose", run.dir, "--html", "page.html").code == 0
    return open_offline(page)


def mark(chart, label):
    return chart.locator(".mark").filter(has_text=label).first


@pytest.mark.slow
def test_a_million_steps_make_a_small_page_that_hides_no_spike(page, recorded):
    norms, skipped = np.ones(1_000_000), np.zeros(1_000_000)
    norms[250_000], norms[750_000], skipped[750_000] = 500, np.nan, 1
    points = [
        (step, f"layer/{name}/kernel/{metric}", 9 if (step, name) == (333_000, HOSTILE) else 1e-3)
        for step in range(1000, 1_000_001, 1000)
        for name in ("first", HOSTILE)
        for metric in ("grad_norm", "weight_norm", "update_ratio")
    ]
    changes = {"grad/norm": norms, "grad/norm_clipped": norms, "grad/skipped": skipped}
    settings = f"name={HOSTILE}", "clip=global_norm", "clip.threshold=1000"
    events = visit(page, recorded(*settings, steps=len(norms), changes=changes, points=points))
    assert Path("page.html").stat().st_size < 1e6
    assert "spiked to 500 at step 250,001" in page.locator("main").inner_text()

    chart = figure(page, "grad/norm")
    line, limit, skip = (
        mark(chart, label).bounding_box() for label in ("each step", "threshold", "skipped")
    )
    assert limit["y"] < line["y"] < limit["y"] + 0.15 * line["height"]
    assert abs((skip["x"] - line["x"]) / line["width"] - 0.75) < 0.02
    labels = figure(page, "Gradient norm by layer").locator("text").all_text_contents()
    assert {"first", f"…{HOSTILE[-16:]}"} <= set(labels)

    assert page.locator("h1").inner_text() == HOSTILE
    assert page.locator("b, script").count() == 0
    page.set_viewport_size({"width": 380, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 380
    assert events == []


@pytest.mark.slow
def test_the_page_stays_in_the_folder_and_goes_to_mlflow(recorded):
    run = recorded("tracking=mlflow")
    assert cli("diagnose", run.dir, "--html", "page.html").code == 0
    client, [stored] = store()
    sent = client.download_artifacts(stored.info.run_id, "diagnose.html", ".")
    pages = [sent, run.dir / "artifacts/diagnose.html"]
    assert {Path(page).read_text() for page in pages} == {Path("page.html").read_text()}


def test_an_untracked_run_stays_out_of_mlflow(recorded):
    assert cli("diagnose", recorded().dir, "--html", "page.html").code == 0
    assert not Path("outputs/mlflow.db").exists()
