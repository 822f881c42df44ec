"""Config-driven TensorFlow experiments. The names in `__all__` are the public API.

Importing this package is cheap: each name loads what it needs when it is first used.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from runner.api import load as load
    from runner.api import train as train
    from runner.calls.fit import fit as fit
    from runner.errors import ConfigError as ConfigError
    from runner.errors import RunnerError as RunnerError
    from runner.feeds.batches import Batches as Batches
    from runner.gradients.batch import Batch as Batch
    from runner.gradients.chain import Transform as Transform
    from runner.gradients.chain import Transformed as Transformed
    from runner.gradients.role import Role as Role
    from runner.runs.run import Run as Run
    from runner.tasks.task import Context as Context
    from runner.tasks.task import Task as Task
    from runner.training.callback import Callback as Callback

__version__ = "0.2.0"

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
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'runner' has no attribute {name!r}")
    if _MODULES[name] != "errors":
        importlib.import_module("runner.machine").refuse_windows()
    return getattr(importlib.import_module(f"runner.{_MODULES[name]}"), name)
