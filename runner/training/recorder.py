"""Writes what the loop produces into the run's folder."""

import time
from collections.abc import Mapping
from typing import Any

import numpy as np

from runner.runs.run import Run
from runner.store.checkpoints import Checkpoint
from runner.store.files import PARTIAL
from runner.training.progress import Progress
from runner.training.samples import write_sample

_SECONDS_BETWEEN_FLUSHES = 2.0

State = Mapping[str, np.ndarray]


class Recorder:
    """Records nothing. Every worker but the chief has one of these."""

    def trace(self, rows: Mapping[str, np.ndarray]) -> None: ...

    def metrics(self, step: int, values: Mapping[str, float]) -> None: ...

    def histograms(self, step: int, counts: Mapping[str, list[int]]) -> None: ...

    def samples(self, step: int, samples: Mapping[str, np.ndarray | str]) -> None: ...

    def publish(self, progress: Progress) -> None:
        """Let readers see the run so far, if it has been a while."""

    def checkpoint(self, state: State, progress: Progress, *, hold: bool = False) -> None:
        """With `hold` it may wait until the next `publish`, in case a better one replaces it."""

    def best_state(self) -> State | None:
        return None

    def close(self, progress: Progress, **summary: Any) -> None: ...


class FolderRecorder(Recorder):
    """Starts from `checkpoint`, and drops whatever the folder holds from later than that."""

    def __init__(
        self, run: Run, checkpoint: Checkpoint | None, keep: int, total_steps: int
    ) -> None:
        self._run = run
        self._keep, self._total_steps = keep, total_steps
        self._tables = {name: run.table(name) for name in ("trace", "metrics", "histograms")}
        self._held: list[Checkpoint] = []
        self._flushed = time.monotonic()
        run.checkpoints.set_aside_after(checkpoint.step if checkpoint else -1)
        for name, table in self._tables.items():
            table.truncate(checkpoint.progress["rows"].get(name, 0) if checkpoint else 0)
        for folder in (*self._tables, "checkpoints"):
            for leftover in (run.dir / folder).glob(f".*{PARTIAL}"):
                leftover.unlink()

    def trace(self, rows: Mapping[str, np.ndarray]) -> None:
        self._tables["trace"].append(rows)

    def metrics(self, step: int, values: Mapping[str, float]) -> None:
        if count := len(values):
            numbers = np.array(list(values.values()), np.float64)
            when = {"step": np.full(count, step), "time": np.full(count, time.time())}
            self._tables["metrics"].append({**when, "name": list(values), "value": numbers})

    def histograms(self, step: int, counts: Mapping[str, list[int]]) -> None:
        if counts:
            columns = {
                "step": [step] * len(counts),
                "path": [*counts],
                "counts": [*counts.values()],
            }
            self._tables["histograms"].append(columns)

    def samples(self, step: int, samples: Mapping[str, np.ndarray | str]) -> None:
        for name, sample in samples.items():
            write_sample(self._run.dir, name, step, sample)

    def publish(self, progress: Progress) -> None:
        if time.monotonic() - self._flushed > _SECONDS_BETWEEN_FLUSHES:
            self.close(progress)

    def checkpoint(self, state: State, progress: Progress, *, hold: bool = False) -> None:
        rows = {name: len(table) for name, table in self._tables.items()}
        checkpoint = Checkpoint(state, progress.to_json() | {"rows": rows})
        self._held = [
            held for held in self._held if held.step == checkpoint.best_step != checkpoint.step
        ]
        self._held.append(checkpoint)
        if not hold:
            self._flush()

    def best_state(self) -> State:
        return self._run.checkpoints.select("best").state

    def close(self, progress: Progress, **summary: Any) -> None:
        self._flush()
        self._run.update(
            step=progress.step,
            metrics=progress.metrics,
            best=progress.best,
            seconds=sum(progress.timing.values()),
            timing=progress.timing,
            **summary,
        )
        self._flushed = time.monotonic()

    def _flush(self) -> None:
        # In this order, a kill at any point leaves a checkpoint whose rows and best are all there.
        for table in self._tables.values():
            table.flush()
        while self._held:
            checkpoint = self._held.pop(0)
            self._run.checkpoints.save(checkpoint)
            self._run.checkpoints.prune(checkpoint, self._keep, self._total_steps)
