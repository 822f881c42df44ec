"""The interface for whatever happens between steps."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from runner.training.trainer import Trainer

Rows = Mapping[str, np.ndarray]


class Callback:
    """Runs on the host between chunks of steps. Override the hooks that you need.

    Attributes:
        every: `on_due` fires at each multiple of this many steps. They count from the run's first
            step, so a resume changes nothing.
        state: Values for JSON, which each checkpoint saves and a resume puts back.
        arrays: The same for arrays, in a callback that has `state`.
    """

    every: int | None = None
    state: dict[str, Any] | None = None
    arrays: Mapping[str, np.ndarray] = {}

    def next_stop(self, trainer: Trainer) -> int:
        """Return the step at which the next chunk must end, at the latest."""
        return (trainer.step // self.every + 1) * self.every if self.every else trainer.steps

    def on_start(self, trainer: Trainer) -> None:
        """Called before the first chunk, of a new run or a resumed one."""

    def on_steps(self, trainer: Trainer, rows: Rows, diverged: bool) -> None:
        """Called after each chunk, before anything else. `diverged` is the guard's verdict."""

    def on_due(self, trainer: Trainer) -> None:
        """Called at each multiple of `every`, and after the run's last step if that isn't one."""

    def on_validation(self, trainer: Trainer, scores: Mapping[str, float]) -> None:
        """Called with the scores of each validation, such as `val/loss`."""

    def on_chunk(self, trainer: Trainer, rows: Rows) -> None:
        """Called after each chunk and all that was due then, with the chunk's rows of the trace."""

    def on_checkpoint(self, trainer: Trainer) -> None:
        """Called before each checkpoint is taken, to bring `state` up to date."""

    def on_end(self, trainer: Trainer) -> None:
        """Called once the last checkpoint is saved. `trainer.ending` says how the run ended."""
