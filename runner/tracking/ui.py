"""Serves the MLflow UI on this machine only, and points at the runs and their charts."""

import contextlib
import logging
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
import webbrowser
from pathlib import Path

from runner import terminal
from runner.errors import ConfigError, RunnerError
from runner.redaction import redact
from runner.runs.find import MLFLOW_LINK, runs_of, summaries, top_level
from runner.tracking.backlog import send
from runner.tracking.store import ENVIRONMENT, connectable, embedded_uri, sqlite_file

log = logging.getLogger(__name__)

HOST = "127.0.0.1"
# Left to itself the UI opens on pages for generative AI, and folds a sweep's jobs out of sight.
# Any order but the default shows them.
_CHARTS = (
    "runs?workflowType=machine_learning&compareRunsMode=CHART"
    "&orderByKey=tags.%60mlflow.runName%60&orderByAsc=true"
)


def serve(uri: str, output_dir: Path, port: int | None, *, open_browser: bool) -> int:
    """Serve the store at `uri` until interrupted, or point to its own server."""
    if uri.startswith(("http://", "https://", "databricks", "arn:")):
        terminal.show(f"The runs go to a server, which has its own UI: {redact(uri)}")
        return 0
    if (file := sqlite_file(uri)) and not file.exists():
        raise ConfigError(
            f"There is no MLflow store at {terminal.short_path(file)}. Make a run with "
            "`runner train`, or build the store from existing runs with `runner sync`."
        )
    port = _free_port(port)
    terminal.say("Starting the MLflow UI…")
    _report_killed_runs(output_dir)
    experiment = _newest_experiment(uri, own=uri == embedded_uri(output_dir))
    address = f"http://{HOST}:{port}/#/experiments/{experiment}/{_CHARTS}"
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
    with tempfile.TemporaryFile() as output:
        environment = os.environ | ENVIRONMENT | settings
        server = subprocess.Popen(
            command, stdout=output, stderr=output, env=environment, start_new_session=True
        )
        try:
            if _wait_until_listening(port, server):
                terminal.show(address)
                terminal.say("Press Ctrl-C to stop.")
                if open_browser and sys.stdout.isatty() and _has_screen():
                    webbrowser.open(address)
                server.wait()
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGTERM)
            server.wait()
        output.seek(0)
        last_lines = output.read().decode(errors="replace").strip().splitlines()[-3:]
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
    tracked = [folder for folder in [*tops, *runs_of(tops)] if (folder.dir / MLFLOW_LINK).exists()]
    send(folder for folder, summary in summaries(tracked) if summary.get("killed"))


def _newest_experiment(uri: str, own: bool) -> str:
    """That of the newest run. Opening the store first also keeps the server from migrating it."""
    os.environ.update(ENVIRONMENT)
    from runner.tracking.connection import Connection

    connection = Connection(uri, own)
    try:
        newest = connection.search()
    except Exception as error:
        raise ConfigError(f"Can't open the store: {connection.explain(error)}") from None
    if connection.notice:
        log.warning("%s", connection.notice)
    return newest.info.experiment_id if newest else "0"


def _wait_until_listening(port: int, server: subprocess.Popen[bytes]) -> bool:
    while server.poll() is None:
        with contextlib.suppress(OSError), socket.create_connection((HOST, port)):
            return True
        time.sleep(0.2)
    return False


def _has_screen() -> bool:
    """Without one, Python would open a text browser in this very terminal."""
    return sys.platform != "linux" or bool({"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys())
