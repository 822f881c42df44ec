"""Keeps warm workers alive and busy, wherever they run."""

import contextlib
from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import Protocol

from runner.config import Config
from runner.errors import RunnerError
from runner.sweep.executors.base import Emit, Executor, HandleEvent, MakeOrder, Message
from runner.sweep.job_queue import JobQueue
from runner.sweep.jobs import Job

BYTES_PER_WORKER = 3 * 2**29
# With threads=auto each worker has a thread for every core, so many such slow each other down.
MOST_WIDE_WORKERS = 8
# How often workers may fail to start in a row, and how often one job may lose its machine.
_TRIES = 3


class WorkerHandle(Protocol):
    """Sends orders to one worker, and ends it."""

    def send(self, order: Message) -> None: ...

    def close(self) -> None: ...


class _Slot:
    """One worker of a pool, and what it is doing."""

    def __init__(self, pool: "WorkerPool", index: int) -> None:
        self.ready = False
        self.job: Job | None = None
        self.program: str | None = None
        self.index = index
        self.worker = pool.spawn(index, lambda event: pool.events.put((self, event)))


@dataclass(eq=False)
class WorkerPool(Executor):
    """An executor whose workers take one job after another, and are replaced when they end."""

    def __post_init__(self) -> None:
        self.size = 1
        self.events: SimpleQueue[tuple[_Slot, Message]] = SimpleQueue()
        self._slots: list[_Slot] = []
        self._losses: Counter[Job] = Counter()
        self._false_starts = 0

    @abstractmethod
    def prepare(self, configs: Sequence[Config]) -> tuple[int, str]:
        """Find where such jobs can run. Returns how many workers fit, and the place's name."""

    @abstractmethod
    def spawn(self, index: int, emit: Emit) -> WorkerHandle:
        """Start the worker of this index. It may call `emit` with its events from any thread."""

    def start(self, configs: Sequence[Config], count: int) -> None:
        (room, place), asked = self.prepare(configs), self.settings["sweep"]["workers"]
        self.size = max(room, 1) if asked == "auto" else asked
        self._grow(count)
        self.description = f"{len(self._slots)} on {place}"

    def run(
        self, queue: JobQueue, order: MakeOrder, handle: HandleEvent, stopping: Callable[[], bool]
    ) -> None:
        stopped = False
        while True:
            busy = [slot for slot in self._slots if slot.job]
            if not stopped and (stopped := stopping()):
                for slot in busy:
                    slot.worker.send({"order": "stop"})
            if queue and not stopped:
                self._grow(len(busy) + len(queue))
                self._hand_out(queue, order, handle)
            elif not busy:
                return
            with contextlib.suppress(Empty):
                self._receive(*self.events.get(timeout=0.1), queue, handle)

    def close(self) -> None:
        while self._slots:
            self._slots.pop().worker.close()

    def _grow(self, jobs: int) -> None:
        taken = {slot.index for slot in self._slots}
        free = (index for index in range(self.size) if index not in taken)
        while len(self._slots) < min(jobs, self.size):
            self._slots.append(_Slot(self, next(free)))

    def _hand_out(self, queue: JobQueue, order: MakeOrder, handle: HandleEvent) -> None:
        for slot in (slot for slot in self._slots if slot.ready and not slot.job):
            if job := queue.take(slot.program, {other.program for other in self._slots}):
                slot.job, slot.program = job, job.program
                slot.worker.send(order(job))
                steps = job.request.config["train"]["steps"]
                handle(job, {"event": "progress", "step": 0, "steps": steps})

    def _receive(self, slot: _Slot, event: Message, queue: JobQueue, handle: HandleEvent) -> None:
        job, kind = slot.job, event["event"]
        if slot not in self._slots:
            return
        if kind == "ready":
            slot.ready, self._false_starts = True, 0
        elif kind in ("stale", "closed", "lost"):
            self._slots.remove(slot)
            slot.worker.close()
            self._false_starts += not slot.ready and kind == "closed"
            if self._false_starts >= _TRIES:
                raise RunnerError(f"Workers can't start: the last time, {event['reason']}.")
            if job:
                # Losing a machine is not the job's fault, unless it keeps happening.
                self._losses[job] += kind == "lost"
                if kind == "closed" or self._losses[job] >= _TRIES:
                    handle(job, {"event": "done", "error": event["reason"]})
                else:
                    queue.put_back(job)
        elif job:
            slot.job = None if kind == "done" else job
            if reply := handle(job, event):
                slot.worker.send(reply)


def workers_that_fit(configs: Sequence[Config], cores: int, memory: float, gpu_sets: int) -> int:
    """How many workers one machine holds. `gpu_sets` is how many its GPUs serve, or 0 on a CPU."""
    threads = [config["threads"] for config in configs]
    on_cpu = min(cores, MOST_WIDE_WORKERS) if "auto" in threads else cores // max(threads)
    return min(gpu_sets or on_cpu, int(memory // BYTES_PER_WORKER))


def takes_any_gpu(config: Config) -> bool:
    """Whether a job runs on one GPU, and doesn't say which."""
    return ":" not in config["device"] and config["strategy"]["kind"] == "single"
