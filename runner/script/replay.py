"""Repeats a script's run up to a step: a resume, in a copy of its folder that is set back.

The script ends in that fit, and what it writes stays in the copy.
"""

import contextlib
import os
import shutil
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from runner.config.compose import RunConfig
from runner.config.overrides import Override, parse
from runner.errors import ConfigError, RunnerError
from runner.experiment.provenance import environment_of
from runner.experiment.replay import rewind
from runner.experiment.replay.reproduction import Reproduction, likely_cause
from runner.experiment.runtime import in_use
from runner.runs.find import MLFLOW_LINK
from runner.runs.run import EARLIER, OUTPUT_FILE, Run
from runner.script.program import EndScript
from runner.script.request import identity_of, stored_request
from runner.script.runs import ScriptRun
from runner.script.session import CODE, Session
from runner.script.working_folder import FILES
from runner.store.folder import new_record
from runner.terminal import say, short_path
from runner.training.callback import Callback, Rows
from runner.training.stop import Ending

if TYPE_CHECKING:
    from runner.analysis.step.report import StepReport
    from runner.calls.call import Call


class Replay(Callback):
    """Brings a run to `step` in `folder`, checks each step against its trace, and calls `arrive`.

    Attributes:
        copy: The run in `folder` whose fit has begun.
    """

    copy: ScriptRun

    def __init__(self, run: Run, step: int, request: RunConfig, folder: Path) -> None:
        self.run, self.step, self._request, self._folder = run, step, request, folder
        self.has_arrived = False

    def play(self) -> None:
        """Run the script. Its output goes to standard error."""
        run, summary = self.run, self.run.summary
        if summary["onednn"] is not None:
            os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", summary["onednn"])
        first = _copy_set_back(run, self.step, self._request, self._folder)
        self.reproduction = Reproduction(first, first)
        self._recorded = run.table("trace").arrays(first)
        say(f"Running the script of {run.dir.name} again, from step {first:,} to {self.step:,}…")
        try:
            with contextlib.redirect_stdout(sys.stderr):
                self.session = _ReplaySession(self._request, self._folder, self)
                code = self.session.run()
        except ConfigError as error:
            said = str(error).replace(str(self._folder), "It").partition(". ")[0]
            raise ConfigError(
                f"{run.dir.name} can't be replayed. {said.rstrip('.')}. Go back to its data, and "
                f"to the code in {short_path(run.dir / CODE)}."
            ) from None
        if code > 128:
            raise KeyboardInterrupt
        if not self.has_arrived:
            why = "" if self.reproduction.reproduced else f" {self.reproduction.text()}"
            raise RunnerError(f"The script ended before step {self.step:,} this time.{why}")

    def arrive(self, trainer: Any, rows: Rows) -> None:
        """Called once, when the trainer has taken `step` steps. `rows` ends with the last."""

    def next_stop(self, trainer: Any) -> int:
        return self.step

    def on_start(self, trainer: Any) -> None:
        setup = environment_of(trainer.loop.mode, *in_use())
        cause = likely_cause(self.run, setup, trainer.loop.task.exact_reason)
        self.reproduction = replace(self.reproduction, cause=cause)
        self.on_chunk(trainer, {})

    def on_chunk(self, trainer: Any, rows: Rows) -> None:
        if rows:
            self.reproduction = self.reproduction.after(rows, self._recorded)
        if trainer.step == self.step:
            self.arrive(trainer, rows)
            self.has_arrived = True
            raise EndScript


def analyse_step(run: Run, step: int, overrides: Sequence[Override] = ()) -> "StepReport":
    """Return the report on a step of a script's run. `overrides` are those that a resume takes."""
    rewind.check_step(run, step, before=1)
    request = stored_request(run.holder or run, [*overrides, *parse(["train.max_time=null"])])
    request.config.pop("fork", None)
    with tempfile.TemporaryDirectory() as scratch:
        (analysis := _Analysis(run, step, request, Path(scratch, "run"))).play()
    return analysis.report


class _Analysis(Replay):
    def next_stop(self, trainer: Any) -> int:
        """The step runs alone. Only here have the hooks before it run, and its batch been read."""
        from runner.analysis.step.fit import FitStep

        if trainer.step < self.step - 1:
            return self.step - 1
        self._taken = FitStep(trainer)
        return self.step

    def on_steps(self, trainer: Any, rows: Rows, diverged: bool) -> None:
        if trainer.step == self.step:  # Before a rescue can undo it.
            self.on_chunk(trainer, rows)

    def arrive(self, trainer: Any, rows: Rows) -> None:
        self.report = self._taken.report(rows, self.reproduction)


class _ReplaySession(Session):
    def __init__(self, request: RunConfig, folder: Path, replay: Replay) -> None:
        super().__init__(request, folder, sealed=True)
        self._replay, self._number = replay, self._before["script"]["run"]
        self._fits_left = len(replay.run.summary["fits"])

    def _train(self, call: "Call", run: ScriptRun) -> Any:
        is_replayed = run.number == self._number
        self._replay.copy, self.callbacks = run, lambda _: [self._replay] * is_replayed
        history = super()._train(call, run)
        self._fits_left -= is_replayed
        if not self._fits_left:
            raise EndScript
        return history

    def _outcome(self) -> tuple[Ending, int]:
        if isinstance(self.program.ended_by, EndScript) and not self._stopped:
            return Ending("interrupted"), 0
        return super()._outcome()

    def _record(self, ending: Ending) -> None:
        pass


def _copy_set_back(run: Run, step: int, request: RunConfig, folder: Path) -> int:
    """Copy a run as it was at its last checkpoint before `step`. Return that checkpoint's step."""
    top, first = run.holder or run, (run.summary.get("fork") or {}).get("step", 0)
    checkpoint = run.checkpoints.nearest(max(step - 1, first))
    if not checkpoint or checkpoint.step < first:
        raise ConfigError(
            f"{run.dir} has no whole checkpoint before step {step:,}. Restore its checkpoints "
            "folder, or give a later step."
        )
    number = run.summary["script"]["run"]
    script = top.summary["script"] | {"run": number, "identity": identity_of(request.config)}
    stopped = {"step": checkpoint.step, "best": None, "script": script}
    copy = _copied(run, folder, ("checkpoints", EARLIER, FILES))
    copy.update(**stopped, status="interrupted", fit_status="interrupted", weights_sha256=None)
    checkpoint.progress["best"] = None  # That one may have been deleted since.
    copy.checkpoints.save(checkpoint)
    for end in set(checkpoint.progress["pinned"]) - {checkpoint.step}:
        copy.checkpoints.save(run.checkpoints.read(end))
    for earlier in top.earlier()[: number - 1]:
        _copied(earlier, folder / EARLIER / earlier.dir.name)
    if (top.dir / FILES).exists():
        shutil.copytree(top.dir / FILES, folder / FILES)
    return checkpoint.step


def _copied(run: Run, folder: Path, without: Sequence[str] = ()) -> Run:
    """A run of its own, which MLflow won't take for the original."""
    left = {str(run.dir): [OUTPUT_FILE, "error.txt", MLFLOW_LINK, "artifacts", *without]}
    shutil.copytree(run.dir, folder, ignore=lambda at, _: left.get(str(at), ()))
    record = new_record()
    Run(folder).update(run_id=record["run_id"], created=record["created"])
    return Run(folder)
