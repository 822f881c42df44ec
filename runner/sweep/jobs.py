"""A sweep's jobs. Each is stored with its whole config, so later edits to conf/ can't change it."""

import contextlib
import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from runner.config import overridden
from runner.config.compose import RunConfig
from runner.config.resume import identity
from runner.errors import ConfigError
from runner.experiment import origin
from runner.experiment.provenance import unbuilt_summary
from runner.experiment.sharing import program_key
from runner.redaction import redact, redact_text
from runner.runs.run import Run, Sweep, to_yaml
from runner.store.files import read_json, to_json, write_text
from runner.sweep.folder import ERROR_FILE, JOBS, job_files


@dataclass(frozen=True, eq=False)
class Job:
    """One run of a sweep. `name` is that of its folder, and `point` what a search drew for it."""

    name: str
    request: RunConfig
    point: dict[str, Any] | None = None

    @classmethod
    def numbered(cls, number: int, request: RunConfig, point: dict[str, Any] | None = None) -> Self:
        """The job whose name is this number."""
        return cls(f"{number:04d}", request, point)

    @classmethod
    def read(cls, file: Path) -> Self:
        """The job that a file in a sweep's jobs/ holds."""
        saved = read_json(file)
        if not {"config", "overrides", "point"} <= saved.keys():
            raise ConfigError(f"{file} is damaged. Restore it from a copy.")
        config = Sweep(file.parents[1]).open_config(saved["config"])
        return cls(file.stem, RunConfig(config, saved["overrides"]), saved["point"])

    @functools.cached_property
    def program(self) -> str:
        """Equal for jobs that can share a process and the program compiled in it."""
        return f"{self.request.config['threads']} {program_key(self.request.config)}"

    @property
    def file(self) -> str:
        """Where it is stored, from the sweep's folder."""
        return f"{JOBS}/{self.name}.json"

    def to_text(self) -> str:
        """What its file holds."""
        config, overrides = redact(self.request.config), self.request.overrides
        return to_json({"overrides": overrides, "point": self.point, "config": config}) + "\n"


class Jobs:
    """All the jobs of one sweep, in order. None is there twice."""

    def __init__(self, sweep: Sweep, known: list[Job] | None = None) -> None:
        self.sweep = sweep
        self.all = [Job.read(file) for file in job_files(sweep)] if known is None else known
        self._identities = {identity(job.request.config) for job in self.all}

    def folder(self, job: Job) -> Path:
        """The job's run folder, whether or not it exists yet."""
        return self.sweep.dir / job.name

    def add(self, request: RunConfig, point: dict[str, Any] | None = None) -> Job | None:
        """Store a new job and return it, or None if the sweep already has it."""
        request = pinned(request, self.sweep.summary.get("origins", {}))
        if (key := identity(request.config)) in self._identities:
            return None
        config = request.config | {"output_dir": str(self.sweep.dir.parent)}  # It may have moved.
        request = RunConfig(config, request.overrides)
        job = Job.numbered(int(self.all[-1].name) + 1 if self.all else 0, request, point)
        write_text(self.sweep.dir / job.file, job.to_text())
        self._identities.add(key)
        self.all.append(job)
        return job


def origins(requests: Iterable[RunConfig]) -> dict[str, str]:
    """The folder that each `model.path` names now. `last` may name another before a job starts."""
    configs = (request.config for request in requests if "fork" not in request.config)
    by_path = {c["model"]["path"]: c for c in configs if c["model"].get("_pretrained_")}
    return {path: origin.pinned(config)["model"]["path"] for path, config in by_path.items()}


def pinned(request: RunConfig, folders: Mapping[str, str]) -> RunConfig:
    """The request with the folder from `origins` as its `model.path`, in config and overrides."""
    node = request.config["model"]
    if not node.get("_pretrained_") or folders.get(node["path"], node["path"]) == node["path"]:
        return request
    path = folders[node["path"]]
    config = request.config | {"model": node | {"path": path}}
    return RunConfig(config, overridden(request.overrides, [f"model.path={path}"]), request.flags)


def record_failure(job: Job, folder: Path, reason: str, details: str = "") -> None:
    """Mark a job's run as failed. One that has no folder yet gets one, so that it is seen."""
    if not Run.holds(folder):
        files = {"config.yaml": to_yaml(job.request.config)}
        Run.create(folder, unbuilt_summary(job.request), files)
    run = Run(folder)
    # If another process holds the run, the failure was only ours to get at it.
    with contextlib.suppress(ConfigError), run.owned():
        if details:
            write_text(folder / ERROR_FILE, redact_text(details))
        # A worker may die just after its job has ended in good order.
        if run.summary["status"] not in ("finished", "diverged", "pruned"):
            run.update(status="failed", reason=redact_text(reason))
