"""Which job runs next."""

from collections import deque
from collections.abc import Collection, Iterable

from runner.sweep.jobs import Job

PROCESS_KEYS = ("threads", "device", "strategy")


class Agenda:
    """A fixed list of jobs, handed out so that few programs have to be compiled."""

    def __init__(self, jobs: Iterable[Job] = ()) -> None:
        self._waiting: dict[str, deque[Job]] = {}
        # Jobs that can share a process stay together.
        for job in sorted(jobs, key=lambda job: [str(job.request.config[k]) for k in PROCESS_KEYS]):
            self.add(job)

    def add(self, job: Job) -> None:
        self._waiting.setdefault(job.program, deque()).append(job)

    def left(self) -> int:
        """Jobs yet to be handed out."""
        return sum(map(len, self._waiting.values()))

    def take(self, compiled: str | None = None, in_use: Collection[str | None] = ()) -> Job | None:
        """For a worker that has `compiled` a program, while others work on those `in_use`."""
        if not self._waiting:
            return None
        if compiled not in self._waiting:
            untouched = (program for program in self._waiting if program not in in_use)
            compiled = next(untouched, None) or max(
                self._waiting, key=lambda p: len(self._waiting[p])
            )
        job = self._waiting[compiled].popleft()
        if not self._waiting[compiled]:
            del self._waiting[compiled]
        return job

    def should_prune(self, job: Job, step: int, steps: int, loss: float) -> bool:
        """Told each validation of a job that may be pruned. Lower is better."""
        return False

    def may_prune(self, job: Job) -> bool:
        return False

    def ended(self, job: Job) -> None:
        """The job's folder now says how it went."""
