"""Writes what training produces into the run's folder."""

import contextlib
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from runner.store.checkpoints import Checkpoint
from runner.store.files import replacing, write_text
from runner.store.run_folder import RunFolder
from runner.training.progress import Progress
from runner.training.stop import Ending

_SECONDS_BETWEEN_FLUSHES = 2.0


class Recorder:
    """Records nothing: for a run without a folder, and for every worker but the chief."""

    @contextlib.contextmanager
    def open(self) -> Iterator[None]:
        """Be the run's only writer while the block lasts."""
        yield

    def trace(self, rows: Mapping[str, np.ndarray]) -> None:
        """Append a row for each step of a chunk."""

    def saved_trace(self, after: int, columns: Sequence[str]) -> dict[str, np.ndarray]:
        """Return those of these columns that the trace has, for the saved steps after one."""
        return {}

    def metrics(self, step: int, values: Mapping[str, float]) -> None:
        """Append metrics, which MLflow is sent."""

    def histograms(self, step: int, counts: Mapping[str, list[int]]) -> None:
        """Append a histogram for each variable."""

    def samples(self, step: int, samples: Mapping[str, np.ndarray | str]) -> None:
        """Store images and texts as `artifacts/NAME/step-N`. A text keeps NAME's suffix."""

    def checkpoint(self, checkpoint: Checkpoint, *, hold: bool = False) -> None:
        """Save one. With `hold` it waits for the next flush, in case a better one replaces it."""

    def best_state(self) -> Mapping[str, np.ndarray] | None:
        """Return the arrays of the best checkpoint."""
        return None

    def publish(self, progress: Progress) -> None:
        """Flush, if it has been a while."""

    def flush(self, progress: Progress, **summary: Any) -> None:
        """Write all that is pending, and then the summary."""

    def inexact(self, reason: str, *, by_rounding: bool = False) -> None:
        """Record, for good, why the run can't be repeated. Rounding hides no other reason."""

    def end(self, ending: Ending) -> None:
        """Record the run's status."""


class FolderRecorder(Recorder):
    """Goes on from `checkpoint`. Opening it drops whatever the folder holds from later on."""

    def __init__(
        self, folder: RunFolder, checkpoint: Checkpoint | None, keep: int, total_steps: int | None
    ) -> None:
        self._folder, self._keep, self._total_steps = folder, keep, total_steps
        self._first_step = checkpoint.step if checkpoint else -1
        self._first_rows = checkpoint.progress["rows"] if checkpoint else {}
        self._tables = {name: folder.table(name) for name in ("trace", "metrics", "histograms")}
        self._held: list[Checkpoint] = []
        self._flushed = time.monotonic()

    @contextlib.contextmanager
    def open(self) -> Iterator[None]:
        folder = self._folder
        if not folder.holds(folder.dir):
            folder.create(folder.dir, {"step": 0, "metrics": {}, "best": None}, {})
        with folder.owned():
            exact = folder.summary.get("exact", True)
            folder.update(status="running", reason=None, steps=self._total_steps, exact=exact)
            folder.checkpoints.set_aside_after(self._first_step)
            for name, table in self._tables.items():
                table.truncate(self._first_rows.get(name, 0))
            for leftover in folder.leftovers():
                leftover.unlink()
            yield

    def trace(self, rows: Mapping[str, np.ndarray]) -> None:
        self._tables["trace"].append(rows)

    def saved_trace(self, after: int, columns: Sequence[str]) -> dict[str, np.ndarray]:
        return self._tables["trace"].arrays(after, columns)

    def metrics(self, step: int, values: Mapping[str, float]) -> None:
        if count := len(values):
            numbers = np.array(list(values.values()), np.float64)
            when = {"step": np.full(count, step), "time": np.full(count, time.time())}
            self._tables["metrics"].append({**when, "name": list(values), "value": numbers})

    def histograms(self, step: int, counts: Mapping[str, list[int]]) -> None:
        if counts:
            columns = {"path": list(counts), "counts": list(counts.values())}
            self._tables["histograms"].append({"step": [step] * len(counts), **columns})

    def samples(self, step: int, samples: Mapping[str, np.ndarray | str]) -> None:
        for name, sample in samples.items():
            file = self._folder.dir / "artifacts" / Path(name).stem / f"step-{step:09d}"
            if isinstance(sample, str):
                write_text(file.with_suffix(Path(name).suffix or ".txt"), sample)
                continue
            pixels = np.round(255 * np.clip(np.nan_to_num(sample), 0, 1)).astype(np.uint8)
            image = Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
            with replacing(file.with_suffix(".png")) as out:
                image.save(out, "PNG", compress_level=1)

    def checkpoint(self, checkpoint: Checkpoint, *, hold: bool = False) -> None:
        checkpoint.progress["rows"] = {name: len(table) for name, table in self._tables.items()}
        self._held = [
            held for held in self._held if held.step == checkpoint.best_step != checkpoint.step
        ]
        self._held.append(checkpoint)
        if not hold:
            self._write()

    def best_state(self) -> Mapping[str, np.ndarray]:
        return self._folder.checkpoints.select("best").state

    def publish(self, progress: Progress) -> None:
        if time.monotonic() - self._flushed > _SECONDS_BETWEEN_FLUSHES:
            self.flush(progress)

    def flush(self, progress: Progress, **summary: Any) -> None:
        self._write()
        self._folder.update(
            step=progress.step,
            metrics=progress.metrics,
            best=progress.best,
            rescues=progress.rescues,
            seconds=sum(progress.timing.values()),
            timing=progress.timing,
            **summary,
        )
        self._flushed = time.monotonic()

    def inexact(self, reason: str, *, by_rounding: bool = False) -> None:
        if self._folder.summary["exact"] or not by_rounding:
            self._folder.update(exact=False, exact_reason=reason, rounding_only=by_rounding)

    def end(self, ending: Ending) -> None:
        self._folder.update(status=ending.status, reason=ending.reason)

    def _write(self) -> None:
        # In this order, a kill at any point leaves a checkpoint whose rows and best are all there.
        for table in self._tables.values():
            table.flush()
        while self._held:
            checkpoint = self._held.pop(0)
            self._folder.checkpoints.save(checkpoint)
            self._folder.checkpoints.prune(checkpoint, self._keep, self._total_steps)
