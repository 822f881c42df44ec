"""Hands a sweep's jobs to one of Hydra's own launchers, such as joblib or submitit_slurm.

The launcher decides where and when each job runs. It is given nothing but the job's name: the
config is read from the sweep's folder, and results come back through that folder too.
"""

import functools
import os
import secrets
import shutil
import signal
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path

from hydra._internal.callbacks import Callbacks
from hydra.core.global_hydra import GlobalHydra
from hydra.core.plugins import Plugins
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig, open_dict

from runner.config import Config, key_of
from runner.config.compose import Composer, quoted
from runner.config.overrides import Override
from runner.config.resume import hidden_keys
from runner.errors import ConfigError, RunnerError
from runner.redaction import redact, redact_text
from runner.runs.run import Run
from runner.store.files import read_json, write_text
from runner.sweep.executors.base import Executor, HandleEvent, MakeOrder, Message, train_order
from runner.sweep.executors.local import LocalExecutor
from runner.sweep.folder import JOBS, status
from runner.sweep.job_queue import JobQueue
from runner.sweep.jobs import Job, record_failure
from runner.terminal import say
from runner.training.stop import handling

_STOP = "stop"
_SECONDS_BETWEEN_POLLS = 1.0
# TPE learns only from trials that have ended, so a launcher gets a few at a time.
_TPE_BATCH = 5
# Slurm ends, preempts and warns with these.
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)


def chosen(composer: Composer, overrides: Sequence[Override]) -> str | None:
    """The launcher's name, or None for our own workers. Refuses keys that would do nothing."""
    hydra = composer.hydra_config(overrides).hydra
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


@dataclass(eq=False)
class LauncherExecutor(Executor):
    """Launches jobs in batches, each once the one before has ended, and watches their folders."""

    name: str
    composer: Composer
    overrides: Sequence[Override]

    def start(self, configs: Sequence[Config], count: int) -> None:
        for key in (key for config in configs for key in hidden_keys(redact(config))):
            raise ConfigError(
                f"{key} holds a secret, which a launcher would write to disk. "
                "Have your code read it from an environment variable."
            )
        self.description = f"Hydra's launcher {self.name}"

    def run(
        self, queue: JobQueue, order: MakeOrder, handle: HandleEvent, stopping: Callable[[], bool]
    ) -> None:
        if (size := self.settings["sweep"]["workers"]) == "auto":
            size = _TPE_BATCH if self.settings["search"]["kind"] == "tpe" else len(queue)
        while not stopping() and (batch := [job for _ in range(size) if (job := queue.take())]):
            first = order(batch[0])  # The jobs' orders differ only in what their files hold.
            sweep = Path(first["folder"]).parent
            changes = [text for text in first["changes"] if not key_of(text).startswith("tracking")]
            notes = sweep / "launcher" / f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
            notes.mkdir(parents=True)
            task = _Task(sweep, notes, changes, self.project, self.environment, os.getpid())
            launched: Future[None] = Future()
            threading.Thread(target=self._launch, args=(task, batch, launched), daemon=True).start()
            _follow(task, batch, launched, handle, stopping)

    def _launch(self, task: "_Task", batch: Sequence[Job], launched: "Future[None]") -> None:
        arguments = [
            "hydra.job.name=runner",
            "hydra/hydra_logging=none",
            "hydra/job_logging=none",
            *self.composer.hydra_arguments(sorted(self.overrides, key=lambda o: o.is_hydras)),
            f"hydra.sweep.dir={quoted(str(task.notes))}",
            "hydra.sweep.subdir=.",
            "hydra.output_subdir=null",
        ]
        try:
            with self.composer.own_hydra() as name:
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
    task: "_Task",
    batch: list[Job],
    launched: "Future[None]",
    handle: HandleEvent,
    stopping: Callable[[], bool],
) -> None:
    """Turn what the jobs' folders show into events, until none of the jobs runs or will run."""
    folders = {job: task.sweep_dir / job.name for job in batch}
    while True:
        over = launched.done()  # Before the poll, so that the last one misses nothing.
        if stopped := stopping():
            (task.notes / _STOP).touch()
        for job, folder in list(folders.items()):
            file = folder / Run.record_file
            if (task.notes / f"{job.name}.done").exists():
                del folders[job]
                handle(job, {"event": "done"})
            # Read as it stands: asking each of hundreds of runs whether it is alive is slow.
            elif file.exists() and (record := read_json(file))["status"] == "running":
                handle(job, {"event": "progress", "step": record["step"], "steps": record["steps"]})
        if (over or stopped) and "running" not in map(status, folders.values()):
            break
        time.sleep(_SECONDS_BETWEEN_POLLS)
    for job, folder in folders.items():
        if Run.holds(folder):  # It saved, or was killed, and left no note.
            handle(job, {"event": "done"})
    if stopped and not over:
        say("Jobs that are still queued will end as soon as they start.")
    elif not stopped and (error := launched.exception()):
        reason = redact_text(" ".join(str(error).split()))[:500]
        raise RunnerError(f"The launcher failed: {reason}\nIts logs are in {task.notes}.")


@dataclass(frozen=True)
class _Task:
    """What the launcher runs for each job, in some other process. `notes` is a shared folder."""

    sweep_dir: Path
    notes: Path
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
        caught: list[int] = []
        while not (self.notes / _STOP).exists():
            caught.clear()
            with handling(_SIGNALS, caught.append):
                self._train(job, lambda: bool(caught) or (self.notes / _STOP).exists())
            for postponed in dict.fromkeys(caught):
                signal.raise_signal(postponed)
            if not caught or status(self.sweep_dir / job.name) not in ("interrupted", "waiting"):
                break
        write_text(self.notes / f"{job.name}.done", "")

    def _train(self, job: Job, stopping: Callable[[], bool]) -> None:
        folder = self.sweep_dir / job.name

        def handle(_: Job, event: Message) -> None:
            if event["event"] == "warning":
                say(f"warning: {event['text']}")
            elif "error" in event:
                record_failure(job, folder, event["error"], event.get("details", ""))

        order = train_order(job, folder, self.changes)
        pool = _warm_pool(self.project, tuple(self.environment.items()))
        pool.run(JobQueue([job]), lambda _: order, handle, stopping)
        if stopping():
            pool.close()  # A worker that was told to stop takes no more jobs.


@functools.cache
def _warm_pool(project: Path, environment: tuple[tuple[str, str], ...]) -> LocalExecutor:
    """Kept, for launchers that run several jobs in one process."""
    return LocalExecutor({}, project, dict(environment))


@functools.cache
def _end_with_parent(parent: int) -> None:
    """A killed parent leaves joblib's processes working through the jobs that they hold."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
