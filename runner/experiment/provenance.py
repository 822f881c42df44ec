"""What a run was made with, as its summary records it."""

import functools
import os
import platform
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import runner
from runner.config import Config, flatten
from runner.config.compose import RunConfig
from runner.config.overrides import Override
from runner.config.resume import identity, with_changes

if TYPE_CHECKING:
    from runner.experiment.build import Experiment


def first_summary(
    request: RunConfig, experiment: "Experiment", changes: Sequence[Override]
) -> dict[str, Any]:
    """Return the summary that a new run begins with."""
    asked = {"overrides": request.overrides, "planned": _planned(request.config, experiment.config)}
    return {
        **unbuilt_summary(request),
        **as_changed(asked, changes, experiment.config),
        "steps": experiment.steps,
        "metric": experiment.monitor.metric,
        "maximize": experiment.monitor.maximize,
        "data": experiment.data.fingerprint,
        "examples": {name: len(split) for name, split in experiment.data.splits.items()},
        "overlap": experiment.data.overlap,
        "baseline": {
            f"{split}/{name}": score
            for split in ("val", "test")
            for name, score in experiment.loop.task.baseline_scores(split).items()
        },
        "grouped": experiment.data.grouped,
        **provenance_of_project(str(Path.cwd())),
        **compute_setup(experiment),
    }


def unbuilt_summary(request: RunConfig) -> dict[str, Any]:
    """Return the summary of a run that has no model or data yet."""
    return {
        "name": request.config["name"],
        "overrides": request.overrides,
        "flags": request.flags,
        "identity": identity(request.config),
        "step": 0,
        "steps": request.config["train"]["steps"],
        "metrics": {},
        "data": {},
        "seconds": 0.0,
        **dict.fromkeys(["best", "metric", "maximize", "weights_sha256"]),
    }


def as_changed(
    summary: dict[str, Any], changes: Sequence[Override], planned: Config
) -> dict[str, list[str]]:
    """Return the summary's `overrides` and `planned` after a resume's changes."""
    typed = {change.key for change in changes}
    return {
        "overrides": with_changes(summary["overrides"], changes, planned),
        "planned": [key for key in summary.get("planned", []) if key not in typed],
    }


def compute_setup(experiment: "Experiment") -> dict[str, Any]:
    """Return the compile mode, threads, device and versions, which decide the last bits."""
    runtime = experiment.runtime
    return environment_of(experiment.loop.mode, runtime.threads, runtime.device)


def environment_of(mode: str, threads: int, device: str) -> dict[str, Any]:
    """Return those three, and the versions, under their names in a summary."""
    import keras
    import numpy
    import tensorflow

    libraries = {"runner": runner, "tensorflow": tensorflow, "keras": keras, "numpy": numpy}
    versions = {"python": platform.python_version()}
    versions |= {name: module.__version__ for name, module in libraries.items()}
    setup = {"compile": mode, "threads": threads, "device": device, "versions": versions}
    return setup | {"onednn": os.environ.get("TF_ENABLE_ONEDNN_OPTS")}


def provenance_of_project(folder: str) -> dict[str, Any]:
    """Return the project's folder, and the commit that it is at."""
    return {"project_dir": folder, "git": _git_state(folder)}


def _planned(asked: Config, planned: Config) -> list[str]:
    """The keys that were left to follow from the run's length, which a fork may plan anew."""
    before, after = flatten(asked), flatten(planned)
    inherited = asked.get("fork", {}).get("_planned_", [])
    return [
        key
        for key, value in after.items()
        if (key in inherited or (key in before and before[key] is None and value is not None))
        and key != "checkpoint.metric"
    ]


@functools.cache
def _git_state(folder: str) -> dict[str, Any] | None:
    """The commit that `folder` is at, and whether tracked files have changed since."""
    command = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "-uno"]
    try:
        result = subprocess.run(command, cwd=folder, capture_output=True, timeout=10, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    lines = result.stdout.decode(errors="replace").splitlines()
    commit = lines[0].split()[-1]
    dirty = any(not line.startswith("#") for line in lines)
    return None if commit == "(initial)" else {"commit": commit, "dirty": dirty}
