"""`runner.train` and `runner.load`."""

import logging
import signal
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, cast

from runner.config.compose import Composer
from runner.config.overrides import parse
from runner.deploy.inference import of_run
from runner.errors import ConfigError
from runner.execute import in_foreground
from runner.experiment.load import load_fitted, load_task, model_of
from runner.experiment.origin import stored_spec
from runner.experiment.start import start
from runner.runs.find import find_run
from runner.runs.run import Run
from runner.script.foreground import train_script

if TYPE_CHECKING:
    import keras


def train(overrides: Sequence[str] = (), *, quiet: bool = False) -> Run:
    """Do what `runner train` does with these overrides, and return the run, diverged or not.

    Bad config or input raises ConfigError. SIGINT and SIGTERM take effect once the run has saved.
    """
    request = Composer().request(parse(overrides))
    if request.config["strategy"]["kind"] == "multi_worker":
        raise ConfigError("strategy=multi_worker needs a process of its own. Use `runner train`.")
    if request.config["script"]:
        session, _ = train_script(request)
        if session.program.error:
            raise session.program.error
        run, stopped_by = cast(Run | None, session.top), session.signal
    else:
        run, stopped_by = in_foreground(lambda cache: start(request, cache), quiet=quiet)
    if stopped_by:
        signal.raise_signal(stopped_by)
    assert run
    if error := run.summary.get("model_error"):
        logging.getLogger(__name__).warning("%s", error)
    return run


def load(
    run: Run | Path | str, checkpoint: str | int = "best", *, model: "keras.Model | None" = None
) -> "keras.Model":
    """A run's model at `best`, `last` or a step. It takes raw arrays; a classifier gives logits.

    Call it as `model(x, training=False)`, or Keras's Random* layers augment the input.
    `run` is a run, its folder, or its name or id under `outputs`. A run of `fit` gives its
    model as that was written, or puts the checkpoint into a `model` that the caller has built.
    """
    found = run if isinstance(run, Run) else find_run(run, Path("outputs"))
    if found.is_fit:
        return load_fitted(found, checkpoint, model)
    if model is not None:
        raise ConfigError(
            f"{found.dir.name} built its model from a config, and may have put scaling into it. "
            "Remove model=, which is for a run of fit."
        )
    if (stored_spec(found).encoding or {}).get("kind") == "table":
        return of_run(found, checkpoint).model  # With the encoding of the columns in front.
    return model_of(load_task(found, checkpoint), found)
