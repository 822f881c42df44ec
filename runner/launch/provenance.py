"""What a run was made with."""

import functools
import os
import platform
import subprocess
from typing import Any

import runner


@functools.cache
def provenance() -> dict[str, Any]:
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
def git_state(folder: str) -> dict[str, Any] | None:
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
