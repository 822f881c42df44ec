"""The interface between the training loop and its data."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np


class Feed(ABC):
    """Supplies the inputs of a span of steps, and has a position that a checkpoint holds."""

    steps_per_epoch: int | None = None
    # Why the run can't be repeated bit for bit, if so. It may be set at any step.
    exact_reason: str | None = None

    @abstractmethod
    def collect(self, step: int, seed: int) -> tuple[Any, int]:
        """Return the inputs for the steps from `step` on, and the step that they last until.

        This runs on the host. The inputs are a nest of tensors whose shapes never change. What a
        step finds in them must follow from the seed, that step and `host_state` alone, not from
        the step at which they were collected.
        """

    def host_state(self) -> Mapping[str, np.ndarray]:
        """Return copies of the arrays that a checkpoint must hold, such as a replay buffer."""
        return {}

    def restore_host_state(self, state: Mapping[str, np.ndarray]) -> None:
        """Go back to an earlier `host_state`."""
        if state:
            raise NotImplementedError("A task with host_state needs restore_host_state too.")

    def stop_workers(self) -> None:  # noqa: B027
        """End any threads and processes. `host_state` stays, and `collect` starts them again."""
