"""The training side of tracking: starts the process that uploads, and tells it what to watch.

Training only writes its folder, so a slow or absent store can't slow or stop it.
"""

import logging
from pathlib import Path
from typing import Any, Self

from runner.config import Config
from runner.runs.run import Run, Sweep
from runner.terminal import command, short_path
from runner.tracking import process
from runner.tracking.store import embedded_uri, tracking_uri

log = logging.getLogger(__name__)


class Uploader:
    """Has another process upload folders to MLflow as they are written.

    Leaving the `with` block waits for the upload. `failures` then has what couldn't be sent.
    With `keep`, the process stays for the next uploader, which then needn't wait for MLflow to
    load, and a folder may end and run again any number of times within the block.
    """

    def __init__(self, *, keep: bool = False) -> None:
        self._keep = keep
        self._service: process.ServiceProcess | None = None
        self._watched: dict[str, dict[str, Any]] = {}
        self.failures: dict[str, str] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def preload(self, config: Config) -> None:
        """Check the store's address and start loading MLflow. Nothing is written to it yet."""
        if (store := _store(config)) and not self._service:
            self._send(store)

    def watch(self, folder: Path, config: Config) -> None:
        """Keep the store in step with a run's or a sweep's folder until its work has ended.

        A script's earlier runs are sent with its last, as its children.
        """
        if store := _store(config):
            for path in (str(run.dir) for run in (Run(folder), *Run(folder).earlier())):
                self._watched[path] = store | {"folder": path, "tracking": config["tracking"]}
                self._send(self._watched[path])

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
        service, watched, self._service, self._watched = self._service, self._watched, None, {}
        report: dict[str, Any] = {"errors": {}, "notices": []}
        if not service or service.released:
            return report
        try:
            if watched:
                service.send({"finish": list(watched.values()) if self._keep else []})
                report = service.reply()
        except ChildProcessError as crash:
            report["errors"] = dict.fromkeys(watched, str(crash))
        except BaseException:
            service.release()
            raise
        if self._keep:
            process.keep(service)
        else:
            service.close()
        return report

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
        if not self._service or self._service.released:
            self._service = process.take(message["uri"], message["own"])
        self._service.send(message)


def _store(config: Config) -> dict[str, Any] | None:
    """The address of a config's store, and whether that is its output folder's own."""
    if not (uri := tracking_uri(config)):
        return None
    return {"uri": uri, "own": uri == embedded_uri(Path(config["output_dir"]))}
