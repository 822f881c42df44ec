"""Runs an epoch's batches with the batch hooks of Keras's callbacks around them."""

from typing import Any, Literal

import keras
import numpy as np
from keras.src.utils import is_default
from keras.src.utils.python_utils import pythonify_logs

from runner.keras_fit.data import Epochs
from runner.keras_fit.loop import Outcome, StepLoop

_callbacks = keras.callbacks
# These look at each batch only if `save_freq` is a number.
_SAVERS = (_callbacks.ModelCheckpoint, _callbacks.BackupAndRestore)


class Batches:
    """Takes the steps of training or of validation. If a callback has a batch hook, one at a time.

    As in Keras, a hook stands for `steps_per_execution` batches.
    """

    def __init__(
        self, kind: Literal["train", "test"], loop: StepLoop, data: Epochs, hooks: Any
    ) -> None:
        self.loop, self.data = loop, data
        self.logs: Any = {}
        self._is_open = False  # Whether steps were taken since the last end hook.
        self._kind, self._hooks, self._model = kind, hooks, loop.step.model
        self._group = self._model.steps_per_execution
        self._has_hooks = type(hooks) is not _callbacks.CallbackList or any(
            watches_batches(callback, kind) for callback in hooks.callbacks
        )
        self.mute(False)

    def mute(self, muted: bool) -> None:
        """Keep reading from calling a hook, for batches that a resume passes over."""
        if self._has_hooks:
            self.data.before_batch = (lambda _: None) if muted else self._begin_hook

    def is_stopped(self) -> bool:
        """Return whether a callback has ended this epoch. Keras asks after each hook."""
        return self._told_to_stop() and self.data.batch > 0 and self.data.batch % self._group == 0

    def goes_on(self) -> bool:
        """Return whether this epoch has another step. That may read a batch, and call its hook."""
        return not self.is_stopped() and self.data.available() > 0

    def run(self, step: int, most: int) -> Outcome:
        """Take at least one step and at most `most`, once `goes_on` has said that there is one."""
        count = 1 if self._told_to_stop() else min(most, self.data.available())
        outcome = self.loop.run(self.data, step, count)
        self.data.advance(len(outcome.rows))
        self.logs, self._is_open = outcome.logs, self._has_hooks
        if self.data.batch % self._group == 0:
            self._end_hook()
        return outcome

    def show_progress(self) -> None:
        """Move the progress bar on, which needs no hook for each batch."""
        if not self._has_hooks and self._hooks._progbar:
            self._hooks._progbar.on_train_batch_end(self.data.batch - 1, pythonify_logs(self.logs))

    def end_epoch(self) -> None:
        """Call the hook of a last group that is short, and stop reading."""
        self._end_hook()
        self.data.end_epoch()

    def _begin_hook(self, batch: int) -> None:
        self._end_hook()  # Data of unknown length may have run out within the group before.
        getattr(self._hooks, f"on_{self._kind}_batch_begin")(batch)

    def _end_hook(self) -> None:
        if self._is_open:
            self._is_open = False
            last = int(np.ceil(self.data.batch / self._group)) * self._group - 1
            getattr(self._hooks, f"on_{self._kind}_batch_end")(last, self.logs)

    def _told_to_stop(self) -> bool:
        return self._model.stop_training if self._kind == "train" else self._model.stop_evaluating


def watches_batches(callback: Any, kind: str) -> bool:
    names = [f"on_{kind}_batch_begin", f"on_{kind}_batch_end"]
    names += ["on_batch_begin", "on_batch_end"] if kind == "train" else []
    own = {getattr(hook, "__func__", hook) for hook in (getattr(callback, n, None) for n in names)}
    idle = [
        _callbacks.ProgbarLogger,
        *(_SAVERS if getattr(callback, "save_freq", 0) == "epoch" else ()),
    ]
    own -= {getattr(base, name) for base in idle for name in names}
    return not all(hook is None or is_default(hook) for hook in own)
