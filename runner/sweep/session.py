"""One stretch of a sweep: from its start or a resume until its jobs have ended or it is stopped."""

import logging
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from runner.config.overrides import Override
from runner.runs.run import Run
from runner.sweep.agenda import Agenda
from runner.sweep.board import Board
from runner.sweep.folder import status
from runner.sweep.jobs import Job, Jobs, record_failure
from runner.sweep.pool import Message

log = logging.getLogger(__name__)

# A shorter job is uploaded once, when it has ended, which is much less work for the store.
_SECONDS_BEFORE_LIVE_UPLOAD = 3.0


class Session:
    """Turns jobs into orders for workers, and their events into records, uploads and display."""

    def __init__(
        self,
        jobs: Jobs,
        agenda: Agenda,
        changes: Sequence[Override],
        board: Board,
        upload: Callable[[Job], None],
    ) -> None:
        self.jobs, self.agenda, self.changes = jobs, agenda, changes
        self._board, self._upload = board, upload
        self._began: dict[Job, float] = {}
        self._uploading: set[Job] = set()
        self._warned: set[str] = set()
        self._ended = board.total - agenda.left()

    def order(self, job: Job) -> Message:
        self.began(job)
        self._board.progress(job, 0, job.request.config["train"]["steps"])
        changes = [change.text for change in self.changes]
        return train_order(
            job, self.jobs.folder(job), changes, may_prune=self.agenda.may_prune(job)
        )

    def began(self, job: Job) -> None:
        self._began.setdefault(job, time.monotonic())

    def hear(self, job: Job, event: Message) -> Message | None:
        match event["event"]:
            case "score":
                prune = self.agenda.should_prune(job, event["step"], event["steps"], event["loss"])
                return {"order": "verdict", "prune": prune}
            case "progress":
                self._progress(job, event["step"], event["steps"])
            case "warning" if event["text"] not in self._warned:
                self._warned.add(event["text"])
                log.warning("%s", event["text"])
            case "done":
                self._done(job, event)
        return None

    def _progress(self, job: Job, step: int, steps: int) -> None:
        self._board.progress(job, step, steps)
        lasting = time.monotonic() - self._began[job] > _SECONDS_BEFORE_LIVE_UPLOAD
        if lasting and job not in self._uploading:
            self._uploading.add(job)
            self._upload(job)

    def _done(self, job: Job, event: Message) -> None:
        folder = self.jobs.folder(job)
        if "error" in event:
            record_failure(job, folder, event["error"], event.get("details", ""))
            if status(folder) != "failed":
                log.warning("Job %s was left as it is: %s", job.name, event["error"])
        del self._began[job]
        self._ended += 1
        self.agenda.ended(job)
        self._board.total = self._ended + len(self._began) + self.agenda.left()
        if Run.holds(folder):
            self._upload(job)
            self._board.ended(job, Run(folder).summary)


def train_order(job: Job, folder: Path, changes: list[str], *, may_prune: bool) -> Message:
    return {
        "order": "train",
        "folder": str(folder),
        "config": job.request.config,
        "overrides": job.request.overrides,
        "changes": changes,
        "may_prune": may_prune,
    }
