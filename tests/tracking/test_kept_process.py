"""One uploading process for many uploaders."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest
from fabricate import log, make_run

from runner.tracking import process
from runner.tracking.store import embedded_uri
from runner.tracking.uploader import Uploader
from support import is_alive, store, wait_for


@pytest.fixture(autouse=True)
def no_kept_process():
    process.close_kept()
    yield
    process.close_kept()


def services():
    children = psutil.Process().children()
    return [c for c in children if is_alive(c) and "runner.tracking.service" in c.cmdline()]


def upload(run):
    with Uploader(keep=True) as uploader:
        uploader.watch(run.dir, run.config)
    assert not uploader.failures


def losses(output_dir="outputs"):
    """From a copy, since MLflow's client in this process would go on reading a deleted store."""
    client, runs = store(shutil.copytree(output_dir, Path(tempfile.mkdtemp(dir="."), "copy")))
    assert {run.info.status for run in runs} == {"FINISHED"}
    histories = (client.get_metric_history(run.info.run_id, "loss") for run in runs)
    return [[p.value for p in sorted(points, key=lambda p: p.step)] for points in histories]


@pytest.mark.slow
def test_one_process_serves_a_run_that_goes_on_a_deleted_store_and_another_folder(monkeypatch):
    Path("first").mkdir()
    monkeypatch.chdir("first")
    run = make_run(points=[(1, "loss", 1.0)])
    upload(run)
    started = services()
    assert (losses(), len(started)) == ([[1]], 1)

    with Uploader(keep=True) as uploader:
        (run.dir / "mlflow.json").unlink()
        uploader.watch(run.dir, run.config)
        wait_for((run.dir / "mlflow.json").exists)  # The service has seen it as ended.
        log(run, [(2, "loss", 2.0)])
    assert losses() == [[1, 2]]

    shutil.rmtree("outputs")
    upload(make_run(points=[(1, "loss", 3.0)]))
    assert losses() == [[3]]

    monkeypatch.chdir("..")
    shutil.rmtree("first")
    upload(make_run(points=[(1, "loss", 4.0)]))
    assert (losses(), services()) == ([[4]], started)


@pytest.mark.parametrize("change", ["killed", "MLFLOW_EXPERIMENT_NAME", "AWS_PROFILE"])
def test_a_process_that_died_or_has_an_outdated_environment_is_replaced(change, monkeypatch):
    uri, own = embedded_uri(Path("outputs")), change != "AWS_PROFILE"
    process.keep(first := process.take(uri, own))
    assert process.take(uri, own) is first
    process.keep(first)
    if change == "killed":
        [child] = wait_for(services)  # Its command line shows only once it has started.
        child.kill()
        wait_for(lambda: not is_alive(child))
    else:
        monkeypatch.setenv(change, "other")
    process.keep(second := process.take(uri, own))
    assert (second is first, len(wait_for(services))) == (False, 1)


FORKS = """
import os, sys
from runner.tracking import process
process.keep(first := process.take("", True))
if not os.fork():
    print(first.released, flush=True)
sys.stdin.read()
"""


@pytest.mark.slow
def test_it_ends_with_a_killed_caller_though_a_forked_child_lives_on():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", FORKS], **pipes) as caller:
        assert caller.stdout.readline() == b"True\n"
        children = psutil.Process(caller.pid).children()
        forked, service = sorted(children, key=lambda child: os.getsid(child.pid) == child.pid)
        caller.kill()
        wait_for(lambda: not is_alive(service))
        assert is_alive(forked)
