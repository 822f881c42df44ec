"""Where a sweep's jobs run: on our own workers, here or on Ray, or by one of Hydra's launchers."""

import contextlib
import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Self

from runner.config import Config, is_users
from runner.config.compose import Composer
from runner.config.overrides import Override
from runner.console.progress import Console
from runner.errors import ConfigError
from runner.experiment.build import ProgramCache
from runner.sweep import launchers, local, ray_cluster
from runner.sweep.agenda import Agenda
from runner.sweep.axes import MOST_JOBS
from runner.sweep.jobs import Job
from runner.sweep.pool import Message, Pool
from runner.sweep.session import Session

# TPE learns only from trials that have ended, so a launcher gets a few at a time.
_TPE_BATCH = 5
_ONEDNN = "TF_ENABLE_ONEDNN_OPTS"


class Venue:
    """Making one checks the settings. Leaving its `with` block ends every worker."""

    def __init__(
        self,
        composer: Composer,
        overrides: Sequence[Override],
        settings: Config,
        project: Path,
        onednn: str = "1",
    ) -> None:
        self._composer, self._project = composer, project
        # It changes the last bits, so every job gets the same, on every node and in every sitting.
        self.onednn = os.environ.get(_ONEDNN, onednn)
        self._environment = {_ONEDNN: self.onednn}
        self._sweep, self._search = settings["sweep"], settings["search"]
        self._overrides = [
            o for o in overrides if o.is_hydras or (o.key == "experiment" and not o.is_sweep)
        ]
        self._launcher = launchers.chosen(composer.hydra_config(self._overrides).hydra, overrides)
        self._stack = contextlib.ExitStack()
        self._pool: Pool | None = None
        on_ray = self._sweep["engine"] == "ray"
        self._is_local = not on_ray and not self._launcher
        if self._sweep["address"] and not on_ray:
            raise ConfigError("sweep.address is a Ray cluster's. Add sweep.engine=ray.")
        if self._launcher and on_ray:
            raise ConfigError(
                f"Choose sweep.engine=ray or hydra/launcher={self._launcher}, not both."
            )
        if self._launcher and self._search.get("prune"):
            raise ConfigError(
                f"hydra/launcher={self._launcher} tells us nothing until a job has ended, so it "
                "can't prune. Use search.prune=false, or sweep.engine=ray."
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._stack.close()

    def open(self, jobs: Sequence[Job], count: int) -> str:
        """Start workers for `count` jobs like these, without waiting. Returns what they are."""
        if self._launcher:
            launchers.refuse_secrets(jobs)
            return f"Hydra's launcher {self._launcher}"
        configs = [job.request.config for job in jobs]
        if self._is_local:
            engine = local.engine(configs, self._sweep["workers"], self._project, self._environment)
        else:
            engine = self._stack.enter_context(
                ray_cluster.engine(configs, self._sweep, self._project, self._environment)
            )
        self._pool = self._stack.enter_context(Pool(engine))
        return f"{self._pool.grow(count)} " + ("on this machine" if self._is_local else "on Ray")

    def check_data(self, jobs: Sequence[Job]) -> None:
        """Read the files that the jobs name, which is sooner done than starting TensorFlow."""
        cache = ProgramCache()
        configs = [job.request.config for job in jobs if job.request.config["data"].get("path")]
        for config in sorted(configs, key=lambda config: json.dumps(config["data"])):
            if not is_users(config["data"]):  # Which may load TensorFlow, and so claim a GPU.
                cache.data(config)

    def check(self, jobs: Sequence[Job], sweep: Path) -> None:
        """What only TensorFlow can check. Not for a launcher, whose nodes may differ from ours."""
        if not self._pool:
            return

        def order(job: Job) -> Message:
            return {"order": "check", "config": job.request.config, "sweep": str(sweep)}

        def hear(job: Job, event: Message) -> None:
            # Any other error is that job's own, and is recorded when it runs.
            if event.get("refused"):
                key = "search.metric" if self._search.get("metric") else "checkpoint.metric"
                raise ConfigError(event["error"].replace("checkpoint.metric", key))
            if event.get("validates") is False and self._search["kind"] != "grid":
                raise ConfigError("A search needs validation data. Set data.val_fraction above 0.")

        kinds: dict[object, Job] = {}
        for job in jobs:
            config = job.request.config
            outer = config["checkpoint"]["metric"], config["early_stopping"]["patience"]
            kinds[job.program, *outer, config["train"]["epochs"] is None] = job
        with Console().starting():
            self._pool.run(Agenda(kinds.values()), order, hear)

    def run(self, session: Session, stopping: Callable[[], bool]) -> None:
        if self._pool:
            self._pool.run(session.agenda, session.order, session.hear, stopping)
        elif self._launcher:
            size = self._sweep["workers"]
            if size == "auto":
                size = _TPE_BATCH if self._search["kind"] == "tpe" else MOST_JOBS
            launchers.run(
                session,
                self._composer,
                self._overrides,
                size,
                self._project,
                self._environment,
                stopping,
            )
