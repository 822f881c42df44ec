"""Validation, the callbacks that follow its scores, and the test at the end."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from runner.training.callback import Callback
from runner.training.trainer import Trainer

_SAMPLINGS = 20


@dataclass(frozen=True)
class Monitor:
    """The validation metric that a run is judged by."""

    metric: str = "val/loss"
    maximize: bool = False

    def score(self, scores: Mapping[str, float]) -> float:
        """Return the metric with the sign that makes higher better."""
        return scores[self.metric] if self.maximize else -scores[self.metric]


class Validation(Callback):
    """Scores the validation split and tells every callback. Now and then it stores samples."""

    every: int

    def __init__(self, every: int) -> None:
        self.every = every

    def on_due(self, trainer: Trainer) -> None:
        loop, progress = trainer.loop, trainer.progress
        if progress.validated_at == trainer.step:
            return
        with progress.timed("evaluation"):
            scores = loop.evaluate("val")
            if self._samples_are_due(trainer):
                trainer.recorder.samples(trainer.step, loop.samples())
        progress.validated_at = trainer.step
        if scores:
            values = loop.replicas.from_chief(np.array(list(scores.values())))
            scores = dict(zip(scores, values.tolist(), strict=True))
            trainer.log(scores)
            for callback in trainer.callbacks:
                callback.on_validation(trainer, scores)

    def _samples_are_due(self, trainer: Trainer) -> bool:
        """At the first validation in each twentieth of the run, and at any off the schedule."""
        step = trainer.step
        before, now = (at * _SAMPLINGS // max(trainer.steps, 1) for at in (step - self.every, step))
        return now > before or step % self.every > 0


class BestCheckpoint(Callback):
    """Marks the step with the best score, which the trainer saves. `val/loss` breaks a tie."""

    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor

    def on_validation(self, trainer: Trainer, scores: Mapping[str, float]) -> None:
        best, state = trainer.progress.best, trainer.loop.state
        to_beat = self._rank(best["metrics"]) if best else (-math.inf, math.inf)
        if self._rank(scores) > to_beat and not state.not_finite(state.snapshot()):
            trainer.progress.best = {"step": trainer.step, "metrics": dict(scores)}

    def _rank(self, scores: Mapping[str, float]) -> tuple[float, float]:
        # Rounded, since equal means may differ in their last bits with the order of their sums.
        return float(f"{self._monitor.score(scores):.12g}"), -scores.get("val/loss", 0.0)


class EarlyStopping(Callback):
    """Ends the run after `patience` validations in a row that gained no more than `min_delta`.

    Validations before step `start`, where a warm-up ends, don't count. Without a patience it only
    counts, so that a resume can set one.
    """

    state: dict[str, Any]

    def __init__(
        self, monitor: Monitor, patience: int | None, min_delta: float = 0.0, start: int = 0
    ) -> None:
        self._monitor, self._patience = monitor, patience or math.inf
        self._min_delta, self._start = min_delta, start
        self.state = {"best": None, "stale": 0}

    def on_start(self, trainer: Trainer) -> None:
        if self.state["stale"] >= self._patience:
            reason = f"early stopping: {self._monitor.metric} no longer improved"
            trainer.stop.request("finished", reason)

    def on_validation(self, trainer: Trainer, scores: Mapping[str, float]) -> None:
        # A validation after the end is off the schedule: a longer run would not have had it.
        if trainer.ending or trainer.step < self._start:
            return
        score, best = self._monitor.score(scores), self.state["best"]
        if score > (-math.inf if best is None else best + self._min_delta):
            self.state = {"best": score, "stale": 0}
        else:
            self.state["stale"] += 1
        self.on_start(trainer)


class ScheduleFeedback(Callback):
    """Hands each score to the schedules that follow it, such as `plateau`."""

    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor

    def on_validation(self, trainer: Trainer, scores: Mapping[str, float]) -> None:
        if not trainer.ending:
            for updater in trainer.loop.updaters.values():
                updater.schedule.observe(trainer.step, self._monitor.score(scores))


class FinalTest(Callback):
    """Scores the test split with a finished run's last weights, and then with its best ones.

    It leaves the best checkpoint restored.
    """

    def on_end(self, trainer: Trainer) -> None:
        loop, progress, best = trainer.loop, trainer.progress, trainer.progress.best
        if not trainer.ending or trainer.ending.status != "finished":
            return
        with progress.timed("evaluation"):
            trainer.log(scores := loop.evaluate("test"))
            if best and best["step"] != trainer.step and (state := trainer.recorder.best_state()):
                loop.state.restore(state)
                scores = loop.evaluate("test")
        if best:
            best["metrics"] |= scores
            trainer.recorder.metrics(trainer.step, {f"best/{k}": v for k, v in scores.items()})
        trainer.recorder.flush(progress)
