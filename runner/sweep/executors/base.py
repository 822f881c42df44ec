"""What every executor does."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runner.config import Config
from runner.sweep.job_queue import JobQueue
from runner.sweep.jobs import Job

ONEDNN = "TF_ENABLE_ONEDNN_OPTS"

# An order to a worker, or an event from one. `runner.sweep.worker` lists them.
Message = dict[str, Any]
Emit = Callable[[Message], None]
MakeOrder = Callable[[Job], Message]
HandleEvent = Callable[[Job, Message], Message | None]


@dataclass(eq=False)
class Executor(ABC):
    """Runs a sweep's jobs in other processes, in the folder `project` and with `environment`."""

    settings: Config
    project: Path
    environment: dict[str, str]
    description = ""  # Of the workers, for the sweep's header.

    @abstractmethod
    def start(self, configs: Sequence[Config], count: int) -> None:
        """Get ready for `count` jobs with configs like these, without waiting for workers."""

    @abstractmethod
    def run(
        self, queue: JobQueue, order: MakeOrder, handle: HandleEvent, stopping: Callable[[], bool]
    ) -> None:
        """Run jobs until the queue is empty, or until `stopping()` and the running ones have saved.

        `handle` gets each job's events, of which the last is `done`, and may reply to the worker.
        """

    def close(self) -> None:  # noqa: B027
        """End every worker."""


def train_order(job: Job, folder: Path, changes: list[str], may_prune: bool = False) -> Message:
    """The order to train a job in `folder`, or to continue it there."""
    return {
        "order": "train",
        "folder": str(folder),
        "config": job.request.config,
        "overrides": job.request.overrides,
        "changes": changes,
        "may_prune": may_prune,
    }
