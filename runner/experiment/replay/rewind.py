"""Brings back the state that a run had after any step. The run's folder is only read."""

import logging
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from runner import machine, terminal
from runner.config import Config
from runner.config.catalog import Catalog
from runner.config.compose import edited
from runner.config.overrides import Override
from runner.config.resume import continued, differences, with_secrets
from runner.errors import ConfigError, listed
from runner.experiment import origin
from runner.experiment.build import Experiment, ProgramCache
from runner.experiment.data import check_unchanged
from runner.experiment.provenance import compute_setup
from runner.experiment.replay.reproduction import Reproduction, likely_cause
from runner.runs.run import Run
from runner.store.checkpoints import Checkpoint
from runner.training.callback import Callback, Rows

if TYPE_CHECKING:
    from runner.training.trainer import Trainer

log = logging.getLogger(__name__)

# Keys that say where the data is now.
_LOCATION = ("path", "val_path", "test_path", "max_megabytes")


def check_step(run: Run, step: int, *, before: int = 0) -> None:
    """Refuse a step that the run didn't take. The state is needed `before` steps earlier."""
    if not run.has_command:
        raise ConfigError(
            f"{run.dir.name} was trained by runner.fit, so only its program can repeat a step. "
            "Start that with `runner train script=PROGRAM.py`, whose runs replay and fork."
        )
    if not run.summary["data"]:
        raise ConfigError(f"{run.dir} failed before it began, so it has no step to go back to.")
    fork, last = run.summary.get("fork"), run.table("trace").saved_rows()
    first = (fork["step"] if fork else 0) + before
    if fork and before <= step < first:
        raise ConfigError(
            f"{run.dir.name} is a fork, and has no state from before step {fork['step']:,}. "
            f"For --step {step}, name its origin, {fork['origin']}."
        )
    if not first <= step <= last:
        going = " so far" if run.summary["status"] == "running" else ""
        fix = f"Give a --step from {first} to {last}." if first <= last else "Let it train first."
        raise ConfigError(f"{run.dir.name} has recorded {last:,} steps{going}. {fix}")
    saved = run.checkpoints.steps()
    reason = run.summary.get("exact_reason")
    if reason and not run.summary.get("rounding_only") and (before or step not in saved):
        raise ConfigError(
            f"Step {step:,} of {run.dir.name} can't be replayed: {reason}. `runner diagnose` works "
            f"without --step, and `runner fork` from a step with a checkpoint: {listed(saved)}."
        )


def config_here(run: Run, overrides: Sequence[Override]) -> Config:
    """The run's config, with overrides that say where and on what to replay it."""
    allowed = ["threads", "device", *(f"data.{key}" for key in _LOCATION)]
    for key in differences(run.config, edited(run.config, overrides)):
        if key not in allowed:
            raise ConfigError(
                f"A replay repeats the run as it was, so {key} can't change. Use `runner fork` "
                f"for that. A replay takes only: {listed(allowed, len(allowed))}."
            )
    return continued(run.config, overrides)


def config_to_rebuild(run: Run, config: Config) -> Config:
    """`config` with the threads, origin and data of a stored run. Call it before TensorFlow starts.

    It also has this process find the run's own code, and use the kernels that the run did.
    """
    summary = run.summary
    run.find_own_code()
    if summary["onednn"] is not None:
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", summary["onednn"])
    # The last bits depend on the number of threads, so `auto` means what it meant before.
    threads = summary["threads"] if config["threads"] == "auto" else config["threads"]
    return origin.continuing(config | {"threads": threads}, run)


def as_asked(built: Config, asked: Config) -> Config:
    """A built config as it is stored: without what `config_to_rebuild` pinned for this process."""
    return built | {key: asked[key] for key in ("threads", "model", "data")}


def prepare(cache: ProgramCache, run: Run, here: Config) -> Experiment:
    """The run's experiment. `here` has its secrets, its data's paths, and this process's set-up."""
    config = with_secrets(run.config, here)
    config["data"] |= {key: here["data"][key] for key in _LOCATION if key in config["data"]}
    config = continued(config, ()) | {"threads": here["threads"]}
    lost_gpu = here["device"].startswith("gpu") and not machine.gpus()
    config["device"] = "auto" if lost_gpu else here["device"]
    if config["strategy"]["kind"] == "multi_worker":
        log.warning("The run had several workers and the replay has one, so it won't be exact.")
        config |= {"strategy": Catalog().option("strategy", "single"), "compile": "graph"}
    config = config_to_rebuild(run, config)
    check_unchanged(run.summary["data"], cache.data(config), "Point data.path at the old data.")
    return cache.prepare(config)


def rewind(experiment: Experiment, run: Run, step: int) -> tuple[Checkpoint, Reproduction]:
    """The state after `step` steps, which a freshly prepared `experiment` is left in too."""
    from runner.experiment.callbacks import for_replay
    from runner.training.trainer import Trainer

    # Validation goes on as it did, since a schedule may follow it. Nothing may end the run.
    trainer = Trainer(experiment.loop, max(experiment.steps, step + 1), for_replay(experiment))
    if checkpoint := run.checkpoints.nearest(step):
        trainer.restore(checkpoint)
    elif "fork" in experiment.config or "_run_" in experiment.config["model"]:
        raise ConfigError(
            f"{run.dir} has no whole checkpoint at or before step {step:,}, and can't be repeated "
            "from its seed alone. Restore its checkpoints folder, or give a later step."
        )
    del checkpoint  # Its arrays are as large as the model.
    checker = _TraceCheck(experiment, run, trainer.step, step)
    if trainer.step < step:
        terminal.say(f"Replaying {run.dir.name} from step {trainer.step:,} to {step:,}…")
        trainer.add(checker)
        with experiment.on_device():
            trainer.fit()
    if trainer.step < step:
        raise ConfigError(
            f"{checker.reproduction.text()} It diverged before step {step:,}. Give an earlier "
            "step, or go back to the machine and the code that made the run."
        )
    return trainer.checkpoint(), checker.reproduction


class _TraceCheck(Callback):
    """Compares the steps after `first` with the run's trace, and stops at `last`."""

    def __init__(self, experiment: Experiment, run: Run, first: int, last: int) -> None:
        self.every = last
        self.reproduction = Reproduction(
            first, first, cause=likely_cause(run, compute_setup(experiment))
        )
        self._recorded = run.table("trace").arrays(first)

    def on_due(self, trainer: "Trainer") -> None:
        trainer.stop.request("interrupted", "the replay has arrived")

    def on_chunk(self, trainer: "Trainer", rows: Rows) -> None:
        self.reproduction = self.reproduction.after(rows, self._recorded)
