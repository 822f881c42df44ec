"""Rebuilds a stored run's task, with the weights of a checkpoint."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from runner.build import components, runtime
from runner.build.data import spec_from_json
from runner.config import Config
from runner.data.dataset import Split
from runner.errors import ConfigError
from runner.store.files import read_json
from runner.store.run import Run

if TYPE_CHECKING:
    from runner.tasks.task import Task

SPEC_FILE = "data.json"


def load_task(
    run: Run,
    checkpoint: str | int = "best",
    *,
    config: Config | None = None,
    splits: Mapping[str, Split] | None = None,
) -> "Task":
    """Needs no data, except to evaluate. Where a weight average was kept, the task gets that."""
    state = run.checkpoints.select(checkpoint).state
    components.search_in(Path.cwd())
    components.search_in(Path(run.summary["project_dir"]))
    runtime.import_tensorflow()
    from runner.build.program import build_task

    task = build_task(
        config or run.config, spec_from_json(read_json(run.dir / SPEC_FILE)), splits or {}
    )
    for name, role in task.roles.items():
        for path, weight in role.weights.items():
            value = state.get(f"{name}/average/{path}", state.get(f"{name}/weights/{path}"))
            if value is None or value.shape != weight.shape:
                raise ConfigError(
                    f"The checkpoint has no {path} of shape {weight.shape}. "
                    "Go back to the model code that made the run."
                )
            weight.assign(value)
    return task
