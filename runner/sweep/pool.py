"""Keeps workers alive and busy, wherever they run."""

import itertools
import queue
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, Self

from runner.errors import RunnerError
from runner.sweep.agenda import Agenda
from runner.sweep.jobs import Job

Message = dict[str, Any]

# How often workers may fail to start in a row, and how often one job may lose its machine.
_TRIES = 3


class Link(Protocol):
    def send(self, order: Message) -> None: ...

    def close(self) -> None: ...


@dataclass(frozen=True)
class Engine:
    """`start(slot, hear)` starts a worker, whose events go to `hear` from any thread."""

    start: Callable[[int, Callable[[Message], None]], Link]
    workers: int


@dataclass(eq=False)
class _Worker:
    slot: int
    link: Link
    ready: bool = False
    job: Job | None = None
    program: str | None = None


class Pool:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._workers: dict[int, _Worker] = {}
        self._numbers = itertools.count()
        self._events: queue.SimpleQueue[tuple[int, Message]] = queue.SimpleQueue()
        self._again: deque[Job] = deque()
        self._losses: Counter[Job] = Counter()
        self._false_starts = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        while self._workers:
            self._workers.popitem()[1].link.close()

    def grow(self, jobs: int) -> int:
        """Start as many workers as that many jobs can use. Returns how many there are."""
        while len(self._workers) < min(jobs, self._engine.workers):
            taken = {worker.slot for worker in self._workers.values()}
            self._start(next(slot for slot in itertools.count() if slot not in taken))
        return len(self._workers)

    def run(
        self,
        agenda: Agenda,
        order: Callable[[Job], Message],
        hear: Callable[[Job, Message], Message | None],
        stopping: Callable[[], bool] = lambda: False,
    ) -> None:
        """Work off the agenda. `hear` gets each job's events, ending in `done`, and may reply."""
        stopped = False
        self._again.clear()
        while True:
            busy = [worker for worker in self._workers.values() if worker.job]
            if not stopped and (stopped := stopping()):
                for worker in busy:
                    worker.link.send({"order": "stop"})
            left = 0 if stopped else agenda.left() + len(self._again)
            if not busy and not left:
                return
            if left:
                self.grow(len(busy) + left)
                self._hand_out(agenda, order)
            try:
                number, event = self._events.get(timeout=0.1)
            except queue.Empty:
                continue
            if number in self._workers:
                self._handle(number, event, hear)

    def _start(self, slot: int) -> None:
        number = next(self._numbers)
        link = self._engine.start(slot, lambda event: self._events.put((number, event)))
        self._workers[number] = _Worker(slot, link)

    def _hand_out(self, agenda: Agenda, order: Callable[[Job], Message]) -> None:
        idle = [worker for worker in self._workers.values() if worker.ready and not worker.job]
        # A job that needs a new process goes to one, and doesn't retire every worker in turn.
        for worker in sorted(idle, key=lambda worker: worker.program is not None):
            in_use = {other.program for other in self._workers.values()}
            is_new = worker.program is None
            job = None if is_new and self._again else agenda.take(worker.program, in_use)
            if job := job or (self._again.popleft() if self._again else None):
                worker.job, worker.program = job, job.program
                worker.link.send(order(job))

    def _handle(
        self, number: int, event: Message, hear: Callable[[Job, Message], Message | None]
    ) -> None:
        worker = self._workers[number]
        job, kind = worker.job, event["event"]
        if kind == "ready":
            worker.ready, self._false_starts = True, 0
        elif kind in ("stale", "closed", "lost"):
            self._workers.pop(number).link.close()
            self._false_starts += not worker.ready and kind == "closed"
            if self._false_starts >= _TRIES:
                raise RunnerError(f"Workers can't start: the last time, {event['reason']}.")
            if job:
                # Losing a machine is not the job's fault, unless it keeps happening.
                self._losses[job] += kind == "lost"
                if kind == "closed" or self._losses[job] >= _TRIES:
                    hear(job, {"event": "done", "error": event["reason"]})
                else:
                    self._again.append(job)
        elif job:
            worker.job = None if kind == "done" else job
            if reply := hear(job, event):
                worker.link.send(reply)
