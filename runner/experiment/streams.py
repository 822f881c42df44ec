"""Checks on a stream: which ids it may bring, and whether it repeats when a run is resumed."""

import logging
from typing import TYPE_CHECKING, Any

from runner.data.dataset import labelled
from runner.nn.lookups import ids_known
from runner.tasks.supervised import Supervised
from runner.tasks.task import Task
from runner.training.callback import Callback, Rows
from runner.training.trainer import Trainer

if TYPE_CHECKING:
    from runner.data.streams import Stream

log = logging.getLogger(__name__)


def id_counts(task: Task) -> dict[str, int]:
    """Return how many ids the model knows, for each input that it looks up."""
    if not isinstance(task, Supervised):
        return {}
    assert task.model
    inputs = labelled(task.model.input, "x")
    counts = zip(inputs, ids_known(task.model, [*inputs.values()]), strict=True)
    return {name: count for name, count in counts if count}


class StreamRecord(Callback):
    """Keeps the stream's mark in each checkpoint, and notes if a resume doesn't come to it."""

    state: dict[str, Any]

    def __init__(self, stream: "Stream") -> None:
        self._stream, self._start = stream, 0
        self.state = {"mark": stream.mark}

    def on_start(self, trainer: Trainer) -> None:
        self._stream.expected, self._start = self.state["mark"], trainer.step

    def on_chunk(self, trainer: Trainer, rows: Rows) -> None:
        task = trainer.loop.task
        if not self._stream.repeats and not task.exact_reason:
            task.exact_reason = (
                f"the data gave other examples when it was read again up to step {self._start:,}, "
                "so it has changed, or draws random numbers that don't repeat"
            )
            log.warning("The run is not exact: %s.", task.exact_reason)

    def on_checkpoint(self, trainer: Trainer) -> None:
        if self._stream.mark[0] >= self._stream.expected[0]:  # The reading has caught up.
            self.state = {"mark": self._stream.mark}

    def on_end(self, trainer: Trainer) -> None:
        if trainer.step >= trainer.steps:  # A replay stops short, and may be read on from.
            self._stream.close()
