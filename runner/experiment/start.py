"""Starts, forks and resumes runs: from a config and a folder to a trainer that is ready to fit."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from runner import own_code
from runner.config import Config
from runner.config.compose import RunConfig
from runner.config.overrides import Override
from runner.config.resume import LENGTHS, continued, is_same_run, what_differs, with_secrets
from runner.errors import ConfigError
from runner.experiment import origin
from runner.experiment.build import Experiment, ProgramCache
from runner.experiment.data import check_unchanged
from runner.experiment.effect import check_effect, check_rate, fork_command, goes_on
from runner.experiment.fork.start import Fork
from runner.experiment.origin import SPEC_FILE
from runner.experiment.provenance import as_changed, compute_setup, first_summary
from runner.experiment.rate import with_rate_found
from runner.experiment.replay.rewind import as_asked, config_to_rebuild
from runner.experiment.workers import follow_chief, has_workers, lost_worker_reported
from runner.runs.run import Run, to_yaml
from runner.store.files import to_json, write_text
from runner.store.folder import folder_name

if TYPE_CHECKING:
    from runner.training.trainer import Trainer


@dataclass(frozen=True)
class ReadyRun:
    """A run whose folder is locked and whose trainer is at its newest checkpoint.

    With several workers, only the chief has a `run`.
    """

    experiment: Experiment
    trainer: "Trainer"
    run: Run | None

    @property
    def config(self) -> Config:
        """The experiment's config."""
        return self.experiment.config


@dataclass(frozen=True)
class EndedRun:
    """A run that has no step left to take. `config` says where to track it."""

    config: Config
    run: Run


OpenRun = ReadyRun | EndedRun


@contextlib.contextmanager
def start(
    request: RunConfig,
    cache: ProgramCache,
    folder: Path | None = None,
    changes: Sequence[Override] = (),
) -> Iterator[OpenRun]:
    """Open a new run, or the one that the same request began in that folder.

    `changes` are those of a resume, for a sweep's job that may or may not have begun.
    """
    config = request.config
    folder = folder or Path(config["output_dir"], folder_name(config["name"]))
    if was_built(folder):
        run = Run(folder)
        opening = _reopened(run, continued(_as_stored(run, request), changes), changes, cache)
    else:
        own_code.search_in(Path.cwd())
        opening = _created(request, cache, folder, changes)
    with lost_worker_reported(config), opening as opened:
        yield opened


@contextlib.contextmanager
def resume(run: Run, cache: ProgramCache, overrides: Sequence[Override] = ()) -> Iterator[OpenRun]:
    """Open a stored run to go on with it. An override that would have no effect is refused."""
    config = continued(run.config, overrides)
    check_effect(run, config)
    with lost_worker_reported(config), _reopened(run, config, overrides, cache) as opened:
        yield opened


def was_built(folder: Path) -> bool:
    """Return whether a run began here. A sweep's job may have failed before it had a model."""
    return Run.holds(folder) and bool(Run(folder).summary["data"])


@contextlib.contextmanager
def _created(
    request: RunConfig, cache: ProgramCache, folder: Path, changes: Sequence[Override]
) -> Iterator[OpenRun]:
    config, fork, record = request.config, None, {}
    # Some changes, such as where the data is now, bear on a replay or a trial too.
    if others := [change for change in changes if change.key not in LENGTHS]:
        config = continued(config, others)
    if "fork" in config:
        fork = Fork(cache, config, folder.parent)
        fork.replay()  # First, since the fork may take over the replay's program.
        config = fork.config
    elif config["optimizer"].get("learning_rate") == "auto":
        config, record["rate_search"] = with_rate_found(config, cache)
    if lengths := [change for change in changes if change.key in LENGTHS]:
        # It is planned from its first length, like the jobs that began before the change.
        config = continued(cache.assemble(config).config, lengths)
    experiment = cache.prepare(config)
    if experiment.config["callbacks"]:  # So that a bad one is refused before there is a folder.
        from runner.experiment.callbacks import configured

        configured(experiment, writes=True)
    if not experiment.runtime.replicas.is_chief:
        yield _ready(experiment, None)
        return

    record |= fork.migrate(experiment) if fork else {}
    record = first_summary(request, experiment, changes) | record
    stored = as_asked(experiment.config, fork.asked) if fork else experiment.config
    fill = fork.fill if fork else lambda _: None
    files = {"config.yaml": to_yaml(stored), SPEC_FILE: to_json(asdict(experiment.data.spec))}
    files |= origin.files(experiment.config)
    retried = Run.holds(folder)
    run = Run(folder) if retried else Run.create(folder, record, files, fill)
    with run.owned():
        if retried:  # It keeps its id, and so its place in MLflow.
            for name, text in files.items():
                write_text(folder / name, text)
            fill(folder)
            run.update(status="running", **record)
        yield _ready(experiment, run)


@contextlib.contextmanager
def _reopened(
    run: Run, config: Config, changes: Sequence[Override], cache: ProgramCache
) -> Iterator[OpenRun]:
    summary = run.summary
    if not summary["data"]:
        raise ConfigError(
            f"{run.dir} failed before it began. Use `runner resume SWEEP --retry-failed`."
        )
    origin.stored_spec(run)  # If it is damaged, say so now and not after training.
    config["output_dir"] = str(run.output_dir)
    if not goes_on(run, config):
        yield EndedRun(config, run)
        return

    pinned = config_to_rebuild(run, config)
    with contextlib.ExitStack() as stack:
        if not has_workers(config):  # Otherwise it takes TensorFlow to say which is the chief.
            stack.enter_context(run.owned())
        advice = "Point data.path at the old data, or start a new run."
        check_unchanged(summary["data"], cache.data(pinned), advice)
        experiment = cache.prepare(pinned)
        epochs = config["train"]["epochs"]
        if epochs == "auto" or (epochs and not run.config["train"]["epochs"]):
            # Only now is it known how many steps they are.
            check_rate(run.config, experiment.config, fork_command(run))
        if experiment.runtime.replicas.is_chief:
            stack.enter_context(run.owned())
        from runner.experiment.edits import check_training, has_own_code

        ready = _ready(experiment, run)
        if has_own_code(experiment.config):
            check_training(experiment, ready.trainer, run)
        if ready.run:
            write_text(run.dir / "config.yaml", to_yaml(as_asked(experiment.config, config)))
            record = compute_setup(experiment) | as_changed(summary, changes, experiment.config)
            run.update(status="running", reason=None, model_error=None, **record)
        yield ready


def _ready(experiment: Experiment, run: Run | None) -> ReadyRun:
    from runner.experiment.callbacks import for_training
    from runner.training.trainer import Trainer

    config, steps = experiment.config, experiment.steps
    callbacks = for_training(experiment)
    trainer = Trainer(experiment.loop, steps, callbacks, run, config["checkpoint"]["keep"])
    if trainer.step > steps:
        raise ConfigError(
            f"The run is at step {trainer.step:,}, past train.steps={steps}. Give a larger number."
        )
    if has_workers(config):
        follow_chief(experiment, trainer.step)
    return ReadyRun(experiment, trainer, run if experiment.runtime.replicas.is_chief else None)


def _as_stored(run: Run, request: RunConfig) -> Config:
    """The stored config of a named run, if it is the run that was asked for."""
    stored, asked = run.config, request.config
    is_job = run.sweep and asked["name"] is None  # Its sweep says which config is whose.
    if not (is_job or is_same_run(request, stored, run.summary)):
        difference = what_differs(request, stored, run.summary)
        raise ConfigError(
            f"{run.dir} was started with another config ({difference}). "
            f"Choose another name, or continue it with `runner resume {run.dir.name}`."
        )
    stored["tracking"] = asked["tracking"]
    stored["train"]["max_time"] = asked["train"]["max_time"]
    return with_secrets(stored, asked)
