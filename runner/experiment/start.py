"""Starts, forks and resumes runs."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from runner import own_code
from runner.config import Config
from runner.config.compose import RunConfig
from runner.config.overrides import Override
from runner.config.resume import (
    LENGTHS,
    as_meant,
    continued,
    identity,
    what_differs,
    with_secrets,
)
from runner.console.progress import Display
from runner.errors import ConfigError, RunnerError
from runner.experiment import origin
from runner.experiment.build import Experiment, ProgramCache
from runner.experiment.data import check_unchanged
from runner.experiment.fork.start import Fork
from runner.experiment.origin import SPEC_FILE
from runner.experiment.provenance import as_changed, first_summary
from runner.experiment.replay.rewind import enter
from runner.experiment.setup import setup
from runner.experiment.sitting import Sitting
from runner.runs.run import Run, to_yaml
from runner.store.files import to_json, write_text
from runner.store.folder import folder_name
from runner.tracking.uploader import Uploader
from runner.training.stop import Stop


class Launcher:
    """Runs jobs in this process, one after another. `uploader` hears of each run as it begins.

    With several workers, every one but the chief returns None and writes nothing.
    """

    def __init__(
        self, display: Display, uploader: Uploader | None, stop: Stop | None = None
    ) -> None:
        self.cache = ProgramCache()
        self.stop = stop or Stop()
        self._display = display
        self._uploader = uploader

    def train(
        self, request: RunConfig, folder: Path | None = None, changes: Sequence[Override] = ()
    ) -> Run | None:
        """Start a run, or continue the one that the same request began in that folder.

        `changes` are those of a resume, for a sweep's job that may or may not have begun.
        """
        config = request.config
        folder = folder or Path(config["output_dir"], folder_name(config["name"]))
        if was_built(folder):
            meant = as_meant(request, Run(folder).summary["format"])
            return self._continue_named(Run(folder), meant.config, changes)
        own_code.search_in(Path.cwd())
        if "fork" in config:
            return self._fork(request, folder, changes)
        experiment = self._prepare(self._changed(config, changes))
        if not experiment.runtime.replicas.is_chief:
            self._follow(experiment, None)
            return None
        return self._begin(
            experiment, folder, experiment.config, first_summary(request, experiment, changes)
        )

    def resume(self, run: Run, overrides: Sequence[Override] = ()) -> Run | None:
        return self._resume(run, continued(run.config, overrides), overrides)

    def _fork(self, request: RunConfig, folder: Path, changes: Sequence[Override]) -> Run:
        # Some changes, such as where the data is now, bear on the replay too.
        others = [change for change in changes if change.key not in LENGTHS]
        fork = Fork(self.cache, continued(request.config, others), folder.parent)
        start = fork.start(lambda: self._prepare(self._changed(fork.config, changes)))
        experiment = start.experiment
        record = first_summary(request, experiment, changes)
        record |= {"step": start.record["step"], "fork": start.record}
        return self._begin(
            experiment, folder, experiment.config | fork.as_asked(), record, start.fill
        )

    def _begin(
        self,
        experiment: Experiment,
        folder: Path,
        stored: Config,
        record: dict[str, Any],
        fill: Callable[[Path], None] = lambda _: None,
    ) -> Run:
        files = {"config.yaml": to_yaml(stored), SPEC_FILE: to_json(asdict(experiment.data.spec))}
        files |= origin.files(experiment.config)
        retried = Run.holds(folder)
        run = Run(folder) if retried else Run.create(folder, record, files, fill)
        with run.owned():
            if retried:  # It keeps its id, and so its place in MLflow.
                for name, text in files.items():
                    write_text(folder / name, text)
                fill(folder)
                run.update(**record)
            self._lead(experiment, run)
        return run

    def _changed(self, config: Config, changes: Sequence[Override]) -> Config:
        """Planned from its first length, like the jobs of its sweep that began before a change."""
        if others := [change for change in changes if change.key not in LENGTHS]:
            config = continued(config, others)
        if lengths := [change for change in changes if change.key in LENGTHS]:
            config = continued(self.cache.assemble(config).config, lengths)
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
        origin.stored_spec(run)  # If it is damaged, say so now and not after training.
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

        enter(run)
        # The last bits depend on the number of threads, so `auto` means what it meant before.
        pinned = config | {"threads": summary["threads"]} if config["threads"] == "auto" else config
        with contextlib.ExitStack() as stack:
            if config["strategy"]["kind"] != "multi_worker":
                stack.enter_context(run.owned())  # Before the wait for TensorFlow.
            advice = "Point data.path at the old data, or start a new run."
            check_unchanged(summary["data"], self.cache.data(config), advice)
            experiment = self._prepare(origin.continuing(pinned, run))
            if not experiment.runtime.replicas.is_chief:
                self._follow(experiment, run)
                return None
            if config["strategy"]["kind"] == "multi_worker":
                stack.enter_context(run.owned())
            record = as_changed(summary, changes, experiment.config)
            as_asked = {key: config[key] for key in ("threads", "model")}
            self._lead(experiment, run, experiment.config | as_asked, **record)
        return run

    def _prepare(self, config: Config) -> Experiment:
        self.cache.data(config)
        if self._uploader:
            self._uploader.preload(config)  # MLflow loads in its own process while TensorFlow does.
        with _lost_worker_reported(config), self._display.starting():
            return self.cache.prepare(config)

    def _lead(
        self, experiment: Experiment, run: Run, stored: Config | None = None, **record: Any
    ) -> None:
        with _lost_worker_reported(experiment.config):
            sitting = Sitting(experiment, run)
            if stored:
                write_text(run.dir / "config.yaml", to_yaml(stored))
            run.update(
                status="running",
                reason=None,
                steps=experiment.plan.steps,
                **setup(experiment),
                **record,
            )
            self._track(run, experiment.config)
            with (
                self.stop.on_signals(),
                self._display.training(experiment, run, sitting.progress) as report,
            ):
                sitting.run(self.stop, report)

    def _follow(self, experiment: Experiment, run: Run | None) -> None:
        with _lost_worker_reported(experiment.config), self.stop.on_signals():
            ending = Sitting(experiment, run).run(self.stop, lambda _: None)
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
