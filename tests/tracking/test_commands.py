"""`runner train` and `runner sync` with their uploading process."""

import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from fabricate import make_run, make_sweep
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.http_artifact_repo import HttpArtifactRepository

import runner
from runner.tracking import service
from runner.tracking.connection import Connection
from runner.tracking.uploader import Uploader
from support import RUNNER, cli, is_alive, request, store, wait_for, write


@pytest.fixture
def closed_port():
    """Ours, so that nothing else can answer on it, but not listening."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


@pytest.mark.slow
def test_runs_made_at_different_times_share_a_store_that_has_every_logged_point(train):
    tracked = runner.train(["train.steps=40", "compile=graph"], quiet=True)
    offline = train("train.steps=40", "compile=graph", "seed=1")
    assert len(store()[1]) == 1
    result = cli("sync", tracked.dir, offline.dir)
    assert result.out == "MLflow is up to date with 2 of 2 runs and sweeps.\n"
    client, runs = store()
    by_id = {stored.data.tags["runner.run_id"]: stored for stored in runs}
    assert len(runs) == 2
    for run in (tracked, offline):
        stored, rows = by_id[run.summary["run_id"]], run.table("metrics").read().to_pylist()
        points = [
            (point.key, point.step, point.value)
            for key in stored.data.metrics
            for point in client.get_metric_history(stored.info.run_id, key)
        ]
        assert sorted(points) == sorted((r["name"], r["step"], r["value"]) for r in rows)
        assert {"train/loss", "grad/norm", "val/accuracy"} <= stored.data.metrics.keys()
        assert stored.info.status == "FINISHED"
    assert [path.name for path in Path.cwd().iterdir()] == ["outputs"]


def test_runs_with_tracking_none_are_sent_only_when_asked_for(uploads_in_process):
    def sent():
        return {stored.data.tags["runner.run_id"] for stored in store()[1]}

    private, sweep = make_run("tracking=none"), make_sweep("seed=0,1")
    job = make_run("tracking=none", inside=sweep)
    result = cli("sync")
    assert (result.code, "Left out 2 with tracking=none" in result.err) == (0, True)
    assert not Path("outputs/mlflow.db").exists()
    expected = {make_run().summary["run_id"]}
    for words, added in [
        ([], []),
        (["tracking.artifacts=best"], []),
        ([sweep.dir], [sweep, job]),
        (["tracking=mlflow"], [private]),
    ]:
        assert cli("sync", *words).code == 0
        expected |= {folder.summary["run_id"] for folder in added}
        assert sent() == expected


@pytest.mark.slow
def test_processes_that_create_the_store_at_once_all_succeed_and_make_each_run_once():
    sweep = make_sweep("seed=0,1")
    jobs = [make_run(inside=sweep, seed=seed, points=[(1, "loss", seed)]) for seed in range(2)]
    targets = [job.dir for job in jobs] + [sweep.dir]
    racers = [subprocess.Popen([*RUNNER, "sync", target]) for target in targets]
    assert [racer.wait(600) for racer in racers] == [0] * 3
    runs = store()[1]
    assert sorted(run.data.metrics.get("loss", -1) for run in runs) == [-1, 0, 1]
    assert {run.info.status for run in runs} == {"FINISHED"}


TRAINER = """
import sys, time
from runner.runs.run import Run
from runner.tracking.uploader import Uploader
run = Run(sys.argv[1])
with Uploader() as uploader, run.owned():
    uploader.watch(run.dir, run.config)
    time.sleep(600)
"""


@pytest.mark.slow
def test_a_killed_trainer_leaves_a_killed_run_and_no_process(monkeypatch, uploads_in_process):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "false")
    run = make_run(status="running", points=[(1, "loss", 1.0)])
    trainer = subprocess.Popen([sys.executable, "-c", TRAINER, run.dir])
    try:
        wait_for((run.dir / "mlflow.json").exists)
        [child] = psutil.Process(trainer.pid).children()
        assert child.environ()["MLFLOW_DISABLE_TELEMETRY"] == "true"
        assert store()[1][0].info.status == "RUNNING"
        assert cli("sync").code == 0  # It doesn't wait for the run's own uploader to finish.
    finally:
        trainer.kill()
        trainer.wait()
    wait_for(lambda: not is_alive(child))
    [stored] = store()[1]
    assert (stored.info.status, stored.data.metrics) == ("KILLED", {"loss": 1.0})


@pytest.mark.parametrize("scheme", ["http", "postgresql"])
@pytest.mark.slow
def test_a_store_that_is_down_costs_a_warning_that_keeps_its_password(
    scheme, closed_port, uploads_in_process
):
    if scheme == "postgresql":
        pytest.importorskip("psycopg2")
    uri = f"{scheme}://me:hun/ter#two@three@127.0.0.1:{closed_port}/mlflow"
    result = cli(
        "train",
        "train.steps=2",
        "compile=eager",
        f"tracking.uri={uri}",
        "tracking.tags.api_key=hunter",
    )
    assert result.code == 0
    assert "Connection refused" in result.err
    assert "Send it later with: runner sync outputs/" in result.err
    assert cli("sync", "tracking.uri=null").code == 0
    assert store()[1][0].data.tags["api_key"] == "***"
    texts = [file.read_bytes() for file in Path.cwd().rglob("*") if file.is_file()]
    texts.append((result.out + result.err).encode())
    assert not [text for text in texts if any(w in text for w in (b"hun/", b"hunter", b"two@"))]


@pytest.mark.slow
def test_sync_fails_when_the_store_is_down_and_says_that_the_password_is_missing(closed_port):
    make_run(f"tracking.uri=http://me:secret@127.0.0.1:{closed_port}")
    damaged = make_run()
    write(damaged.dir / "config.yaml", "{")
    result = cli("sync")
    assert (result.code, result.out) == (1, "MLflow is up to date with 0 of 2 runs and sweeps.\n")
    assert "give tracking.uri again" in result.err
    assert f"Can't read {damaged.dir}" in result.err


REFUSALS = [
    (429, b"Slow down"),
    (503, b""),
    (429, b'{"error_code": "REQUEST_LIMIT_EXCEEDED"}'),
    (503, b'{"message": "no healthy upstream"}'),
]


@pytest.fixture(params=REFUSALS)
def overloaded(request, uploads_in_process, monkeypatch):
    """A server that answers every request with one status, and notes when it was asked."""
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def refuse(self):
            asked.append(clock.now)
            self.rfile.read(int(self.headers["Content-Length"] or 0))
            status, body = request.param
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_POST = do_PUT = refuse

    clock = SimpleNamespace(now=0)
    clock.sleep = lambda seconds: setattr(clock, "now", clock.now + seconds)
    monkeypatch.setattr(service, "time", clock)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", asked
        server.shutdown()


def test_an_overloaded_server_is_asked_once_a_round_and_the_pauses_double(overloaded):
    uri, asked = overloaded
    uploads, pauses = service.Service(), []
    for run in (make_run(), make_run()):
        uploads.watch(str(run.dir), uri, run.config["tracking"])
    for _ in range(6):
        uploads.round(final=False)
        pauses.append(uploads.pause)
    assert (len(asked), pauses) == (6, [2, 4, 8, 16, 32, 32])


def test_the_last_round_waits_for_an_overloaded_server_before_it_gives_up(overloaded):
    uri, asked = overloaded
    make_run(), make_run()
    assert cli("sync", f"tracking.uri={uri}").code == 1
    assert asked == [0, 1, 3, 7, 15]


@pytest.mark.parametrize("overloaded", REFUSALS[:2], indirect=True)
def test_a_refused_upload_of_an_artifact_counts_as_overload_too(overloaded):
    uri, _ = overloaded
    write("file.txt", "text")
    with pytest.raises(MlflowException) as refusal:
        HttpArtifactRepository(f"{uri}/api/2.0/mlflow-artifacts/artifacts").log_artifact("file.txt")
    assert Connection.is_overloaded(refusal.value)


def test_warming_up_writes_nothing():
    with Uploader() as uploader:
        uploader.preload(request().config)
    assert not list(Path.cwd().iterdir())


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["train", "tracking.uri=localhost:5000"], "http://HOST:PORT"),
        (["train", "tracking.uri=./mlruns"], "sqlite:///PATH"),
        (["sync"], "There are no runs"),
        (["sync", "seed=1"], "takes keys under tracking"),
        (["sync", "tracking.url=x"], "no key tracking.url"),
        (["sync", "tracking.artifacts=some"], "best"),
        (["ui"], "runner sync"),
        (["ui", "last"], "whole store"),
    ],
)
def test_bad_input_is_refused_with_the_fix_and_leaves_nothing(words, message):
    result = cli(*words)
    assert result.code == 2
    assert message in result.err
    assert not list(Path.cwd().iterdir())
