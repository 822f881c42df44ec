"""Sends a store whatever it lacks of one folder. Doing so twice sends nothing twice."""

import hashlib
import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag

from runner.config import Config
from runner.errors import RunnerError
from runner.store.files import write_json
from runner.store.find import MLFLOW_LINK, created, open_folder
from runner.store.run import Run, Sweep
from runner.tracking import entry
from runner.tracking.connection import Connections

# MLflow's limits for one call.
_METRICS_PER_BATCH = 1000
_PARAMS_PER_BATCH = 100


class Mirror:
    def __init__(self, path: Path, uri: str, tracking: Config, connections: Connections) -> None:
        self.uri = uri
        self._path, self._tracking, self._connections = path, tracking, connections
        self._lock = FileLock(path / ".upload.lock")
        self._forget()

    def sync(self, *, wait: bool) -> bool:
        """Returns whether the folder's work has ended, and the store has all of it."""
        if (folder := open_folder(self._path)) is None:
            raise RunnerError(f"{self._path} is gone.")
        try:
            # A killed run's uploader may still be at work when the run is resumed.
            self._lock.acquire(timeout=120 if wait else 0)
        except Timeout:
            if wait:
                raise
            return False
        summary = folder.summary  # First: once it says the run has ended, every row is on disk.
        client = self._connections.client(self.uri)
        if not self._id:
            self._open(client, folder, summary)
        if isinstance(folder, Run):
            self._send_metrics(client, folder)
        ended = summary["status"] != "running"
        tags = entry.tags(summary, self._tracking)
        if ended:
            tags["runner.artifacts"] = self._send_artifacts(client, folder, summary)
        self._send_tags(client, tags)
        status = entry.STATUSES[summary["status"]]
        if status != self._status and ended:
            client.set_terminated(
                self._id, status, int(1000 * (self._path / folder.record_file).stat().st_mtime)
            )
        elif status != self._status:
            client.update_run(self._id, status)
        self._status = status
        return ended

    def close(self) -> None:
        self._lock.release(force=True)
        self._forget()

    def _forget(self) -> None:
        """After an error we can't know what arrived, so the store is asked again."""
        self._id: str = ""
        self._status: str = ""
        self._tags: dict[str, str] = {}
        self._sent: dict[str, int] = {}
        self._rows_read = 0

    def _open(self, client: MlflowClient, folder: Run | Sweep, summary: dict[str, Any]) -> None:
        found = self._find_or_create(client, folder, summary)
        run_id = found.info.run_id
        self._status, self._tags = found.info.status, dict(found.data.tags)
        self._sent = {
            key: max(point.step for point in client.get_metric_history(run_id, key))
            for key in found.data.metrics
        }
        self._id = run_id
        if isinstance(folder, Run):
            wanted, had = entry.parameters(folder.config), found.data.params
            new = [Param(key, value) for key, value in wanted.items() if key not in had]
            for start in range(0, len(new), _PARAMS_PER_BATCH):
                client.log_batch(run_id, params=new[start : start + _PARAMS_PER_BATCH])
            # A parameter can't change, so what a resume changed becomes a tag.
            self._send_tags(
                client, {f"resumed.{k}": v for k, v in wanted.items() if had.get(k, v) != v}
            )

    def _find_or_create(
        self, client: MlflowClient, folder: Run | Sweep, summary: dict[str, Any]
    ) -> Any:
        """By our own id, since a request to create a run may succeed though its reply is lost."""
        experiment = self._connections.experiment(self.uri, self._tracking["experiment"])
        if not summary["run_id"].isalnum():
            raise RunnerError(f"{folder.dir} has a damaged run_id.")
        with FileLock(folder.dir / ".create.lock", timeout=120):
            query = f"tags.`runner.run_id` = '{summary['run_id']}'"
            if matches := client.search_runs([experiment], query, max_results=1):
                found = matches[0]
            else:
                tags = {"runner.run_id": summary["run_id"], "runner.folder": folder.dir.name}
                if isinstance(folder, Run) and (sweep := folder.sweep):
                    tags["mlflow.parentRunId"] = self._find_or_create(
                        client, sweep, sweep.summary
                    ).info.run_id
                name = entry.name(summary, isinstance(folder, Sweep))
                found = client.create_run(experiment, int(1000 * created(summary)), tags, name)
            write_json(
                folder.dir / MLFLOW_LINK, {"run_id": found.info.run_id, "experiment_id": experiment}
            )
        return found

    def _send_metrics(self, client: MlflowClient, run: Run) -> None:
        """Only steps past the store's last, as a resumed run repeats those since its checkpoint."""
        table = run.table("metrics").read(self._rows_read)
        rows = [] if table is None else table.to_pylist()
        points = []
        for row in rows:
            key = entry.key(row["name"])
            if row["step"] > self._sent.get(key, -1):
                points.append(Metric(key, row["value"], int(1000 * row["time"]), row["step"]))
                self._sent[key] = row["step"]
        for start in range(0, len(points), _METRICS_PER_BATCH):
            client.log_batch(self._id, metrics=points[start : start + _METRICS_PER_BATCH])
        self._rows_read += len(rows)

    def _send_tags(self, client: MlflowClient, tags: dict[str, str]) -> None:
        new = [
            RunTag(key, value) for key, value in tags.items() if self._tags.get(key, "") != value
        ]
        for start in range(0, len(new), _PARAMS_PER_BATCH):
            client.log_batch(self._id, tags=new[start : start + _PARAMS_PER_BATCH])
        self._tags |= tags

    def _send_artifacts(
        self, client: MlflowClient, folder: Run | Sweep, summary: dict[str, Any]
    ) -> str:
        """Returns a mark of what was sent, which the store keeps as a tag."""
        files = _artifacts(folder, summary, self._tracking["artifacts"])
        sizes = {name: file.stat().st_size for name, file in files.items()}
        mark = hashlib.sha256(json.dumps([summary, sizes]).encode()).hexdigest()[:16]
        if files and self._tags.get("runner.artifacts") != mark:
            with tempfile.TemporaryDirectory() as staging:
                for name, file in files.items():
                    Path(staging, name).parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(file, Path(staging, name))
                client.log_artifacts(self._id, staging)
        return mark


def _artifacts(folder: Run | Sweep, summary: dict[str, Any], amount: str) -> dict[str, Path]:
    """By their names in the store."""
    if amount == "none":
        return {}
    files = {folder.record_file: folder.dir / folder.record_file}
    extras = folder.dir / "artifacts"
    files |= {
        file.relative_to(extras).as_posix(): file
        for file in sorted(extras.rglob("[!.]*"))
        if file.is_file()
    }
    if isinstance(folder, Run):
        files["config.yaml"] = folder.dir / "config.yaml"
        if last := folder.checkpoints.latest():
            files["checkpoints/best.npz"] = folder.checkpoints.file(last.best_step)
            if amount == "all":
                files["checkpoints/last.npz"] = folder.checkpoints.file(last.step)
    return files
