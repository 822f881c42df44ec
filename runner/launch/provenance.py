"""What a run was made with, as its summary records it."""

import functools
import os
import platform
import subprocess
from pathlib import Path
from typing import Any

import runner
from runner.build.workshop import Job
from runner.config.compose import Request
from runner.config.resume import identity


def first_summary(request: Request, job: Job) -> dict[str, Any]:
    return {
        "name": job.config["name"],
        "flags": request.flags,
        "identity": identity(request.config),
        "step": 0,
        "steps": job.plan.steps,
        "metrics": {},
        "best": None,
        "metric": job.plan.metric,
        "maximize": job.plan.sign > 0,
        "weights_sha256": None,
        "seconds": 0.0,
        "data": job.data.fingerprint,
        "project_dir": str(Path.cwd()),
        "git": _git_state(str(Path.cwd())),
        **setup(job),
    }


def setup(job: Job) -> dict[str, Any]:
    runtime = job.runtime
    return {
        "compile": job.program.mode,
        "threads": runtime.threads,
        "device": runtime.device,
        **_libraries(),
    }


@functools.cache
def _libraries() -> dict[str, Any]:
    import keras
    import numpy
    import tensorflow

    libraries = {"runner": runner, "tensorflow": tensorflow, "keras": keras, "numpy": numpy}
    versions = {name: module.__version__ for name, module in libraries.items()}
    return {
        "versions": {"python": platform.python_version(), **versions},
        "onednn": os.environ.get("TF_ENABLE_ONEDNN_OPTS"),
    }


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
