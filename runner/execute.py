"""Fits a run that was opened, with its progress display, its tracking and its artifacts."""

import contextlib
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from runner.analysis import histograms, rate_chart
from runner.console import progress
from runner.deploy import artifacts
from runner.errors import RunnerError
from runner.experiment.build import Experiment, ProgramCache
from runner.experiment.start import OpenRun, ReadyRun
from runner.redaction import redact_text
from runner.runs.run import Run
from runner.terminal import say, short_path
from runner.tracking.uploader import Uploader
from runner.training.callback import Callback
from runner.training.stop import Stop

if TYPE_CHECKING:
    from runner.training.trainer import Trainer


Opening = Callable[[ProgramCache], AbstractContextManager[OpenRun]]


class Diverged(RunnerError):
    """Raised by a worker other than the chief, which has no run to return."""

    exit_code = 3


def in_foreground(opening: Opening, *, quiet: bool = False) -> tuple[Run | None, int | None]:
    """Open a run, fit it and wait for MLflow. Return the run, and any signal that stopped it."""
    stop, callbacks = Stop(), []
    with Uploader() as uploader, contextlib.ExitStack() as stack:
        with contextlib.nullcontext() if quiet else progress.loading():
            # MLflow loads in its own process while TensorFlow does.
            opened = stack.enter_context(opening(ProgramCache(before_build=uploader.preload)))
        if opened.run:
            uploader.watch(opened.run.dir, opened.config)
        if opened.run and not quiet:
            if isinstance(opened, ReadyRun):
                callbacks.append(stack.enter_context(progress.shown(opened)))
            else:
                say(f"{short_path(opened.run.dir)} has ended: there is nothing to resume.")
        return fit(opened, callbacks, stop), stop.signal


def fit(
    opened: OpenRun, callbacks: Sequence[Callback] = (), stop: Stop | None = None
) -> Run | None:
    """Train an open run with these further callbacks. SIGINT and SIGTERM stop it after a save."""
    if isinstance(opened, ReadyRun):
        trainer = opened.trainer
        trainer.stop = stop or trainer.stop
        trainer.add(
            *callbacks, *([_Artifacts(opened.experiment, opened.run)] if opened.run else [])
        )
        with trainer.stop.on_signals(), opened.experiment.on_device():
            ending = trainer.fit()
        if ending.status == "diverged" and not opened.run:
            raise Diverged(f"The run diverged: {ending.reason}.")
    return opened.run


class _Artifacts(Callback):
    """Leaves the gradient histograms and, once `FinalTest` has restored it, the best model."""

    def __init__(self, experiment: Experiment, run: Run) -> None:
        self._experiment, self._run = experiment, run

    def on_start(self, trainer: "Trainer") -> None:
        artifacts.discard(self._run)
        rate_chart.draw(self._run)

    def on_end(self, trainer: "Trainer") -> None:
        histograms.draw(self._run)
        if trainer.ending and trainer.ending.status == "finished":
            try:
                artifacts.save(self._experiment, self._run)
            except artifacts.ModelNotSaved as error:
                self._run.update(model_error=redact_text(str(error)))
