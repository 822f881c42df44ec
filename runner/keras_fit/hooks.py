"""Runs an epoch's batches with the batch hooks of Keras's callbacks around them."""

from typing import Any, Literal

import keras
import numpy as np
from keras.src.utils import is_default
from keras.src.utils.python_utils import pythonify_logs

from runner.keras_fit.data import Epochs
from runner.keras_fit.loop import StepLoop
from runner.training.callback import Rows

_callbacks = keras.callbacks
# These look at each batch only if `save_freq` is a number.
_SAVERS = (_callbacks.ModelCheckpoint, _callbacks.BackupAndRestore)


class Batches:
    """Takes the steps of training or of validation. If a callback has a batch hook, one at a time.

    As in Keras, a hook stands for `steps_per_execution` batches. With None for `hooks`, nothing
    hears of the steps or stops them.
    """

    def __init__(
        self, kind: Literal["train", "test"], loop: StepLoop, data: Epochs, hooks: Any
    ) -> None:
        self.loop, self.data = loop, data
        self.logs: Any = {}
        self._is_open = False  # Whether steps were taken since the last end hook.
        self._kind, self._hooks, self._model = kind, hooks, loop.step.model
        self._group = self._model.steps_per_execution
        self._has_hooks = hooks is not None and (
            type(hooks) is not _callbacks.CallbackList
            or any(watches_batches(callback, kind) for callback in hooks.callbacks)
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

    def prepare(self) -> None:
        """Read the next batch, if there is one, and trace and compile for it."""
        if self.data.available() and self.loop.mode != "eager":
            self.loop.function_for(self.data)

    def run(self, first: int, last: int) -> tuple[Rows, bool]:
        """Take the steps after `first`, up to `last` or the epoch's end, once `goes_on` allows it.

        Return their metrics, and whether the last one diverged.
        """
        data, at, diverged = self.data, first, False
        parts: list[tuple[list[str], np.ndarray]] = []
        while at < last and not diverged and (at == first or self.goes_on()):
            count = 1 if self._told_to_stop() else min(last - at, data.available())
            rows, self.logs, diverged = self.loop.run(data, at, count)
            parts.append((self.loop.step.columns, rows))
            data.advance(len(rows))
            at, self._is_open = at + len(rows), self._has_hooks
            if data.batch % self._group == 0:
                self._end_hook()
        return _by_name(parts, first), diverged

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
        flag = "stop_training" if self._kind == "train" else "stop_evaluating"
        return self._hooks is not None and getattr(self._model, flag)


def watches_batches(callback: Any, kind: str) -> bool:
    """Return whether a callback has a hook that must see each batch of `train` or `test`."""
    names = [f"on_{kind}_batch_begin", f"on_{kind}_batch_end"]
    names += ["on_batch_begin", "on_batch_end"] if kind == "train" else []
    own = {getattr(hook, "__func__", hook) for hook in (getattr(callback, n, None) for n in names)}
    idle = [
        _callbacks.ProgbarLogger,
        *(_SAVERS if getattr(callback, "save_freq", 0) == "epoch" else ()),
    ]
    own -= {getattr(base, name) for base in idle for name in names}
    return not all(hook is None or is_default(hook) for hook in own)


def _by_name(parts: list[tuple[list[str], np.ndarray]], first: int) -> Rows:
    """Return the rows of the steps after `first`. An eager step may gain columns, 0 before then."""
    names = list(dict.fromkeys(name for columns, _ in parts for name in columns))
    table, at = np.zeros((len(names), sum(len(rows) for _, rows in parts)), np.float32), 0
    for columns, rows in parts:
        places = slice(None) if columns == names else [names.index(name) for name in columns]
        table[places, at : at + len(rows)] = rows.T
        at += len(rows)
    return {"step": np.arange(first + 1, first + at + 1), **dict(zip(names, table, strict=True))}
