"""Config-driven TensorFlow experiments. The names in `__all__` are the public API.

Importing this package is cheap: each name loads what it needs when it is first used.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from runner.api import load, train
    from runner.calls.fit import fit
    from runner.errors import ConfigError, RunnerError
    from runner.feeds.batches import Batches
    from runner.gradients.batch import Batch
    from runner.gradients.chain import Transform, Transformed
    from runner.gradients.role import Role
    from runner.runs.run import Run
    from runner.tasks.task import Context, Task
    from runner.training.callback import Callback

__version__ = "0.2.0"

__all__ = [
    "Batch",
    "Batches",
    "Callback",
    "ConfigError",
    "Context",
    "Role",
    "Run",
    "RunnerError",
    "Task",
    "Transform",
    "Transformed",
    "fit",
    "load",
    "train",
]

_MODULES = {
    "Batch": "gradients.batch",
    "Batches": "feeds.batches",
    "Callback": "training.callback",
    "ConfigError": "errors",
    "Context": "tasks.task",
    "Role": "gradients.role",
    "Run": "runs.run",
    "RunnerError": "errors",
    "Task": "tasks.task",
    "Transform": "gradients.chain",
    "Transformed": "gradients.chain",
    "fit": "calls.fit",
    "load": "api",
    "train": "api",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'runner' has no attribute {name!r}")
    if _MODULES[name] != "errors":
        importlib.import_module("runner.machine").refuse_windows()
    return getattr(importlib.import_module(f"runner.{_MODULES[name]}"), name)
