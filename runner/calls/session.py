"""What the fits of one model share, until it is compiled anew or asks for another run."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import keras

from runner.config import Config
from runner.keras_fit.program import KerasProgram
from runner.runs.run import Run

_ATTRIBUTE = "_runner_session"


@dataclass
class ModelSession:
    """The fits of a model that go into one run. The model holds it.

    Attributes:
        compiled: Something that the model's next `compile` replaces.
        place: The run that was given, or else the name and the folder that were asked for.
        stages: By name, how many runs the model has had before this one.
        after: The hash of the weights with which the model's previous named run ended.
        typed: The overrides that have acted. `model` and `optimizers` describe what they left.
        planned: The config of the first fit that had those overrides.
        cut_off: The identity of a last fit that didn't end.
    """

    compiled: object
    name: str | None
    place: object
    stages: Counter[str]
    after: str | None
    run: Run | None = None
    fits: int = 0
    seed: int = 0
    typed: list[str] | None = None
    model: Config = field(default_factory=dict)
    optimizers: dict[str, Config] = field(default_factory=dict)
    program: KerasProgram | None = None
    planned: Config | None = None
    cut_off: dict[str, Any] | None = None


def run_of(model: keras.Model) -> Run | None:
    """Return the run that another fit of this model would continue."""
    session = vars(model).get(_ATTRIBUTE)
    run = session.run if session and session.compiled is model._loss_tracker else None
    return run if run and Run.holds(run.dir) and run.checkpoints.steps() else None


def session_of(model: keras.Model, config: Config, run: Run | None) -> ModelSession:
    """Return the model's session, or give it a new one. `run` is where the fit must go, if set."""
    old, name = vars(model).get(_ATTRIBUTE), config["name"]
    folder = Path(config["output_dir"]).absolute()
    place = run or (name, folder)
    if old and run_of(model):
        has_no_wish = not run and name is None and isinstance(old.place, tuple)
        if old.place == place or (has_no_wish and old.place[1] == folder):
            return old
    # The same name after another `compile` is a further stage, and has a run of its own.
    stages, after = old.stages if old else Counter(), None
    if old and old.run and Run.holds(old.run.dir):
        is_redone = old.place == place and old.cut_off
        stages[name] += old.place == place and not is_redone
        if old.name and not run:  # A run without a name is trained anew each time.
            after = old.after if is_redone else old.run.summary["weights_sha256"]
    name = f"{name}-{stages[name] + 1}" if name and stages[name] and not run else name
    session = ModelSession(model._loss_tracker, name, place, stages, after)
    object.__setattr__(model, _ATTRIBUTE, session)  # Keras must not track it.
    return session
