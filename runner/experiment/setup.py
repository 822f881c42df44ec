"""What a run is computed with. The last bits of its results depend on these."""

import functools
import os
import platform
from typing import Any

import runner
from runner.experiment.build import Experiment


def setup(experiment: Experiment) -> dict[str, Any]:
    """Return the compile mode, threads, device and versions, as the summary records them."""
    runtime = experiment.runtime
    return {
        "compile": experiment.loop.mode,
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
