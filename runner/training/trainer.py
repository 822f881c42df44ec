"""The outer loop: chunks of steps, and between them logging, validation and checkpoints."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from runner.training import layer_metrics
from runner.training.loop import MAX_CHUNK, CompiledLoop, Rows
from runner.training.progress import Progress
from runner.training.recorder import Recorder
from runner.training.stop import OUT_OF_TIME, Ending, Stop
from runner.training.window import Window

# Chunks aim at this length, so that the progress bar and Ctrl-C feel immediate.
_CHUNK_SECONDS = 0.25
_SAMPLINGS = 20


@dataclass(frozen=True)
class Plan:
    """`metric` decides which checkpoint is best. `sign` is −1 where lower is better."""

    steps: int
    log_every: int
    eval_every: int
    checkpoint_every: int
    metric: str
    sign: int
    checkpoint_seconds: float = math.inf
    max_seconds: float = math.inf
    patience: float = math.inf
    min_delta: float = 0.0
    log_layers: bool = True


class Controller:
    """Everything follows the absolute step, so where the chunks end never changes a result."""

    def __init__(
        self,
        program: CompiledLoop,
        plan: Plan,
        progress: Progress,
        recorder: Recorder,
        stop: Stop,
        report: Callable[[Progress], None] = lambda _: None,
    ) -> None:
        self._program, self._plan, self._progress = program, plan, progress
        self._recorder, self._stop, self._report = recorder, stop, report
        self._inputs: Any = None
        self._inputs_until = 0
        self._pace = 1
        self._weights_before: dict[tuple[str, str], np.ndarray] = {}
        self._started = self._saved = time.monotonic()

    def run(self) -> Ending:
        ending = self._save() if self._progress.step == 0 else None
        if self._program.diverged():  # Killed between its last checkpoint and its summary.
            ending = Ending("diverged", "too many updates in a row were bad")
        while not ending:
            ending = self._reason_to_stop() or self._chunk()
        return self._finish(ending)

    def _reason_to_stop(self) -> Ending | None:
        if self._progress.step >= self._plan.steps:
            return Ending("finished")
        if self._progress.stale >= self._plan.patience:
            return Ending("finished", f"early stopping: {self._plan.metric} no longer improved")
        # The time limit is this run's own, while `stop` may be shared with the runs after it.
        late = time.monotonic() - self._started >= self._plan.max_seconds
        ending = self._stop.ending or (Ending("interrupted", OUT_OF_TIME) if late else None)
        # Several workers must stop together, and end their chunks at the same steps.
        stopping, slowest = self._program.replicas.largest([bool(ending), -self._pace])
        self._pace = -int(slowest)
        return (ending or Ending("interrupted", "another worker stopped")) if stopping else None

    def _chunk(self) -> Ending | None:
        plan, progress = self._plan, self._progress
        count = self._chunk_length()
        if plan.log_layers and self._ends_window(progress.step + 1):
            self._weights_before = layer_metrics.weights(self._program)

        started = time.perf_counter()
        rows, diverged = self._steps(progress.step, progress.step + count)
        seconds = time.perf_counter() - started
        if count == self._pace or seconds > _CHUNK_SECONDS:
            self._pace = int(
                np.clip(count * _CHUNK_SECONDS / seconds, 1, min(16 * count, MAX_CHUNK))
            )

        progress.step += len(rows["step"])
        progress.window.add(rows, seconds)
        with progress.timed("saving"):
            self._recorder.trace(rows)
        if diverged:
            return Ending("diverged", self._why_diverged(rows))
        ending = self._at_boundary()
        self._report(progress)
        return ending

    def _steps(self, step: int, end: int) -> tuple[Rows, bool]:
        """Inputs may last for a single step, so the books are kept once for several of them."""
        parts: list[Rows] = []
        diverged = False
        while step < end and not diverged:
            if step >= self._inputs_until:
                with self._progress.timed("data"):
                    self._inputs, self._inputs_until = self._program.collect(step)
            count = min(end, self._inputs_until) - step
            with self._progress.timed("steps"):
                rows, diverged = self._program.run(self._inputs, step, count)
            parts.append(rows)
            step += count
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}, diverged

    def _why_diverged(self, rows: Rows) -> str:
        role = next(name for name, one in self._program.updaters.items() if one.guard.diverged())
        for name in ("train/loss", "grad/norm"):
            if not np.isfinite(rows[name := name + self._program.suffix(role)][-1]):
                return f"{name} was not finite"
        return f"a transform kept vetoing the updates of {role}"

    def _chunk_length(self) -> int:
        plan, step = self._plan, self._progress.step
        log_at, *others = (
            (step // every + 1) * every
            for every in (plan.log_every, plan.eval_every, plan.checkpoint_every)
        )
        if plan.log_layers and step < min(log_at, plan.steps) - 1:
            log_at = (
                min(log_at, plan.steps) - 1
            )  # The window's last step runs alone, to be measured.
        return min(log_at, *others, plan.steps, step + self._pace) - step

    def _ends_window(self, step: int) -> bool:
        return step % self._plan.log_every == 0 or step == self._plan.steps

    def _at_boundary(self) -> Ending | None:
        plan, progress = self._plan, self._progress
        if self._ends_window(progress.step):
            self._log_window(with_layers=plan.log_layers)
        improved = False
        if progress.step % plan.eval_every == 0 and (scores := self._validate()):
            improved = self._keep_if_best(scores)
            self._count_patience(plan.sign * scores[plan.metric])
        overdue = time.monotonic() - self._saved > plan.checkpoint_seconds
        if (
            progress.step % plan.checkpoint_every == 0
            or self._program.replicas.largest([overdue])[0]
        ):
            return self._save()
        if improved:
            return self._save(hold=True)
        with progress.timed("saving"):
            self._recorder.publish(progress)
        return None

    def _log_window(self, *, with_layers: bool) -> None:
        progress = self._progress
        with progress.timed("saving"):
            self._record(progress.window.means())
            progress.window = Window()
            if with_layers:
                self._recorder.metrics(
                    progress.step, layer_metrics.figures(self._program, self._weights_before)
                )
            self._recorder.histograms(progress.step, layer_metrics.histograms(self._program))

    def _validate(self) -> dict[str, float]:
        with self._progress.timed("evaluation"):
            scores = self._program.evaluate("val")
        if scores:
            values = self._program.replicas.from_chief(np.array(list(scores.values())))
            scores = dict(zip(scores, values.tolist(), strict=True))
        self._record(scores)
        self._progress.validated_at = self._progress.step
        self._sample()
        return scores

    def _sample(self) -> None:
        """At the first validation in each twentieth of the run, and at any off the schedule."""
        plan, step = self._plan, self._progress.step
        before, now = (
            at * _SAMPLINGS // max(plan.steps, 1) for at in (step - plan.eval_every, step)
        )
        if now > before or step % plan.eval_every:
            with self._progress.timed("evaluation"):
                self._recorder.samples(step, self._program.samples())

    def _keep_if_best(self, scores: dict[str, float]) -> bool:
        metric, sign, progress = self._plan.metric, self._plan.sign, self._progress
        to_beat = sign * progress.best["metrics"][metric] if progress.best else -math.inf
        improved = sign * scores[metric] > to_beat and not _ruined(self._program.snapshot())
        if improved:
            progress.best = {"step": progress.step, "metrics": scores}
        return improved

    def _count_patience(self, score: float) -> None:
        progress = self._progress
        if score > (-math.inf if progress.bar is None else progress.bar + self._plan.min_delta):
            progress.bar, progress.stale = score, 0
        else:
            progress.stale += 1
        for updater in self._program.updaters.values():
            updater.schedule.observe(progress.step, score)

    def _save(self, *, hold: bool = False) -> Ending | None:
        with self._progress.timed("saving"):
            state = self._program.snapshot()
            if name := _ruined(state):
                return Ending("diverged", f"{name} was no longer finite")
            self._recorder.checkpoint(state, self._progress, hold=hold)
            self._recorder.publish(self._progress)
        self._saved = time.monotonic()
        return None

    def _finish(self, ending: Ending) -> Ending:
        progress = self._progress
        if ending.status != "interrupted":
            if progress.window.steps:
                self._log_window(with_layers=False)
            # Off the schedule, so it must not touch patience: a longer run would not have had it.
            if progress.validated_at != progress.step and (scores := self._validate()):
                self._keep_if_best(scores)
        ending = self._save() or ending
        weights = self._program.weights_sha256()
        if ending.status == "finished":
            with progress.timed("evaluation"):
                if progress.best and (best := self._recorder.best_state()):
                    self._program.restore(best)
                self._record(self._program.evaluate("test"))
        self._recorder.close(progress, weights_sha256=weights)
        return ending

    def _record(self, values: dict[str, float]) -> None:
        self._progress.metrics |= values
        self._recorder.metrics(self._progress.step, values)


def _ruined(state: dict[str, np.ndarray]) -> str | None:
    """The name of an array that holds a non-finite value, if one does."""
    return next((name for name, array in state.items() if not np.isfinite(array).all()), None)
