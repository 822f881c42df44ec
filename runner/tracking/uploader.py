"""The training side of tracking: starts the process that uploads, and tells it what to watch.

Training only writes its folder, so a slow or absent store can't slow or stop it.
"""

import contextlib
import json
import logging
import os
import subprocess
import sys
from pathlib import Path
from typing import Any, Self

from runner.config import Config
from runner.terminal import command, short_path
from runner.tracking.store import ENVIRONMENT, IMPATIENT, tracking_uri

log = logging.getLogger(__name__)


class Uploader:
    """Leaving the `with` block waits for the upload. `failures` then has what couldn't be sent."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[str] | None = None
        self._watched: list[str] = []
        self.failures: dict[str, str] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def warm_up(self, config: Config) -> None:
        """Start loading MLflow now. Nothing is written to the store or to `output_dir` yet."""
        if uri := tracking_uri(config):
            self._send({"uri": uri})

    def watch(self, folder: Path, config: Config) -> None:
        """Keep the store in step with a run's or a sweep's folder until its work has ended."""
        if uri := tracking_uri(config):
            self._watched.append(str(folder))
            self._send({"uri": uri, "folder": str(folder), "tracking": config["tracking"]})

    def close(self) -> None:
        if not (process := self._process):
            return
        self._process = None
        if not self._watched:
            process.terminate()
        output, errors = process.communicate()
        reports = [json.loads(line) for line in output.splitlines() if line.startswith('{"folder"')]
        outcomes = {report["folder"]: report["error"] for report in reports}
        crash = (errors.strip().splitlines() or ["the uploading process ended early"])[-1]
        self.failures = {f: e for f in self._watched if (e := outcomes.get(f, crash))}
        self._watched = []
        for folder, error in list(self.failures.items())[:1]:
            count = len(self.failures)
            what, retry = (
                ("this run", [short_path(Path(folder))]) if count == 1 else (f"{count} runs", [])
            )
            log.warning(
                "MLflow lacks part of %s: %s\nNothing is lost. Send it later with: %s",
                what,
                error,
                command("sync", *retry),
            )

    def _send(self, message: dict[str, Any]) -> None:
        if not self._process:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "runner.tracking.service"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
                env=IMPATIENT | dict(os.environ) | ENVIRONMENT,
                start_new_session=True,  # Out of reach of Ctrl-C, so that it can record the stop.
            )
        assert self._process.stdin
        with contextlib.suppress(BrokenPipeError):  # `close` reports it.
            print(json.dumps(message), file=self._process.stdin, flush=True)
