"""What a sweep's folder holds beside its runs: `jobs/NAME.json` for every job that was planned."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from runner.errors import ConfigError
from runner.runs.run import Run, Sweep
from runner.store.files import read_json
from runner.terminal import short_path

JOBS = "jobs"
# In a failed job's folder: the traceback.
ERROR_FILE = "error.txt"
# Statuses from which a job doesn't go on by itself.
ENDED = ("finished", "diverged", "pruned", "failed")


def job_files(sweep: Sweep) -> list[Path]:
    """The file of each planned job, in order."""
    return sorted((sweep.dir / JOBS).glob("[0-9]*.json"), key=lambda f: (len(f.name), f.name))


def status(folder: Path) -> str:
    """The status of a job's run, or `waiting` if it hasn't begun."""
    return job_summary(folder)["status"] if Run.holds(folder) else "waiting"


def job_summary(folder: Path) -> dict[str, Any]:
    """The summary of a job's run. The error for a damaged one says how to go on."""
    try:
        return Run(folder).summary
    except ConfigError as error:
        raise ConfigError(
            f"The sweep can't go on without job {folder.name}. {error} To run that job again from "
            f"its start, delete {short_path(folder)} and resume the sweep."
        ) from None


def waiting(sweep: Sweep) -> Iterator[tuple[str, list[str]]]:
    """The name and overrides of each job that hasn't begun."""
    for file in job_files(sweep):
        if not Run.holds(sweep.dir / file.stem):
            with contextlib.suppress(ConfigError):  # `resume` reports a damaged one.
                yield file.stem, read_json(file)["overrides"]
