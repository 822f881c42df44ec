"""Starts and resumes runs."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from runner.build import components, origin
from runner.build.data import check_unchanged
from runner.build.load import SPEC_FILE
from runner.build.workshop import Job, Workshop
from runner.config import Config
from runner.config.compose import Request
from runner.config.overrides import Override
from runner.config.resume import (
    LENGTHS,
    continued,
    identity,
    what_differs,
    with_changes,
    with_secrets,
)
from runner.errors import ConfigError, RunnerError
from runner.launch.display import Display
from runner.launch.provenance import first_summary, setup
from runner.launch.sitting import Sitting
from runner.loop.stop import Stop
from runner.store.files import to_json, write_text
from runner.store.folder import folder_name
from runner.store.run import Run, to_yaml
from runner.tracking.uploader import Uploader


class Launcher:
    """Runs jobs in this process, one after another. `uploader` hears of each run as it begins.

    With several workers, every one but the chief returns None and writes nothing.
    """

    def __init__(
        self, display: Display, uploader: Uploader | None, stop: Stop | None = None
    ) -> None:
        self.workshop = Workshop()
        self.stop = stop or Stop()
        self._display = display
        self._uploader = uploader

    def train(
        self, request: Request, folder: Path | None = None, changes: Sequence[Override] = ()
    ) -> Run | None:
        """Start a run, or continue the one that the same request began in that folder.

        `changes` are those of a resume, for a sweep's job that may or may not have begun.
        """
        config = request.config
        folder = folder or Path(config["output_dir"], folder_name(config["name"]))
        if was_built(folder):
            return self._continue_named(Run(folder), config, changes)
        components.search_in(Path.cwd())
        job = self._prepare(self._changed(config, changes))
        if not job.runtime.replicas.is_chief:
            self._follow(job, None)
            return None
        files = {"config.yaml": to_yaml(job.config), SPEC_FILE: to_json(asdict(job.data.spec))}
        files |= origin.files(job.config)
        record = first_summary(request, job)
        record["overrides"] = with_changes(request.overrides, changes, job.config)
        run = Run(folder) if (retried := Run.holds(folder)) else Run.create(folder, record, files)
        with run.owned():
            if retried:  # It keeps its id, and so its place in MLflow.
                for name, text in files.items():
                    write_text(folder / name, text)
                run.update(**record)
            self._lead(job, run)
        return run

    def resume(self, run: Run, overrides: Sequence[Override] = ()) -> Run | None:
        return self._resume(run, continued(run.config, overrides), overrides)

    def _changed(self, config: Config, changes: Sequence[Override]) -> Config:
        """Planned from its first length, like the jobs of its sweep that began before a change."""
        if others := [change for change in changes if change.key not in LENGTHS]:
            config = continued(config, others)
        if lengths := [change for change in changes if change.key in LENGTHS]:
            config = continued(self.workshop.assemble(config).config, lengths)
        return config

    def _continue_named(self, run: Run, asked: Config, changes: Sequence[Override]) -> Run | None:
        stored = run.config
        if run.summary["identity"] != identity(asked):
            raise ConfigError(
                f"{run.dir} was started with another config ({what_differs(stored, asked)}). "
                f"Choose another name, or continue it with `runner resume {run.dir.name}`."
            )
        stored["tracking"] = asked["tracking"]
        stored["train"]["max_time"] = asked["train"]["max_time"]
        config = continued(with_secrets(stored, asked), changes)
        return self._resume(run, config, changes)

    def _resume(self, run: Run, config: Config, changes: Sequence[Override]) -> Run | None:
        stored, summary = run.config, run.summary
        if not summary["data"]:
            raise ConfigError(
                f"{run.dir} failed before it began. Use `runner resume SWEEP --retry-failed`."
            )
        config["output_dir"] = str(run.output_dir)
        train = config["train"]
        longer = any(train[key] != stored["train"][key] for key in ("steps", "epochs"))
        longer |= config["early_stopping"] != stored["early_stopping"]
        if summary["status"] in ("diverged", "pruned") or (
            summary["status"] == "finished" and not longer
        ):
            self._display.nothing_to_do(run)
            self._track(run, config)
            return run

        components.search_in(Path.cwd())
        components.search_in(Path(summary["project_dir"]))
        if summary["onednn"] is not None:
            os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", summary["onednn"])
        # The last bits depend on the number of threads, so `auto` means what it meant before.
        pinned = config | {"threads": summary["threads"]} if config["threads"] == "auto" else config
        with contextlib.ExitStack() as stack:
            if config["strategy"]["kind"] != "multi_worker":
                stack.enter_context(run.owned())  # Before the wait for TensorFlow.
            advice = "Point data.path at the old data, or start a new run."
            check_unchanged(summary["data"], self.workshop.data(config), advice)
            job = self._prepare(origin.continuing(pinned, run))
            if not job.runtime.replicas.is_chief:
                self._follow(job, run)
                return None
            if config["strategy"]["kind"] == "multi_worker":
                stack.enter_context(run.owned())
            overrides = with_changes(summary["overrides"], changes, job.config)
            as_asked = {key: config[key] for key in ("threads", "model")}
            self._lead(job, run, job.config | as_asked, overrides=overrides)
        return run

    def _prepare(self, config: Config) -> Job:
        self.workshop.data(config)
        if self._uploader:
            self._uploader.warm_up(config)  # MLflow loads in its own process while TensorFlow does.
        with _lost_worker_reported(config), self._display.starting():
            return self.workshop.prepare(config)

    def _lead(self, job: Job, run: Run, stored: Config | None = None, **record: Any) -> None:
        with _lost_worker_reported(job.config):
            sitting = Sitting(job, run)
            if stored:
                write_text(run.dir / "config.yaml", to_yaml(stored))
            run.update(status="running", reason=None, steps=job.plan.steps, **setup(job), **record)
            self._track(run, job.config)
            with (
                self.stop.on_signals(),
                self._display.training(job, run, sitting.progress) as report,
            ):
                sitting.run(self.stop, report)

    def _follow(self, job: Job, run: Run | None) -> None:
        with _lost_worker_reported(job.config), self.stop.on_signals():
            ending = Sitting(job, run).run(self.stop, lambda _: None)
        if ending.status == "diverged":
            raise Diverged(f"The run diverged: {ending.reason}.")

    def _track(self, run: Run, config: Config) -> None:
        if self._uploader:
            self._uploader.watch(run.dir, config)


class Diverged(RunnerError):
    """Raised only by a worker that has no run of its own to return."""

    exit_code = 3


def was_built(folder: Path) -> bool:
    """False too for the folder of a sweep's job that failed before it had a model."""
    return Run.holds(folder) and bool(Run(folder).summary["data"])


@contextlib.contextmanager
def _lost_worker_reported(config: Config) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        lost = type(error).__name__ in (
            "UnavailableError",
            "AbortedError",
            "CancelledError",
            "DeadlineExceededError",
        )
        if lost and config["strategy"]["kind"] == "multi_worker":
            raise RunnerError(
                "Lost contact with another worker. Start `runner resume` on every worker to go on "
                "from the last checkpoint."
            ) from error
        raise
