import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import urllib.request
from importlib import metadata
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from table_samples import as_csv, houses, keys, save

import runner
from runner.config.overrides import parse
from runner.deploy import mlflow_model
from runner.runs.run import Sweep
from runner.tracking.store import embedded_uri
from support import cli, request, store, wait_for

SHORT = ("train.steps=4", "compile=graph")


@contextlib.contextmanager
def served(model, uri):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    # MLflow starts uvicorn by name.
    installed = metadata.files("uvicorn")
    scripts = next(file for file in installed if file.name == "uvicorn").locate().resolve().parent
    path = f"{scripts}{os.pathsep}{os.environ['PATH']}"
    options = ["-m", model, "--env-manager", "local", "--host", "127.0.0.1", "--port", str(port)]
    server = subprocess.Popen(
        [sys.executable, "-m", "mlflow", "models", "serve", *options],
        env=os.environ | {"MLFLOW_TRACKING_URI": uri, "PATH": path},
        start_new_session=True,
    )
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def is_up():
        assert server.poll() is None
        with contextlib.suppress(OSError):
            return direct.open(f"http://127.0.0.1:{port}/ping", timeout=60).status == 200

    def post(body, kind):
        address = f"http://127.0.0.1:{port}/invocations"
        reply = direct.open(
            urllib.request.Request(address, body.encode(), {"Content-Type": kind}), timeout=120
        )
        return pd.DataFrame(json.load(reply)["predictions"])

    try:
        wait_for(is_up, 400)
        yield post
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


@pytest.mark.slow
def test_a_finished_runs_best_model_is_registered_and_served(monkeypatch):
    import mlflow

    rows = houses()
    options = ["train.steps=300", "optimizer.learning_rate=0.02", "average.decay=0.5"]
    assert cli("train", *keys(save(as_csv(rows))), *options, "name=a", "compile=graph").code == 0
    best = runner.Run("outputs/a").summary["best"]
    assert best["step"] < 300
    cli("predict", "a", "t.csv", "--output", "p.csv")
    expected, frame = pd.read_csv("p.csv"), pd.read_csv("t.csv")

    client, [run] = store()
    uri = embedded_uri(Path("outputs"))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    mlflow.register_model(f"runs:/{run.info.run_id}/model", "houses")
    signature = mlflow.models.get_model_info("models:/houses/1").signature
    assert signature.inputs.input_names() == ["Area (m²)", "price", "rooms", "Sold On", "Town"]
    assert signature.outputs.input_names() == list(expected)
    with served("models:/houses/1", uri) as post:
        records = f'{{"dataframe_records": {frame.to_json(orient="records")}}}'
        for answer in (post(records, "application/json"), post(as_csv(rows), "text/csv")):
            pd.testing.assert_frame_equal(answer, expected, atol=1e-5)

    file = client.download_artifacts(run.info.run_id, "classes/val_confusion.csv", ".")
    matrix = pd.read_csv(file, index_col=0).to_numpy()
    assert np.trace(matrix) / matrix.sum() == pytest.approx(best["metrics"]["val/accuracy"])


@pytest.mark.slow
def test_only_a_finished_tracked_run_outside_a_sweep_has_a_model(launcher):
    def has_model(run):
        mlflow_model.finish(run.dir)
        return (run.dir / "artifacts/model/MLmodel").exists()

    for overrides in (["tracking=none"], ["tracking.artifacts=none"]):
        assert not has_model(launcher.train(request(*SHORT, *overrides)))
    run = launcher.train(request(*SHORT))
    assert has_model(run)
    launcher.resume(run, parse(["train.steps=10000000", "train.max_time=0.001"]))
    assert run.summary["status"] == "interrupted" and not has_model(run)

    sweep = Sweep.create(Path("outputs/sweep").absolute(), {}, {})
    job = launcher.train(request(*SHORT), sweep.dir / "0000")
    assert job.summary["status"] == "finished" and not has_model(job)
    assert "runner sync" in cli("export", job.dir, "--format", "mlflow").out and has_model(job)


@pytest.mark.usefixtures("uploads_in_process")
def test_a_model_that_cannot_be_saved_fails_the_command(monkeypatch):
    def save(model, path):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("keras.Model.save", save)
    result = cli("train", *SHORT, "name=a")
    assert result.code == 1 and "No space left on device" in result.out + result.err
    assert "MLflow gets no model" in json.dumps(runner.Run("outputs/a").summary)
    assert cli("evaluate", "a").code == 0
