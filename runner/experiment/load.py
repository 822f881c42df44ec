"""Rebuilds a stored run's task, with the weights of a checkpoint."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from runner.config import Config
from runner.data.dataset import Split
from runner.errors import ConfigError
from runner.experiment import runtime
from runner.experiment.origin import continuing, stored_spec
from runner.runs.run import Run

if TYPE_CHECKING:
    import keras

    from runner.tasks.task import Task


def load_task(
    run: Run,
    checkpoint: str | int = "best",
    *,
    config: Config | None = None,
    splits: Mapping[str, Split] | None = None,
) -> "Task":
    """A run's task with a checkpoint's weights, averaged if it kept an average. Needs no data."""
    saved = run.checkpoint(checkpoint)
    state = saved.state
    run.find_own_code()
    runtime.import_tensorflow()
    from runner.experiment.edits import check_models
    from runner.experiment.model import assign
    from runner.experiment.task import build_task
    from runner.tasks.task import other_variables

    spec = stored_spec(run)
    # Without cuDNN, so that an export runs on any device.
    config = continuing(config or run.config, run) | {"deterministic": True}
    task = build_task(config, spec, splits or {})
    for name, variable in other_variables(task).items():
        if name in state and state[name].shape == variable.shape:
            variable.assign(state[name])
    assign(task.roles, state)
    check_models(task, saved, run)
    return task


def load_fitted(run: Run, checkpoint: str | int, model: Any = None) -> Any:
    """The model of a call of `fit`, with a checkpoint's weights. It is rebuilt unless it is given.

    For a hand-written step, `model` may be a dictionary like its `state`.
    """
    saved = run.checkpoint(checkpoint)
    runtime.import_tensorflow()
    import keras

    from runner.keras_fit import architecture
    from runner.keras_fit.function import FunctionModel

    model = architecture.rebuilt(saved.state, run.dir) if model is None else model
    if not isinstance(model, keras.Model | Mapping):
        raise ConfigError(f"model must be a built Keras model, not a {type(model).__name__}.")
    whole = model if isinstance(model, keras.Model) else FunctionModel(lambda: None, model)
    architecture.restore(whole, saved.state, run.dir)
    return model


def model_of(task: "Task", run: Run) -> "keras.Model":
    """The task's model. A task that has none is an error."""
    if task.model is None:
        kind = run.config["task"]["kind"]
        raise ConfigError(f"task={kind} has no model to load. {task.why_no_model}")
    return task.model
