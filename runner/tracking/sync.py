"""Sends a store whatever it lacks of one folder. Doing so twice sends nothing twice.

Each pass asks the store what it has, under a lock. So a lost reply, a killed uploader, a second
uploader and a deleted store all need no code of their own.
"""

import contextlib
import hashlib
import json
import math
import tempfile
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from mlflow import entities
from mlflow.exceptions import MlflowException

from runner.config import Config
from runner.deploy import mlflow_model
from runner.errors import ConfigError, RunnerError
from runner.runs.find import MLFLOW_LINK, created, open_folder
from runner.runs.run import Run, Sweep
from runner.store.files import read_json, write_json
from runner.tracking import artifacts, entry
from runner.tracking.connection import Connection

_ROWS_AT_ONCE = 20_000
_LOCK = ".mlflow.lock"
_LOCK_SECONDS = 300


class RunSync:
    """Keeps one run of a store in step with the folder of a run or a sweep."""

    def __init__(self, path: Path, tracking: Config, connection: Connection) -> None:
        self.connection = connection
        self._path, self._tracking, self._run_id = path, tracking, ""
        self._start_over("")

    def sync(self, *, wait: bool) -> bool:
        """Send what is new. Returns whether the work has ended, and the store has all of it."""
        if (folder := open_folder(self._path)) is None:
            raise RunnerError(f"{self._path} is gone.")
        try:
            with FileLock(self._path / _LOCK, timeout=_LOCK_SECONDS if wait else 0):
                try:
                    mlflow_model.finish(self._path)
                finally:  # The metrics go even if the model can't.
                    done = self._pass(folder)
                return done
        except Timeout:
            if wait:
                raise
            return False

    def _start_over(self, run_id: str) -> None:
        """All that is kept between passes, which only saves work."""
        self._id = run_id
        self._seen: object = None
        self._files_sent: dict[str, artifacts.Stamp] = {}
        self._rows_read = 0
        self._last_row: list[dict[str, Any]] = []

    def _pass(self, folder: Run | Sweep) -> bool:
        summary = folder.summary  # First: once it says the run has ended, every row is on disk.
        ended = summary["status"] != "running"
        if summary["run_id"] != self._run_id:  # A script's folder holds one run after another.
            self._run_id = summary["run_id"]
            self._start_over("")
        if not ended and summary.get("data") == {}:  # Its parameters come with its first fit.
            return False
        files = artifacts.extras(folder, self._tracking["artifacts"])
        state = summary, artifacts.stamps(files)
        if not ended and state == self._seen:
            return False

        stored = self._fetch(self._id) or self._find_or_create(folder, summary)
        if stored.info.run_id != self._id:
            self._start_over(stored.info.run_id)
        client, status = self.connection.client(), entry.STATUSES[summary["status"]]
        if not ended and stored.info.status != status:
            client.update_run(self._id, status)
        tags = entry.tags(folder, summary, self._tracking)
        fork = entry.ORIGIN_TAG not in stored.data.tags and summary.get("fork")
        if fork and (origin := self._search(fork["run_id"])):  # Or else a later sync adds the link.
            place = origin.info.experiment_id, origin.info.run_id
            tags |= entry.origin_link(fork["step"], *place, stored.data.tags)
        if isinstance(folder, Run) and (holder := folder.holder):
            parent = self._parent(holder)
            if stored.data.tags.get("mlflow.parentRunId") != parent.run_id:
                tags["mlflow.parentRunId"] = parent.run_id
                name = f"{parent.run_name[:230]} earlier/{folder.dir.name}"
                client.update_run(self._id, name=name)
        parameters = entry.parameters(folder.config) if isinstance(folder, Run) else {}
        if isinstance(folder, Run):
            self._send_metrics(folder, stored)
        try:
            if ended:
                files |= artifacts.results(folder, self._tracking["artifacts"])
            mark = self._send_files(files, stored.data.tags.get("runner.artifacts"))
            tags |= {"runner.artifacts": mark} if ended else {}
        finally:  # An artifact store that refuses us mustn't leave the run bare, or running.
            self._describe(stored, parameters, tags)
            end_time = int(1000 * (self._path / folder.record_file).stat().st_mtime)
            if ended and (stored.info.status, stored.info.end_time) != (status, end_time):
                client.set_terminated(self._id, status, end_time)
        self._seen = state
        return ended

    def _fetch(self, mlflow_id: str) -> entities.Run | None:
        try:
            stored = self.connection.client().get_run(mlflow_id) if mlflow_id else None
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return None
        return stored if stored and stored.info.lifecycle_stage == "active" else None

    def _find_or_create(self, folder: Run | Sweep, summary: dict[str, Any]) -> entities.Run:
        """By our own id, since a request to create a run may succeed though its reply is lost."""
        # A run that names no experiment stays where it is, whatever the environment now says.
        if not self._tracking["experiment"] and (stored := self._fetch(_linked_id(folder))):
            return stored
        tags = {"runner.run_id": summary["run_id"], "runner.folder": folder.dir.name}
        if isinstance(folder, Run) and (sweep := folder.sweep):
            parent = self._parent(sweep)
            experiment, tags["mlflow.parentRunId"] = parent.experiment_id, parent.run_id
            tags["runner.folder"] = f"{sweep.dir.name}/{folder.dir.name}"
            tags |= entry.colour(folder.dir.name)
        else:
            experiment = self.connection.experiment(self._tracking["experiment"])
        if not (stored := self._search(summary["run_id"], experiment)):
            name, start = entry.name(summary, isinstance(folder, Sweep)), created(summary)
            stored = self.connection.client().create_run(experiment, int(1000 * start), tags, name)
        link = {"run_id": stored.info.run_id, "experiment_id": experiment}
        with contextlib.suppress(OSError):  # Only a convenience, so a full disk needn't stop us.
            write_json(folder.dir / MLFLOW_LINK, link)
        return stored

    def _search(self, run_id: str, experiment: str | None = None) -> entities.Run | None:
        if not str(run_id).isalnum():  # It is about to stand in a query.
            raise RunnerError(f"{self._path} has a damaged run_id.")
        return self.connection.search(f"tags.`runner.run_id` = '{run_id}'", experiment)

    def _parent(self, folder: Run | Sweep) -> entities.RunInfo:
        with FileLock(folder.dir / _LOCK, timeout=_LOCK_SECONDS):
            return self._find_or_create(folder, folder.summary).info

    def _send_metrics(self, run: Run, stored: entities.Run) -> None:
        """Only steps past the store's last, as a resumed run repeats those since its checkpoint."""
        table = run.table("metrics").read(max(self._rows_read - 1, 0))
        if self._rows_read and table and table.slice(0, 1).to_pylist() == self._last_row:
            table = table.slice(1)
        elif self._rows_read:  # A resume has cut the table short since the last pass.
            table, self._rows_read = run.table("metrics").read(), 0
        if not table:
            return
        latest = {point.key: point.step for point in stored.data.to_proto().metrics}
        for batch in table.select(["name", "value", "time", "step"]).to_batches(_ROWS_AT_ONCE):
            points = []
            for name, value, time, step in zip(*batch.to_pydict().values(), strict=True):
                if step > latest.get(key := entry.key(name), -1):
                    latest[key] = step
                    # MLflow would store infinity as 1.8e308, which flattens the whole chart.
                    value = value if math.isfinite(value) else math.nan
                    points.append((key, value, int(1000 * time), step))
            if points:
                self.connection.add_points(self._id, points)
        self._rows_read += len(table)
        self._last_row = table.slice(len(table) - 1).to_pylist()

    def _send_files(self, files: dict[str, Path], mark_in_store: str | None) -> str:
        """Returns a mark of the files, which the store keeps so that they aren't sent again."""
        stamps = artifacts.stamps(files)
        mark = hashlib.sha256(json.dumps(stamps).encode()).hexdigest()[:16]
        new = {name: files[name] for name in stamps if stamps[name] != self._files_sent.get(name)}
        if new and mark != mark_in_store:
            with tempfile.TemporaryDirectory() as staging:
                artifacts.stage(new, Path(staging))
                self.connection.client().log_artifacts(self._id, staging)
        self._files_sent = stamps
        return mark

    def _describe(
        self, stored: entities.Run, parameters: dict[str, str], tags: dict[str, str]
    ) -> None:
        had, had_tags = stored.data.params, stored.data.tags
        # A parameter can't change, so what a resume changed becomes a tag.
        for key, value in parameters.items():
            if had.get(key, value) != value or f"resumed.{key}" in had_tags:
                tags[entry.key(f"resumed.{key}")] = value
        new = {key: value for key, value in parameters.items() if key not in had}
        new_tags = {key: value for key, value in tags.items() if had_tags.get(key, "") != value}
        if new or new_tags:
            self.connection.describe(self._id, new, new_tags)


def _linked_id(folder: Run | Sweep) -> str:
    """MLflow's id for the folder when it was last uploaded, or nothing."""
    try:
        return str(read_json(folder.dir / MLFLOW_LINK)["run_id"])
    except (ConfigError, KeyError):
        return ""
