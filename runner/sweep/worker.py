"""A warm worker: a process that keeps TensorFlow, its data and its programs from job to job.

It hears orders on standard input and answers on standard output, one JSON object a line.

    check, train   a job, answered by `done`, or by `stale` if the job needs a new process
    verdict        the reply to a `score`: whether to prune
    stop           save the running job

When its input ends, as it does however its parent dies, the worker ends at once. A run's folder
is safe against that at any moment.
"""

import contextlib
import json
import logging
import os
import queue
import signal
import threading
import time
import traceback
from pathlib import Path
from typing import TYPE_CHECKING, Any

import psutil

from runner import machine, own_code
from runner.config.compose import RunConfig
from runner.config.overrides import parse
from runner.errors import ConfigError, RunnerError
from runner.execute import fit
from runner.experiment import runtime
from runner.experiment.build import ProgramCache
from runner.experiment.fork.start import Fork
from runner.experiment.start import ReadyRun, start, was_built
from runner.runs.run import Run
from runner.sweep.folder import ERROR_FILE
from runner.training.callback import Callback, Rows
from runner.training.stop import Stop

if TYPE_CHECKING:
    from runner.training.trainer import Trainer

Message = dict[str, Any]

# TensorFlow never frees all of a compiled program, so a worker retires once it has grown by this
# part of its size after its first job.
_GROWTH = 0.4
_SECONDS_BETWEEN_REPORTS = 0.5


class Worker(Callback):
    """Takes orders, and as a callback of the job that it trains, reports its progress."""

    def __init__(self) -> None:
        # The pipes move aside, so that whatever a user's code prints or reads can't reach them.
        self._input = open(os.dup(0), encoding="utf-8")  # noqa: PTH123, SIM115
        self._output = open(os.dup(1), "w", encoding="utf-8")  # noqa: PTH123, SIM115
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        self._orders: queue.Queue[Message] = queue.Queue()
        self._cache, self._stop = ProgramCache(), Stop()
        self._stopped = self._may_prune = False
        self._setup: object = None
        self._memory_limit: float | None = None

    def serve(self) -> None:
        threading.Thread(target=self._listen, daemon=True).start()
        runtime.import_tensorflow()
        own_code.search_in(Path.cwd())
        self.tell("ready")
        while True:
            order = self._orders.get()
            if self._is_stale(order):
                self.tell("stale")
            else:
                self.tell("done", **self._attempt(order))

    def tell(self, event: str, **fields: Any) -> None:
        try:
            print(json.dumps({"event": event, **fields}), file=self._output, flush=True)
        except BrokenPipeError:
            os._exit(0)

    def on_start(self, trainer: "Trainer") -> None:
        self._reported = time.monotonic()
        self.on_chunk(trainer, {})  # A resumed trial may have been cut off before its verdict.

    def on_chunk(self, trainer: "Trainer", rows: Rows) -> None:
        progress, position = trainer.progress, {"step": trainer.step, "steps": trainer.steps}
        scored = progress.validated_at == trainer.step and self._monitor.metric in progress.metrics
        if self._may_prune and scored:
            # Waiting for the verdict makes the step at which a trial is pruned repeatable.
            self.tell("score", loss=-self._monitor.score(progress.metrics), **position)
            if self._orders.get()["prune"]:
                trainer.stop.request("pruned", "below the median of earlier trials")
        if time.monotonic() - self._reported > _SECONDS_BETWEEN_REPORTS:
            self.tell("progress", **position)
            self._reported = time.monotonic()

    def _listen(self) -> None:
        for line in self._input:
            if not line.endswith("\n"):
                break
            if (order := json.loads(line))["order"] == "stop":
                self._stopped = True
                self._stop.request("interrupted", "the sweep was stopped")
            else:
                self._orders.put(order)
        os._exit(0)

    def _is_stale(self, order: Message) -> bool:
        """Threads and devices are set once a process, and a job must get what it would alone."""
        config, threads = order["config"], order["config"]["threads"]
        if threads == "auto":
            threads = config["fork"]["_threads_"] if "fork" in config else machine.cores()
            with contextlib.suppress(ConfigError):  # The attempt reports a damaged summary.
                if order["order"] == "train" and was_built(Path(order["folder"])):
                    threads = Run(order["folder"]).summary["threads"]
        setup = threads, config["device"], config["strategy"]
        self._setup = self._setup or setup
        grown = self._memory_limit is not None and _memory() > self._memory_limit
        return setup != self._setup or grown

    def _attempt(self, order: Message) -> Message:
        try:
            return self._check(order) if order["order"] == "check" else self._train(order)
        except RunnerError as error:
            return {"error": str(error), "refused": isinstance(error, ConfigError)}
        except (Exception, SystemExit) as error:
            reason = ": ".join([type(error).__name__, *str(error).strip().splitlines()[:1]])
            return {"error": reason, "details": traceback.format_exc()}

    def _check(self, order: Message) -> Message:
        cache, config = self._cache, order["config"]
        if "fork" in config:
            job = Fork(cache, config, Path(order["sweep"])).check()
        else:
            job = cache.assemble(config)
        return {"validates": "val" in job.data.splits or not job.data.splits}

    def _train(self, order: Message) -> Message:
        self._stop, self._may_prune = Stop(), order["may_prune"]
        if not self._stopped:
            Path(order["folder"], ERROR_FILE).unlink(missing_ok=True)  # That of an earlier try.
            request = RunConfig(order["config"], order["overrides"])
            folder, changes = Path(order["folder"]), parse(order["changes"])
            with start(request, self._cache, folder, changes) as opened:
                if isinstance(opened, ReadyRun):
                    self._monitor = opened.experiment.monitor
                    fit(opened, [self], self._stop)
            self._memory_limit = self._memory_limit or (1 + _GROWTH) * _memory()
        return {}


def _memory() -> int:
    return int(psutil.Process().memory_info().rss)


def main() -> None:
    worker = Worker()

    class Forward(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            worker.tell("warning", text=record.getMessage())

    logger = logging.getLogger("runner")
    logger.handlers, logger.propagate = [Forward(logging.WARNING)], False
    # Slurm signals every process of a job. Our parent hears it too, and says what to do.
    for number in (signal.SIGUSR1, signal.SIGUSR2, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    worker.serve()


if __name__ == "__main__":
    main()
