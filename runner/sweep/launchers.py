"""Hands a sweep's jobs to one of Hydra's own launchers, such as joblib or submitit_slurm.

The launcher decides where and when each job runs. It is given nothing but the job's name: the
config is read from the sweep's folder, and results come back through that folder too.
"""

import contextlib
import functools
import os
import secrets
import shutil
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path

from hydra._internal.callbacks import Callbacks
from hydra.core.global_hydra import GlobalHydra
from hydra.core.plugins import Plugins
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig, open_dict

from runner.config.compose import Composer, quoted
from runner.config.overrides import Override
from runner.config.resume import hidden_keys
from runner.errors import ConfigError, RunnerError
from runner.redaction import redact, redact_text
from runner.runs.run import Run
from runner.store.files import read_json, write_text
from runner.sweep.agenda import Agenda
from runner.sweep.folder import JOBS, status
from runner.sweep.jobs import Job, record_failure
from runner.sweep.local import Process
from runner.sweep.pool import Engine, Message, Pool
from runner.sweep.session import Session, train_order
from runner.terminal import say

_STOP = "stop"
_SECONDS_BETWEEN_LOOKS = 1.0
# Slurm ends, preempts and warns with these.
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)


def chosen(hydra: DictConfig, overrides: Sequence[Override]) -> str | None:
    """The launcher's name, or None for our own workers. Refuses keys that would do nothing."""
    name = str(hydra.runtime.choices["hydra/launcher"])
    is_ours = hydra.launcher._target_.endswith(".BasicLauncher")
    if not hydra.sweeper._target_.endswith(".BasicSweeper"):
        raise ConfigError("Hydra's sweepers aren't used here. Use search=tpe or search=random.")
    for item in overrides:
        if item.key.startswith(("hydra.sweep.", "hydra.run.", "hydra.job.chdir")):
            raise ConfigError(f"{item.key} isn't used: a sweep is kept under output_dir, by name.")
        if is_ours and item.is_hydras and item.key != "hydra/launcher":
            raise ConfigError(f"{item.key} needs one of Hydra's launchers. Add hydra/launcher=…")
    if hydra.launcher._target_.endswith(".SlurmLauncher") and not shutil.which("sbatch"):
        raise ConfigError("There is no sbatch here. Run this on the Slurm cluster's login node.")
    return None if is_ours else name


def refuse_secrets(jobs: Sequence[Job]) -> None:
    for job in jobs:
        for key in hidden_keys(redact(job.request.config)):
            raise ConfigError(
                f"{key} holds a secret, which a launcher would write to disk. "
                "Have your code read it from an environment variable."
            )


def run(
    session: Session,
    composer: Composer,
    overrides: Sequence[Override],
    batch_size: int,
    project: Path,
    environment: dict[str, str],
    stopping: Callable[[], bool],
) -> None:
    """Launch the agenda in batches, each once the one before has ended."""
    sweep = session.jobs.sweep
    changes = [item.text for item in session.changes if not item.key.startswith("tracking")]
    while not stopping():
        batch = [job for _ in range(batch_size) if (job := session.agenda.take())]
        if not batch:
            return
        desk = sweep.dir / "launcher" / f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
        desk.mkdir(parents=True)
        task = _Task(sweep.dir, desk, changes, project, environment, os.getpid())
        launched: Future[None] = Future()
        arguments = launched, composer, overrides, task, batch
        threading.Thread(target=_launch, args=arguments, daemon=True).start()
        _follow(session, batch, desk, launched, stopping)


def _launch(
    launched: "Future[None]",
    composer: Composer,
    overrides: Sequence[Override],
    task: "_Task",
    batch: Sequence[Job],
) -> None:
    presets = [item for item in overrides if item.key == "experiment"]
    arguments = [
        "hydra.job.name=runner",
        "hydra/hydra_logging=none",
        "hydra/job_logging=none",
        *composer.hydra_arguments([*presets, *(item for item in overrides if item.is_hydras)]),
        f"hydra.sweep.dir={quoted(str(task.desk))}",
        "hydra.sweep.subdir=.",
        "hydra.output_subdir=null",
    ]
    try:
        with composer.own_hydra() as name:
            hydra = GlobalHydra.instance().hydra
            assert hydra
            config = hydra.compose_config(name, arguments, RunMode.MULTIRUN)
            _keep_only(config, "hydra")
            context = HydraContext(hydra.config_loader, Callbacks(config))
            launcher = Plugins.instance().instantiate_launcher(context, task, config)
        jobs = [[*config.hydra.overrides.task, f"+job={quoted(job.name)}"] for job in batch]
        for result in launcher.launch(jobs, initial_job_idx=0):
            _ = result.return_value  # Raises what the task raised.
        launched.set_result(None)
    except BaseException as error:
        launched.set_exception(error)


def _keep_only(config: DictConfig, kept: str) -> None:
    """A launcher may pickle a config, secrets and all. Jobs read theirs from the sweep's folder."""
    with open_dict(config):
        for key in [key for key in config if key != kept]:
            del config[key]


def _follow(
    session: Session,
    batch: list[Job],
    desk: Path,
    launched: "Future[None]",
    stopping: Callable[[], bool],
) -> None:
    open_jobs = list(batch)
    for job in batch:
        session.began(job)
    while True:
        over = launched.done()  # Before the look, so that the last look misses nothing.
        if stopped := stopping():
            (desk / _STOP).touch()
        for job in list(open_jobs):
            file = session.jobs.folder(job) / Run.record_file
            if (desk / f"{job.name}.done").exists():
                open_jobs.remove(job)
                session.hear(job, {"event": "done"})
            # Read as it stands: asking each of hundreds of runs whether it is alive is slow.
            elif file.exists() and (record := read_json(file))["status"] == "running":
                position = {key: record[key] for key in ("step", "steps")}
                session.hear(job, {"event": "progress", **position})
        folders = map(session.jobs.folder, open_jobs)
        if (over or stopped) and not any(status(folder) == "running" for folder in folders):
            break
        time.sleep(_SECONDS_BETWEEN_LOOKS)
    for job in open_jobs:
        if Run.holds(session.jobs.folder(job)):  # It saved, or was killed, and left no note.
            session.hear(job, {"event": "done"})
    if stopped and not over:
        say("Jobs that are still queued will end as soon as they start.")
    elif not stopped and (error := launched.exception()):
        reason = redact_text(" ".join(str(error).split()))[:500]
        raise RunnerError(f"The launcher failed: {reason}\nIts logs are in {desk}.")


@dataclass(frozen=True)
class _Task:
    """What the launcher runs for each job, in some other process. `desk` is for notes to it."""

    sweep_dir: Path
    desk: Path
    changes: list[str]
    project: Path
    environment: dict[str, str]
    submitter: int

    def __call__(self, config: DictConfig) -> None:
        _keep_only(config, "job")  # Hydra returns this very object with the result.
        job = Job.read(self.sweep_dir / JOBS / f"{config.job}.json")
        if os.getppid() == self.submitter and "SUBMITIT_EXECUTOR" not in os.environ:
            _end_with_parent(self.submitter)
        # The launcher's handler gets a signal once the job has saved: submitit's then requeues it.
        # If the handler returns, it has chosen to carry on.
        while not (self.desk / _STOP).exists():
            with _postponed_signals() as caught:
                self._train(job, lambda: bool(caught) or (self.desk / _STOP).exists())
            if not caught or status(self.sweep_dir / job.name) not in ("interrupted", "waiting"):
                break
        write_text(self.desk / f"{job.name}.done", "")

    def _train(self, job: Job, stopping: Callable[[], bool]) -> None:
        folder = self.sweep_dir / job.name

        def hear(_: Job, event: Message) -> None:
            if event["event"] == "warning":
                say(f"warning: {event['text']}")
            elif "error" in event:
                record_failure(job, folder, event["error"], event.get("details", ""))

        order = train_order(job, folder, self.changes, may_prune=False)
        pool = _warm_pool(self.project, tuple(self.environment.items()))
        pool.run(Agenda([job]), lambda _: order, hear, stopping)
        if stopping():
            pool.close()  # A worker that was told to stop takes no more jobs.


@functools.cache
def _warm_pool(project: Path, environment: tuple[tuple[str, str], ...]) -> Pool:
    """Kept, for launchers that run several jobs in one process."""
    return Pool(Engine(lambda _, hear: Process(hear, project, dict(environment)), workers=1))


@functools.cache
def _end_with_parent(parent: int) -> None:
    """A killed parent leaves joblib's processes working through the jobs that they hold."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


@contextlib.contextmanager
def _postponed_signals() -> Iterator[list[int]]:
    caught: list[int] = []
    numbers = _SIGNALS if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, lambda n, _: caught.append(n)) for number in numbers}
    try:
        yield caught
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
    for postponed in dict.fromkeys(caught):
        signal.raise_signal(postponed)
