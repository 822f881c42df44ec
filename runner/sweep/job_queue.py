"""Which job runs next."""

from collections import deque
from collections.abc import Collection, Iterable

from runner.sweep.jobs import Job

_PROCESS_KEYS = ("threads", "device", "strategy")


class JobQueue:
    """The jobs that wait to run, handed out so that few programs have to be compiled."""

    def __init__(self, jobs: Iterable[Job]) -> None:
        self._waiting: dict[str, deque[Job]] = {}
        # Jobs that can share a process stay together.
        for job in sorted(jobs, key=lambda j: [str(j.request.config[k]) for k in _PROCESS_KEYS]):
            self.add(job)

    def __contains__(self, job: Job) -> bool:
        return job in self._waiting.get(job.program, ())

    def __len__(self) -> int:
        return sum(map(len, self._waiting.values())) + self.undrawn()

    def undrawn(self) -> int:
        """How many trials a search has yet to draw."""
        return 0

    def add(self, job: Job) -> None:
        """Queue a job behind the others of its program."""
        self._waiting.setdefault(job.program, deque()).append(job)

    def put_back(self, job: Job) -> None:
        """Queue a job that was taken, ahead of all others."""
        self._waiting = {job.program: deque[Job]()} | self._waiting
        self._waiting[job.program].appendleft(job)

    def take(self, compiled: str | None = None, in_use: Collection[str | None] = ()) -> Job | None:
        """The next job for a worker that has `compiled` a program, while others are `in_use`."""
        if not self._waiting:
            return None
        if compiled not in self._waiting:
            compiled = next((p for p in self._waiting if p not in in_use), None)
            compiled = compiled or max(self._waiting, key=lambda p: len(self._waiting[p]))
        job = self._waiting[compiled].popleft()
        if not self._waiting[compiled]:
            del self._waiting[compiled]
        return job

    def may_prune(self, job: Job) -> bool:
        """Whether the job must ask `should_prune` after each validation."""
        return False

    def should_prune(self, job: Job, step: int, steps: int, loss: float, fit: int = 0) -> bool:
        """Whether to stop a job that scored `loss` at `step` of `steps`. Lower is better.

        For a script, `fit` counts its calls of `fit`.
        """
        return False

    def ended(self, job: Job) -> None:
        """Take note of a job's result, which its folder now holds."""
