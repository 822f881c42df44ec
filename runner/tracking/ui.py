"""Serves the MLflow UI on this machine only, and points at the runs and their charts."""

import contextlib
import json
import os
import signal
import socket
import sqlite3
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
import webbrowser
from pathlib import Path
from typing import Any

from runner import terminal
from runner.errors import ConfigError, RunnerError
from runner.redaction import redact
from runner.runs.find import MLFLOW_LINK, summaries, top_level
from runner.runs.run import Sweep
from runner.tracking.backlog import send
from runner.tracking.embedded import follow_move
from runner.tracking.store import ENVIRONMENT, connectable, sqlite_file

HOST = "127.0.0.1"
# Left to itself the UI opens on pages for generative AI, and folds a sweep's jobs out of sight.
# Any order but the default shows them.
_CHARTS = (
    "runs?workflowType=machine_learning&compareRunsMode=CHART"
    "&orderByKey=tags.%60mlflow.runName%60&orderByAsc=true"
)


def serve(uri: str, output_dir: Path, port: int | None, *, open_browser: bool) -> int:
    if uri.startswith(("http://", "https://", "databricks", "arn:")):
        terminal.show(f"The runs go to a server, which has its own UI: {redact(uri)}")
        return 0
    if (file := sqlite_file(uri)) and not file.exists():
        raise ConfigError(
            f"There is no MLflow store at {terminal.short_path(file)}. Make a run with "
            "`runner train`, or build the store from existing runs with `runner sync`."
        )
    port = _free_port(port)
    _report_killed_runs(output_dir)
    if file:
        with contextlib.suppress(sqlite3.Error):  # The server will say what is wrong with it.
            follow_move(file)
    command = [sys.executable, "-P", "-m", "mlflow", "server", f"--host={HOST}", f"--port={port}"]
    # One worker and no job runners: 2 processes instead of 16. The server's own artifact store
    # would be a new folder wherever the command was typed, which no run here uses.
    command += ["--workers=1", "--no-serve-artifacts"]
    # The URI goes in the environment, as a command line would show its password to other users.
    settings = {
        "MLFLOW_BACKEND_STORE_URI": connectable(uri),
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    signal.signal(signal.SIGHUP, lambda *_: sys.exit(129))
    terminal.say("Starting the MLflow UI…")
    with tempfile.TemporaryFile() as log:
        environment = os.environ | ENVIRONMENT | settings
        server = subprocess.Popen(
            command, stdout=log, stderr=log, env=environment, start_new_session=True
        )
        try:
            if experiment := _await_experiment(f"http://{HOST}:{port}", server):
                address = f"http://{HOST}:{port}/#/experiments/{experiment}/{_CHARTS}"
                terminal.show(address)
                terminal.say("Press Ctrl-C to stop.")
                if open_browser and sys.stdout.isatty() and _has_screen():
                    webbrowser.open(address)
                server.wait()
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGTERM)
            server.wait()
        log.seek(0)
        last_lines = log.read().decode(errors="replace").strip().splitlines()[-3:]
    raise RunnerError(f"The MLflow server stopped: {' '.join(last_lines)}")


def _free_port(wanted: int | None) -> int:
    for port in [5000, 0] if wanted is None else [wanted]:
        with (
            contextlib.suppress(OSError, OverflowError),
            socket.create_server((HOST, port)) as probe,
        ):
            return int(probe.getsockname()[1])
    raise ConfigError(
        f"Port {wanted} is taken or not allowed. Choose another with --port, or leave it out."
    )


def _report_killed_runs(output_dir: Path) -> None:
    """Where a whole machine went down, nothing told the store, which would say running for ever."""
    tops = top_level(output_dir)
    jobs = [run for top in tops if isinstance(top, Sweep) for run in top.runs()]
    tracked = [folder for folder in [*tops, *jobs] if (folder.dir / MLFLOW_LINK).exists()]
    send(folder for folder, summary in summaries(tracked) if summary.get("killed"))


def _await_experiment(root: str, server: subprocess.Popen[bytes]) -> str | None:
    """The id of the experiment with the newest run, once the server answers."""
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def search(what: str, **query: Any) -> list[dict[str, Any]]:
        url, headers = f"{root}/api/2.0/mlflow/{what}/search", {"Content-Type": "application/json"}
        with direct.open(
            urllib.request.Request(url, json.dumps(query).encode(), headers), timeout=60
        ) as reply:
            return list(json.load(reply).get(what, []))

    while server.poll() is None:
        try:
            ids = [found["experiment_id"] for found in search("experiments", max_results=1000)]
            newest = search("runs", experiment_ids=ids, max_results=1)
            return str(newest[0]["info"]["experiment_id"]) if newest else "0"
        except urllib.error.HTTPError:  # It is up, and its page will show what is wrong.
            return "0"
        except OSError:
            time.sleep(0.2)
    return None


def _has_screen() -> bool:
    """Without one, Python would open a text browser in this very terminal."""
    return sys.platform != "linux" or bool({"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys())
