"""Random and TPE search, with median pruning, on Optuna's ask-and-tell interface.

The study is stored as the sweep's own files: each trial's point is in its job's file, and its
scores are in its run's folder. Reopening replays them, so the study can't disagree with the runs.
"""

import logging
import math
import warnings
import zlib
from collections.abc import Collection, Iterable
from typing import Any

import optuna
from optuna import distributions
from optuna.trial import Trial, TrialState

from runner.config import Config
from runner.config.overrides import Override
from runner.errors import ConfigError
from runner.runs.run import Run
from runner.sweep.agenda import Agenda
from runner.sweep.axes import Axis, Choices, Interval
from runner.sweep.jobs import Job, Jobs
from runner.sweep.space import Space
from runner.training.stop import OUT_OF_TIME

log = logging.getLogger(__name__)

# Draws that repeat an earlier trial: after so many, draw at random; after so many, give up.
_GUIDED_DRAWS, _DRAWS = 5, 200
# Nothing is pruned until this many trials have finished, or in this first part of a run.
_UNPRUNED_TRIALS, _UNPRUNED_PART = 3, 0.1


class Search(Agenda):
    """`unfinished` are the stored jobs to run again. The study minimises a signed score."""

    def __init__(
        self,
        jobs: Jobs,
        unfinished: Iterable[Job],
        space: Space,
        settings: Config,
        seeds: list[int],
    ) -> None:
        super().__init__(unfinished := list(unfinished))
        self._jobs, self._space, self._settings, self._seeds = jobs, space, settings, seeds
        self._distributions = {
            key: _distribution(axis)
            for key, axis in space.axes.items()
            if isinstance(axis, Interval) or len(axis.values) > 1
        }
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        pruner = optuna.pruners.MedianPruner(n_startup_trials=_UNPRUNED_TRIALS)
        self._study = optuna.create_study(pruner=pruner)
        self._open: dict[Job, Trial] = {}
        self._caught_up: set[Job] = set()
        self._drawn, self._exhausted = 0, False
        for job in [job for job in jobs.all if job.point]:
            self._study.enqueue_trial(job.point or {})
            self._open[job] = self._study.ask(self._distributions)
            self._drawn += 1
            if job not in unfinished:
                self.ended(job)

    def left(self) -> int:
        undrawn = 0 if self._exhausted else max(self._settings["trials"] - self._drawn, 0)
        return super().left() + undrawn

    def take(self, compiled: str | None = None, in_use: Collection[str | None] = ()) -> Job | None:
        return super().take(compiled, in_use) or (self._draw() if self.left() else None)

    def may_prune(self, job: Job) -> bool:
        return self._settings["prune"] and job in self._open

    def should_prune(self, job: Job, step: int, steps: int, loss: float) -> bool:
        trial = self._open[job]
        if job not in self._caught_up:
            self._report_history(job, trial, before=step)
            self._caught_up.add(job)
        self._report(trial, step, loss)
        return step >= _UNPRUNED_PART * steps and bool(trial.should_prune())

    def ended(self, job: Job) -> None:
        if not (trial := self._open.pop(job, None)):
            return
        folder = self._jobs.folder(job)
        summary = Run(folder).summary if Run.holds(folder) else {"status": "failed"}
        self._report_history(job, trial)
        out_of_time = summary.get("reason") == OUT_OF_TIME and summary["best"]
        if summary["status"] == "pruned":
            self._study.tell(trial, state=TrialState.PRUNED)
        elif summary["status"] in ("finished", "diverged") or out_of_time:
            # The worst score and not a failure, which the sampler would forget and draw again.
            self._study.tell(trial, _loss(summary))
        else:
            self._study.tell(trial, state=TrialState.FAIL)
        if summary["status"] == "finished":
            for seed in self._seeds:
                if repeat := self._jobs.add(self._space.with_seed(job.request, seed)):
                    self.add(repeat)

    def _draw(self) -> Job | None:
        for attempt in range(_DRAWS):
            self._study.sampler = self._sampler(attempt)
            trial = self._study.ask(self._distributions)
            try:
                job = self._jobs.add(self._space.request(self._at(trial.params)), trial.params)
            except ConfigError as error:
                log.warning("The search drew values that can't work, and draws again: %s", error)
                job = None
            if job:
                self._open[job] = trial
                self._drawn += 1
                return job
            self._study.tell(trial, state=TrialState.FAIL)
        log.warning("The search finds nothing new to try after %d trials.", self._drawn)
        self._exhausted = True
        return None

    def _sampler(self, attempt: int) -> optuna.samplers.BaseSampler:
        """Seeded for each draw, so that a resumed search goes on as an unbroken one would."""
        seed = zlib.crc32(f"{self._settings['seed']} {self._drawn} {attempt}".encode())
        if self._settings["kind"] == "random" or attempt >= _GUIDED_DRAWS:
            return optuna.samplers.RandomSampler(seed)
        return optuna.samplers.TPESampler(seed=seed, n_startup_trials=self._settings["startup"])

    def _at(self, point: dict[str, Any]) -> list[Override]:
        return [
            axis.at(point[key]) if isinstance(axis, Interval) else _ranked(axis)[point.get(key, 0)]
            for key, axis in self._space.axes.items()
        ]

    def _report_history(self, job: Job, trial: Trial, before: float = math.inf) -> None:
        run = Run(self._jobs.folder(job))
        if self._settings["prune"] and Run.holds(run.dir) and (rows := run.table("metrics").read()):
            summary = run.summary
            for row in rows.to_pylist():
                if row["name"] == summary["metric"] and row["step"] < before:
                    self._report(trial, row["step"], _signed(row["value"], summary))

    def _report(self, trial: Trial, step: int, loss: float) -> None:
        with warnings.catch_warnings(action="ignore"):  # Of a step that was reported before.
            trial.report(loss, step)


def _distribution(axis: Axis) -> distributions.BaseDistribution:
    """Listed values are drawn by their index, so that they may be of any type."""
    if isinstance(axis, Interval) and axis.whole:
        return distributions.IntDistribution(int(axis.low), int(axis.high), log=axis.log)
    if isinstance(axis, Interval):
        return distributions.FloatDistribution(axis.low, axis.high, log=axis.log)
    if axis.is_ordered:
        return distributions.IntDistribution(0, len(axis.values) - 1)
    return distributions.CategoricalDistribution(range(len(axis.values)))


def _ranked(axis: Choices) -> list[Override]:
    return sorted(axis.values, key=lambda item: item.value) if axis.is_ordered else axis.values


def _loss(summary: dict[str, Any]) -> float:
    best = summary["best"] if summary["status"] != "diverged" else None
    score = best and best["metrics"].get(summary["metric"])
    return math.inf if score is None else _signed(score, summary)


def _signed(score: float, summary: dict[str, Any]) -> float:
    return -score if summary["maximize"] else score
