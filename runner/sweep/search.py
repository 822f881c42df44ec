"""Random and TPE search, with median pruning, on Optuna's ask-and-tell interface.

The study is stored as the sweep's own files: each trial's point is in its job's file, and its
scores are in its run's folder. Reopening replays them, so the study can't disagree with the runs.
"""

import logging
import math
import statistics
import zlib
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
import optuna
from optuna import distributions
from optuna.trial import Trial, TrialState

from runner.config import Config
from runner.config.overrides import Override
from runner.errors import ConfigError
from runner.runs.run import Run
from runner.sweep.axes import Axis, Choices, Interval
from runner.sweep.job_queue import JobQueue
from runner.sweep.jobs import Job, Jobs
from runner.sweep.space import Space
from runner.training.stop import OUT_OF_TIME

log = logging.getLogger(__name__)

# Draws that repeat an earlier trial: after so many, draw at random; after so many, give up.
_GUIDED_DRAWS, _DRAWS = 5, 200
# Nothing is pruned until this many trials have finished, or in this first share of a run.
_UNPRUNED_TRIALS, _UNPRUNED_SHARE = 3, 0.1

# The loss at each validation, by the share of the run that had passed. Steps can't be compared:
# with `train.epochs`, a trial with twice the batch size takes half as many.
Curve = dict[float, float]


class Search(JobQueue):
    """A queue that draws new trials once the `unfinished` stored jobs are handed out.

    The study minimises a loss: the metric, negated if higher is better.
    """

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
        self._study = optuna.create_study()
        self._open: dict[Job, Trial] = {}
        self._running_curves: dict[Job, Curve] = {}
        self._finished_curves: list[Curve] = []
        self._fits: set[int] = set()  # How many fits the finished trials of a script had.
        self._drawn, self._exhausted = 0, False
        for job in [job for job in jobs.all if job.point]:
            self._study.enqueue_trial(job.point or {})
            self._open[job] = self._study.ask(self._distributions)
            self._drawn += 1
            if job not in unfinished:
                self.ended(job)

    def undrawn(self) -> int:
        return 0 if self._exhausted else max(self._settings["trials"] - self._drawn, 0)

    def take(self, compiled: str | None = None, in_use: Collection[str | None] = ()) -> Job | None:
        return super().take(compiled, in_use) or (self._draw() if self.undrawn() else None)

    def may_prune(self, job: Job) -> bool:
        return self._settings["prune"] and job in self._open

    def should_prune(self, job: Job, step: int, steps: int, loss: float, fit: int = 0) -> bool:
        if fit and self._fits != {fit}:  # A script is ranked by its last fit, so only that counts.
            return False
        if job not in self._running_curves:  # A resumed trial has earlier scores.
            self._running_curves[job] = self._stored_curve(job, before=step)
        curve, share = self._running_curves[job], step / max(steps, 1)
        curve[share] = loss
        if share < _UNPRUNED_SHARE or len(self._finished_curves) < _UNPRUNED_TRIALS:
            return False
        best = min((each for each in curve.values() if not math.isnan(each)), default=math.inf)
        others = [
            np.interp(share, list(other), list(other.values()))
            for other in self._finished_curves
            if other and min(other) <= share <= max(other)
        ]
        return bool(others and best > statistics.median(others))

    def ended(self, job: Job) -> None:
        if not (trial := self._open.pop(job, None)):
            return
        folder = self._jobs.folder(job)
        summary: dict[str, Any] = Run(folder).summary if Run.holds(folder) else {"status": "failed"}
        curve = self._stored_curve(job)
        out_of_time = summary.get("reason") == OUT_OF_TIME and summary["best"]
        if summary["status"] == "pruned":
            # TPE ranks pruned trials by how far they got, and then by their last loss.
            for share in list(curve)[-1:]:
                trial.report(curve[share], round(1e6 * share))
            self._study.tell(trial, state=TrialState.PRUNED)
        elif summary["status"] in ("finished", "diverged") or out_of_time:
            # The worst score and not a failure, which the sampler would forget and draw again.
            self._study.tell(trial, _loss(summary))
            self._finished_curves.append(curve)
        else:
            self._study.tell(trial, state=TrialState.FAIL)
        if summary["status"] == "finished":
            self._fits.add(summary.get("script", {}).get("fits", 0))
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

    def _stored_curve(self, job: Job, before: float = math.inf) -> Curve:
        run = Run(self._jobs.folder(job))
        if not (self._settings["prune"] and Run.holds(run.dir)):
            return {}
        summary, rows = run.summary, run.table("metrics").read()
        return {
            row["step"] / max(summary["steps"], 1): _signed(row["value"], summary)
            for row in (rows.to_pylist() if rows else ())
            if row["name"] == summary["metric"]
            and row["step"] < before
            and math.isfinite(row["value"])
        }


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
