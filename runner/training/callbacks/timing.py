"""Callbacks that watch the clock."""

import math
import time

from runner.training.callback import Callback, Rows
from runner.training.stop import OUT_OF_TIME
from runner.training.trainer import Trainer


class Checkpointing(Callback):
    """Has a checkpoint saved at each multiple of `every`, and when none was for `seconds`."""

    def __init__(self, every: int, seconds: float = math.inf) -> None:
        self.every, self._seconds = every, seconds

    def on_start(self, trainer: Trainer) -> None:
        self._saved = time.monotonic()

    def on_due(self, trainer: Trainer) -> None:
        trainer.request_checkpoint()
        self._saved = time.monotonic()

    def on_chunk(self, trainer: Trainer, rows: Rows) -> None:
        overdue = time.monotonic() - self._saved > self._seconds
        if trainer.loop.replicas.largest([overdue])[0]:
            self.on_due(trainer)


class TimeLimit(Callback):
    """Interrupts the run once this call of `fit` has taken `seconds`."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds

    def on_start(self, trainer: Trainer) -> None:
        self._deadline = time.monotonic() + self._seconds
        self.on_chunk(trainer, {})

    def on_chunk(self, trainer: Trainer, rows: Rows) -> None:
        if time.monotonic() >= self._deadline:
            trainer.stop.request("interrupted", OUT_OF_TIME)
