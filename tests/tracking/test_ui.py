import contextlib
import os
import socket
import subprocess
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from fabricate import make_run
from playwright.sync_api import expect

from runner.tracking import embedded
from runner.tracking.ui import _wait_until_listening
from support import RUNNER, cli, store


@contextlib.contextmanager
def ui():
    """The address that `runner ui` prints, and its process."""
    with subprocess.Popen(
        [*RUNNER, "ui", "--port=0"], stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            yield process.stdout.readline().strip(), psutil.Process(process.pid)
        finally:
            process.terminate()


def take_screenshot(page, file):
    page.get_by_role("button", name="Close", exact=True).click()
    page.get_by_role("button", name="Toggle sidebar").click()
    page.get_by_placeholder("Search metric charts").fill("grad/(norm|clip_rate|norm_clipped)$")
    page.mouse.move(0, 0)
    page.wait_for_timeout(15_000)
    page.screenshot(path=file, clip={"x": 0, "y": 0, "width": 1500, "height": 660})


@pytest.mark.exhaustive
def test_the_ui_opens_on_a_sweeps_gradient_norms_and_shows_no_dead_run_as_running(
    page, workers_in_threads, uploads_in_process
):
    """With PICTURE set to a file, this also takes the screenshot for the docs."""
    dead = make_run("tracking.experiment=earlier", status="running")  # Its machine went down.
    with dead.owned():
        cli("sync")
    [stored] = store()[1]
    assert stored.info.status == "RUNNING"
    words = ["optimizer=adam,sgd", "clip=none,global_norm", "sweep.workers=1"]
    assert cli("train", "-m", *words).code == 0
    with ui() as (address, process):
        assert address.startswith("http://127.0.0.1:")
        assert store()[0].get_run(stored.info.run_id).info.status == "KILLED"
        page.set_default_timeout(180_000)
        page.route("**/mlflow/assistant/**", lambda route: route.abort())  # It looks for AI tools.
        page.goto(address)
        for optimizer in ("adam", "sgd"):
            for clip in ("none", "global_norm"):
                name = page.get_by_text(f"optimizer={optimizer} clip={clip}", exact=True)
                expect(name.first).to_be_visible(timeout=180_000)
        card = page.get_by_test_id("experiment-view-compare-runs-card").filter(
            has=page.get_by_text("grad/norm", exact=True)
        )
        lines = card.locator("path.js-line[style*='stroke-opacity: 1;']")  # Each has a faint twin.
        expect(lines).to_have_count(4, timeout=180_000)
        assert all(line.bounding_box()["height"] > 10 for line in lines.all())
        if file := os.environ.get("PICTURE"):
            take_screenshot(page, file)
        servers = process.children(recursive=True)
        sockets = [c for p in servers for c in p.net_connections() if c.status == "LISTEN"]
        assert {each.laddr.ip for each in sockets} == {"127.0.0.1"}
    alive = psutil.wait_procs(servers, timeout=30)[1]
    assert not [p for p in alive if p.status() != psutil.STATUS_ZOMBIE]
    assert [path.name for path in Path.cwd().iterdir()] == ["outputs"]


def test_a_taken_port_is_refused():
    embedded.ensure(Path("outputs/mlflow.db").absolute())
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = cli("ui", "--port", taken.getsockname()[1])
    assert result.code == 2
    assert "--port" in result.err


def test_a_server_is_pointed_to_without_its_password():
    result = cli("ui", "tracking.uri=https://me:secret@mlflow.example")
    assert result.code == 0
    assert result.out.endswith("its own UI: https://***@mlflow.example\n")


def test_a_hosted_store_is_pointed_to_and_not_served(monkeypatch):
    monkeypatch.delattr(subprocess, "Popen")
    assert cli("ui", "tracking.uri=databricks").out.endswith("its own UI: databricks\n")


def test_a_server_that_answers_with_an_error_is_not_waited_for():
    # This handler has no method for a POST, and so answers 501.
    with HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler) as broken:
        running_once = SimpleNamespace(poll=iter([None, 1]).__next__)
        assert _wait_until_listening(broken.server_port, running_once)
