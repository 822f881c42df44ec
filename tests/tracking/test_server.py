"""A real `mlflow server` on a real PostgreSQL, both on loopback."""

import base64
import contextlib
import http.client
import http.server
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import pytest
import sqlalchemy
from fabricate import make_run, save_checkpoints
from mlflow import MlflowClient

from runner.runs.run import Run
from runner.tracking import schema
from runner.tracking.store import ENVIRONMENT
from support import RUNNER, cli, wait_for

HOST = "127.0.0.1"


def free_port():
    with socket.create_server((HOST, 0)) as probe:
        return probe.getsockname()[1]


@pytest.fixture(scope="module")
def database():
    pytest.importorskip("psycopg2", reason="needs the extra `postgres`")
    found = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=0
    )
    if not found:
        pytest.skip("needs PostgreSQL, such as Debian's postgresql")
    programs, port = Path(found).resolve().parent, free_port()
    user = "postgres" if os.getuid() == 0 else None  # It refuses to run as root.
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        def call(program, *words):
            command = [programs / program, "-D", "data", *words]
            subprocess.run(command, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)

        call("initdb", "-U", "mlflow", "-A", "trust", "-E", "UTF8", "--no-sync")
        call("pg_ctl", "start", "-l", "log", "-t", "300", "-o", f"-F -h {HOST} -p {port} -k ''")
        try:
            yield f"postgresql+psycopg2://mlflow@{HOST}:{port}/postgres"
        finally:
            call("pg_ctl", "stop", "-m", "immediate")


class Server:
    def __init__(self, database, folder):
        self.port = free_port()
        self.uri = f"http://{HOST}:{self.port}"
        self._database, self._folder = database, folder

    def start(self):
        command = [sys.executable, "-m", "mlflow", "server", "--workers=1", f"--host={HOST}"]
        command += [f"--port={self.port}", f"--backend-store-uri={self._database}"]
        command += [f"--artifacts-destination={self._folder / 'artifacts'}"]
        settings = os.environ | ENVIRONMENT | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
        self._process = subprocess.Popen(
            command, cwd=self._folder, env=settings, start_new_session=True
        )
        wait_for(self._healthy, 600)

    def send(self, number):
        os.killpg(self._process.pid, number)

    def kill(self):
        with contextlib.suppress(ProcessLookupError):
            self.send(signal.SIGKILL)
        self._process.wait()

    def _healthy(self):
        assert self._process.poll() is None
        with (
            contextlib.suppress(OSError),
            contextlib.closing(http.client.HTTPConnection(HOST, self.port)) as connection,
        ):
            connection.request("GET", "/health")
            return connection.getresponse().status == 200
        return False


@pytest.fixture(scope="module")
def server(database, tmp_path_factory):
    server = Server(database, tmp_path_factory.mktemp("server"))
    try:
        server.start()
        yield server
    finally:
        server.kill()


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", HOST)


def stored_runs(uri, experiment):
    client = MlflowClient(uri)
    found = client.get_experiment_by_name(experiment)
    return client.search_runs([found.experiment_id]) if found else []


def stored_points(uri, stored):
    client = MlflowClient(uri)
    return sorted(
        (point.key, point.step, point.value)
        for key in stored.data.metrics
        for point in client.get_metric_history(stored.info.run_id, key)
    )


def logged_points(run):
    return sorted(
        (r["name"], r["step"], r["value"]) for r in run.table("metrics").read().to_pylist()
    )


@pytest.mark.exhaustive
def test_training_outlasts_the_server_and_every_point_arrives_once(server):
    words = ["name=long", "train.steps=100000000", "log.every=2000", "eval.every=10000"]
    words += [
        "log.layers=false",
        "threads=1",
        "compile=graph",
        "model.hidden=[]",
        "tracking.experiment=outage",
    ]
    command = [*RUNNER, "train", *words, f"tracking.uri={server.uri}"]
    run = Run("outputs/long")

    def stored_step():
        runs = stored_runs(server.uri, "outage")
        return max((p.step for r in runs for p in r.data.to_proto().metrics), default=0)

    def trains_on():
        for _ in range(2):
            step = run.summary["step"]
            wait_for(lambda step=step: run.summary["step"] > step)

    with Path("log").open("w") as log:
        trainer = subprocess.Popen(command, stdout=log, stderr=log)
    try:
        wait_for((run.dir / "mlflow.json").exists)
        wait_for(stored_step)
        server.send(signal.SIGSTOP)  # First it accepts requests and never answers,
        trains_on()
        server.kill()  # and then it refuses them.
        trains_on()
        during_outage = run.summary["step"]
        server.start()
        wait_for(lambda: stored_step() >= during_outage)
        trainer.terminate()
        assert trainer.wait(300) == 143
    finally:
        trainer.kill()
    [stored] = stored_runs(server.uri, "outage")
    assert stored_points(server.uri, stored) == logged_points(run)
    assert stored.info.status == "KILLED"
    assert "MLflow lacks" not in Path("log").read_text()
    names = [file.path for file in MlflowClient(server.uri).list_artifacts(stored.info.run_id)]
    assert {"checkpoints", "config.yaml"} <= set(names)


@pytest.fixture
def gate(server, uploads_in_process):
    """A proxy that asks for a password, and loses the first reply for each path in `to_lose`."""
    login = "Basic " + base64.b64encode(b"me:hun/ter#2").decode()

    class Handler(http.server.BaseHTTPRequestHandler):
        def forward(self):
            body = self.rfile.read(int(self.headers["Content-Length"] or 0))
            status, reply = 401, b"Log in first"
            if self.headers["Authorization"] == login:
                with contextlib.closing(http.client.HTTPConnection(HOST, server.port)) as behind:
                    behind.request(self.command, self.path, body, dict(self.headers))
                    response = behind.getresponse()
                    status, reply = response.status, response.read()
            if (action := self.path.rpartition("/")[2]) in proxy.to_lose:
                proxy.to_lose.remove(action)
                return
            self.send_response(status)
            self.send_header("Content-Length", str(len(reply)))
            self.end_headers()
            self.wfile.write(reply)

        do_GET = do_POST = do_PUT = forward

    with http.server.ThreadingHTTPServer((HOST, 0), Handler) as proxy:
        proxy.to_lose = set()
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        yield proxy
        proxy.shutdown()


@pytest.mark.slow
@pytest.mark.parametrize("action", ["create", "log-batch"])
def test_a_lost_reply_makes_no_duplicate_and_the_password_is_kept_nowhere(server, gate, action):
    uri = f"tracking.uri=http://me:hun/ter#2@{HOST}:{gate.server_port}"
    points = [(step, "train/loss", 1 / step) for step in range(1, 1200)]
    run = make_run(uri, f"tracking.experiment={action}", points=points)
    save_checkpoints(run, 1, 2)
    MlflowClient(server.uri).create_experiment(action)
    gate.to_lose.add(action)
    result = cli("sync", uri)
    assert (result.code, gate.to_lose) == (0, set()), result.err
    [stored] = stored_runs(server.uri, action)
    assert stored_points(server.uri, stored) == logged_points(run)
    MlflowClient(server.uri).download_artifacts(stored.info.run_id, "", ".")
    assert Path("checkpoints/best.npz").read_bytes() == run.checkpoints.file(1).read_bytes()
    assert "hun" not in f"{stored.to_dictionary()} {result}"
    assert not [f for f in Path().rglob("*") if f.is_file() and b"hun/ter" in f.read_bytes()]


@pytest.mark.slow
def test_the_environment_logs_in_where_the_password_was_not_stored(server, gate, monkeypatch):
    make_run(f"tracking.uri=http://me:x@{HOST}:{gate.server_port}", "tracking.experiment=login")
    refused = cli("sync")
    assert refused.code == 1
    assert "401" in refused.err
    monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", "me")
    monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", "hun/ter#2")
    assert cli("sync").code == 0
    assert len(stored_runs(server.uri, "login")) == 1


@pytest.mark.slow
def test_the_database_can_be_written_without_a_server(server, database, uploads_in_process):
    run = make_run("tracking.artifacts=none", points=[(1, "train/loss", 0.5)])
    uri = database.replace("+psycopg2", "")
    assert cli("sync", f"tracking.uri={uri}", "tracking.experiment=direct").code == 0
    [stored] = stored_runs(server.uri, "direct")
    assert stored_points(server.uri, stored) == logged_points(run)


@pytest.mark.slow
def test_a_teams_database_from_an_older_mlflow_is_not_migrated(database, uploads_in_process):
    engine = sqlalchemy.create_engine(database, isolation_level="AUTOCOMMIT")
    with engine.connect() as connection:
        connection.exec_driver_sql("CREATE DATABASE older")
        older = sqlalchemy.create_engine(engine.url.set(database="older"))
    revision = schema._known_revisions()[1]
    with older.begin() as connection:
        connection.exec_driver_sql("CREATE TABLE experiments (name text)")
        connection.exec_driver_sql(
            f"CREATE TABLE alembic_version AS SELECT '{revision}' version_num"
        )
    make_run()
    result = cli("sync", f"tracking.uri={older.url}")
    assert (result.code, "mlflow db upgrade" in result.err) == (1, True)
    assert sorted(sqlalchemy.inspect(older).get_table_names()) == ["alembic_version", "experiments"]
