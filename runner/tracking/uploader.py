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
from runner.runs.run import Sweep
from runner.terminal import command, say, short_path
from runner.tracking.store import ENVIRONMENT, NO_RETRIES, embedded_uri, tracking_uri

log = logging.getLogger(__name__)

_SECONDS_OF_SILENCE = 10


class Uploader:
    """Has another process upload folders to MLflow as they are written.

    Leaving the `with` block waits for the upload. `failures` then has what couldn't be sent.
    """

    def __init__(self) -> None:
        self._process: subprocess.Popen[str] | None = None
        self._watched: list[str] = []
        self.failures: dict[str, str] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def preload(self, config: Config) -> None:
        """Check the store's address and start loading MLflow. Nothing is written to it yet."""
        if (uri := tracking_uri(config)) and not self._process:
            self._send({"uri": uri})

    def watch(self, folder: Path, config: Config) -> None:
        """Keep the store in step with a run's or a sweep's folder until its work has ended."""
        if uri := tracking_uri(config):
            path, own = str(folder.absolute()), uri == embedded_uri(Path(config["output_dir"]))
            self._watched.append(path)
            self._send({"uri": uri, "folder": path, "tracking": config["tracking"], "own": own})

    def close(self) -> None:
        """Wait for the upload, and warn of what couldn't be sent."""
        report = self._finish()
        self.failures = {folder: error for folder, error in report["errors"].items() if error}
        for notice in report["notices"]:
            log.warning("%s", notice)
        if self.failures:
            self._warn()

    def _finish(self) -> dict[str, Any]:
        """The service's report, or one that blames its crash for every watched folder."""
        if not (process := self._process):
            return {"errors": {}, "notices": []}
        self._send({"end": True})
        watched, self._watched, self._process = self._watched, [], None
        if not watched:
            process.terminate()
        try:
            output, errors = process.communicate(timeout=_SECONDS_OF_SILENCE)
        except subprocess.TimeoutExpired:
            say("Waiting for MLflow. Ctrl-C leaves the upload to finish in the background.")
            output, errors = process.communicate()
        for line in output.splitlines():
            if line.startswith('{"errors"'):
                return dict(json.loads(line))
        crash = (errors.strip().splitlines() or ["The uploading process ended early."])[-1]
        return {"errors": dict.fromkeys(watched, crash), "notices": []}

    def _warn(self) -> None:
        paths = [Path(folder) for folder in self.failures]
        tops = list({path.parent if Sweep.holds(path.parent) else path: None for path in paths})
        retry = (
            [short_path(top) for top in tops]
            if len(tops) <= 3
            else ["--output-dir", short_path(tops[0].parent)]
        )
        log.warning(
            "MLflow lacks part of %s: %s\nNothing is lost. Send it later with: %s",
            "this run" if len(paths) == 1 else f"{len(paths)} runs",
            next(iter(self.failures.values())),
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
                errors="replace",
                env=NO_RETRIES | dict(os.environ) | ENVIRONMENT,
                start_new_session=True,  # Out of reach of Ctrl-C, so that it can record the stop.
            )
        assert self._process.stdin
        with contextlib.suppress(BrokenPipeError):  # `close` reports it.
            self._process.stdin.write(json.dumps(message) + "\n")
            self._process.stdin.flush()
