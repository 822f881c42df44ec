"""The outer loop: chunks of compiled steps, with callbacks and checkpoints between them.

In a chunk, `CompiledLoop` calls the task's `step` with the task's own inputs (`collect`), a random
key made of the seed and the step, and an `Updater` for each role. All that happens between chunks,
even validation and picking the best step, is a `Callback`. A checkpoint holds `loop.state` (the
variables and the task's `host_state`) and `progress` (the step and each callback's `state`).
"""

import contextlib
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from runner.gradients.device import may_vary
from runner.store.checkpoints import Checkpoint
from runner.store.run_folder import RunFolder
from runner.training.callback import Callback, Rows
from runner.training.loop import MAX_CHUNK, CompiledLoop, joined
from runner.training.progress import Progress
from runner.training.recorder import FolderRecorder, Recorder
from runner.training.state import CALLBACKS
from runner.training.stop import Ending, Stop, ending_of

# Chunks aim at this length, so that the progress bar and Ctrl-C feel immediate.
_CHUNK_SECONDS = 0.25
# The length of a run whose data will say when it ends.
UNKNOWN_STEPS = 2**62


class Trainer:
    """Trains a loop's task until step `steps`, and records the run in `folder`.

    If the folder has checkpoints, the trainer starts from the newest. Making one changes no file.
    Everything follows the absolute step, so neither a resume nor the length of a chunk changes a
    result.

    `keras_fit.KerasTrainer` replaces `_train` and `restore` with the epochs of `Model.fit`.

    Attributes:
        first_step: The steps that the run had taken before this fit, where it has several.
        can_recover: Set by a callback that will mend a state that is no longer finite.
    """

    first_step = 0
    can_recover = False

    def __init__(
        self,
        loop: CompiledLoop,
        steps: int,
        callbacks: Sequence[Callback] = (),
        folder: RunFolder | None = None,
        keep: int = 3,
    ) -> None:
        self.loop, self.steps, self.callbacks = loop, steps, list(callbacks)
        self.progress = Progress()
        self.recorder = Recorder()
        self.stop = Stop()
        self.ending: Ending | None = None
        self._chunk_steps = 1  # Adjusted so that a chunk takes `_CHUNK_SECONDS`.
        self._inputs: Any = None
        self._inputs_until = 0
        self._due: list[Callback] = []
        self._checkpoint_wanted = False
        self._arrays: dict[str, np.ndarray] = {}  # Those that the checkpoint has for callbacks.
        checkpoint = folder.checkpoint_to_resume() if folder else None
        if checkpoint:
            self.restore(checkpoint)
        if folder and loop.replicas.is_chief:
            self.recorder = FolderRecorder(folder, checkpoint, keep, steps)

    @property
    def step(self) -> int:
        """How many steps the run has taken."""
        return self.progress.step

    def fit(self) -> Ending:
        """Train until the last step, a divergence or a request to `stop`, and return which."""
        with self.recorder.open():
            try:
                self.ending = self._train()
                self._finish()
            except BaseException as error:
                with contextlib.suppress(OSError):  # The disk may be the very trouble.
                    self.recorder.end(ending_of(error))
                    if isinstance(error, Exception):  # So that the summary says how far it came.
                        self.recorder.flush(self.progress)
                raise
            finally:
                self.loop.task.stop_workers()
            self.recorder.end(self.ending)
        return self.ending

    def restore(self, checkpoint: Checkpoint) -> None:
        """Put the variables, the feed and the callbacks back to where a checkpoint has them."""
        self.loop.state.restore(checkpoint.state)
        self.progress = Progress.from_json(checkpoint.progress)
        self.loop.limit(self.progress.limits)
        self._keep_arrays(checkpoint)

    def add(self, *callbacks: Callback) -> None:
        """Add callbacks before `fit`. Each gets the state that the checkpoint has for it."""
        self.callbacks += callbacks
        self._restore_callbacks()

    def checkpoint(self) -> Checkpoint:
        """Return a copy of all that a resume needs."""
        for callback in self.callbacks:
            callback.on_checkpoint(self)
        self.progress.callbacks |= {name: one.state for name, one in self._stateful().items()}
        state = self.loop.state
        arrays = state.snapshot()
        for name, callback in self._stateful().items():
            arrays |= {f"{CALLBACKS}{name}/{key}": array for key, array in callback.arrays.items()}
        return Checkpoint(arrays, self.progress.to_json(), list(state.frozen))

    def request_checkpoint(self) -> None:
        """Have a checkpoint saved once every callback has seen this step."""
        self._checkpoint_wanted = True

    def log(self, metrics: Mapping[str, float]) -> None:
        """Record metrics at this step, for the summary and for MLflow."""
        self.progress.metrics |= metrics
        self.recorder.metrics(self.step, metrics)

    def final_loss(self) -> float | None:
        """Return the validation loss of the weights that training ended with, if it is known."""
        return self.progress.metrics.get("val/loss")

    def can_repeat(self) -> bool:
        """Return whether the inputs of earlier steps follow from their numbers alone."""
        return not (self.loop.task.host_state() or self.loop.task.exact_reason)

    def repeat(self, first: int) -> tuple[Rows, bool]:
        """Take the steps after `first` again, from the present state, and record nothing."""
        return self.loop.run_span(first, self.step)

    def _train(self) -> Ending:
        for callback in self.callbacks:
            callback.on_start(self)
        ending = self._save() if self.step == 0 else None  # So that any step can be replayed.
        if self.loop.diverged():  # It had diverged, and was killed before its summary said so.
            ending = Ending("diverged", "too many updates in a row were bad")
        while not ending:
            ending = self._reason_to_stop() or self._chunk()
        return ending

    def _reason_to_stop(self) -> Ending | None:
        if self.step >= self.steps:
            return Ending("finished")
        # Several workers must stop together, and end their chunks at the same steps.
        ending = self.stop.ending
        stopping, slowest = self.loop.replicas.largest([bool(ending), -self._chunk_steps])
        self._chunk_steps = -int(slowest)
        return (ending or Ending("interrupted", "another worker stopped")) if stopping else None

    def _chunk(self) -> Ending | None:
        """Run steps until something is due, and then call the callbacks."""
        stops = (callback.next_stop(self) for callback in self.callbacks)
        rows, diverged = self._run_until(min(self.steps, self.step + self._chunk_steps, *stops))
        for callback in self.callbacks:
            callback.on_steps(self, rows, diverged)
        diverged = diverged and bool(self.loop.diverged())
        periodic = [] if diverged else self.callbacks
        self._due = [one for one in periodic if one.every and self.step % one.every == 0]
        for callback in self._due:
            callback.on_due(self)
        for callback in self.callbacks:
            callback.on_chunk(self, rows)
        if diverged:
            return Ending("diverged", self.loop.why_diverged(rows))
        if self._checkpoint_wanted or self.progress.best_step == self.step:
            return self._save(hold=not self._checkpoint_wanted)
        with self.progress.timed("saving"):
            self.recorder.publish(self.progress)
        return None

    def _run_until(self, end: int) -> tuple[Rows, bool]:
        is_full, started = end - self.step == self._chunk_steps, time.perf_counter()
        rows, diverged = self._steps(self.step, end)
        count, seconds = len(rows["step"]), time.perf_counter() - started
        if is_full or seconds > _CHUNK_SECONDS:
            fitting = count * _CHUNK_SECONDS / seconds
            self._chunk_steps = int(np.clip(fitting, 1, min(16 * count, MAX_CHUNK)))
        self.progress.step += count
        self.progress.window.add(rows, seconds)
        with self.progress.timed("saving"):
            self.recorder.trace(rows)
        return rows, diverged

    def _steps(self, step: int, end: int) -> tuple[Rows, bool]:
        """The feed's inputs may last for fewer steps than a chunk has."""
        parts: list[Rows] = []
        diverged = False
        while step < end and not diverged:
            if step >= self._inputs_until:
                with self.progress.timed("data"):
                    self._inputs, self._inputs_until = self.loop.collect(step)
            count = min(end, self._inputs_until) - step
            with self.progress.timed("steps"):
                rows, diverged = self.loop.run(self._inputs, step, count)
            parts.append(rows)
            step += count
        return joined(parts), diverged

    def _save(self, *, hold: bool = False) -> Ending | None:
        """With `hold`, it is written a little later, as a better best may soon replace it."""
        self._checkpoint_wanted = False
        with self.progress.timed("saving"):
            if reason := self.loop.task.exact_reason:
                self.recorder.inexact(reason)
            elif may_vary():
                self.recorder.inexact("the GPU's kernels were not deterministic", by_rounding=True)
            checkpoint = self.checkpoint()
            if name := self.loop.state.not_finite(checkpoint.state):
                ending = Ending("diverged", f"{name} was no longer finite")
                return None if self.can_recover and not self.ending else ending
            self.recorder.checkpoint(checkpoint, hold=hold)
            self.recorder.publish(self.progress)
        return None

    def _finish(self) -> None:
        assert self.ending
        if self.ending.status != "interrupted":
            for callback in self.callbacks:
                if callback.every and callback not in self._due:
                    callback.on_due(self)
        self.ending = self._save() or self.ending
        weights = self.loop.state.weights_sha256()
        last_fit = {"after": self.first_step, "final_loss": self.final_loss()}  # For `diagnose`.
        self.recorder.flush(self.progress, weights_sha256=weights, last_fit=last_fit)
        for callback in self.callbacks:
            callback.on_end(self)

    def _keep_arrays(self, checkpoint: Checkpoint) -> None:
        self._arrays = {k: v for k, v in checkpoint.state.items() if k.startswith(CALLBACKS)}
        self._restore_callbacks()

    def _restore_callbacks(self) -> None:
        for name, callback in self._stateful().items():
            callback.state = self.progress.callbacks.get(name, callback.state)
            start = f"{CALLBACKS}{name}/"
            own = {k.removeprefix(start): v for k, v in self._arrays.items() if k.startswith(start)}
            callback.arrays = own or callback.arrays

    def _stateful(self) -> dict[str, Callback]:
        """The callbacks that have state, by their class, which is numbered if it comes again."""
        seen: Counter[str] = Counter()
        named = {}
        for callback in (one for one in self.callbacks if one.state is not None):
            seen[name := type(callback).__name__] += 1
            named[name if seen[name] == 1 else f"{name}_{seen[name]}"] = callback
        return named
