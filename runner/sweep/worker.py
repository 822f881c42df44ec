"""A warm worker: a process that keeps TensorFlow, its data and its programs from job to job.

It reads orders from standard input and writes events to standard output, one JSON object a line.

    check, train   a job, answered by `done`, or by `stale` if the job needs a new process
    verdict        the reply to a `score`: whether to prune
    stop           save the running job

A script's job runs in a fork of the worker, and shares nothing but its imports. The other events
are `ready`, `progress` and `warning`.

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
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import psutil

from runner import machine, own_code
from runner.config.compose import RunConfig
from runner.config.overrides import parse
from runner.errors import ConfigError, RunnerError, how_it_ended
from runner.execute import fit
from runner.experiment import runtime
from runner.experiment.build import ProgramCache
from runner.experiment.fork.start import Fork
from runner.experiment.start import ReadyRun, start, was_built
from runner.runs.run import Run
from runner.script.program import preload
from runner.script.request import changed
from runner.sweep.executors.base import Emit, Message
from runner.sweep.folder import ERROR_FILE
from runner.sweep.script_job import ScriptJob
from runner.training.callback import Callback, Rows
from runner.training.stop import Stop, ending_of

if TYPE_CHECKING:
    from runner.training.callbacks.evaluation import Monitor
    from runner.training.trainer import Trainer

# TensorFlow never frees all of a compiled program, so a worker retires once it has grown by this
# part of its size after its first job.
_GROWTH = 0.4
_SECONDS_BETWEEN_REPORTS = 0.5


class _Reporter(Callback):
    """Tells the sweep how far a job is. With `ask`, also asks after each validation to go on."""

    def __init__(
        self, emit: Emit, monitor: "Monitor", ask: Callable[[], Message] | None, fit: int = 0
    ) -> None:
        self._emit, self._monitor, self._ask, self._fit = emit, monitor, ask, fit
        self._reported = time.monotonic()

    def on_start(self, trainer: "Trainer") -> None:
        # A resumed trial may have been cut off before its verdict.
        if trainer.progress.validated_at == trainer.step:
            self.on_validation(trainer, trainer.progress.metrics)

    def on_validation(self, trainer: "Trainer", scores: Mapping[str, float]) -> None:
        if self._ask and self._monitor.metric in scores and not trainer.ending:
            # Waiting for the verdict makes the step at which a trial is pruned repeatable.
            score = {"event": "score", "loss": -self._monitor.score(scores), "fit": self._fit}
            self._emit(score | {"step": trainer.step, "steps": trainer.steps})
            if self._ask()["prune"]:
                trainer.stop.request("pruned", "below the median of earlier trials")

    def on_chunk(self, trainer: "Trainer", rows: Rows) -> None:
        if time.monotonic() - self._reported > _SECONDS_BETWEEN_REPORTS:
            self._emit({"event": "progress", "step": trainer.step, "steps": trainer.steps})
            self._reported = time.monotonic()


class Worker:
    """Carries out the orders that another thread sends it, and emits events."""

    def __init__(self, emit: Emit) -> None:
        self._emit = emit
        self._orders: queue.Queue[Message] = queue.Queue()
        self._cache, self._stop = ProgramCache(), Stop()
        self._stopped = False
        self._setup: object = None
        self._memory_limit: float | None = None
        self._script: ScriptJob | None = None

    def send(self, order: Message) -> None:
        """Queue an order. `stop` acts at once."""
        if order["order"] == "stop":
            self._stopped = True
            self._stop.request("interrupted", "the sweep was stopped")
        if (script := self._script) and order["order"] in ("stop", "verdict"):
            script.send(order)
        elif order["order"] != "stop":
            self._orders.put(order)

    def serve(self) -> None:
        """Take orders until one needs a new process."""
        runtime.import_tensorflow(touch_gpus=False)
        own_code.search_in(Path.cwd())
        self._emit({"event": "ready"})
        while not self._is_stale(order := self._orders.get()):
            self._emit({"event": "done", **self._attempt(order)})
        self._emit({"event": "stale"})

    def _is_stale(self, order: Message) -> bool:
        """Threads and devices are set once a process, and a job must get what it would alone."""
        config, threads = order["config"], order["config"]["threads"]
        if threads == "auto" and not config["script"]:
            threads = config["fork"]["_threads_"] if "fork" in config else machine.cores()
            with contextlib.suppress(ConfigError):  # The attempt reports a damaged summary.
                if order["order"] == "train" and was_built(Path(order["folder"])):
                    threads = Run(order["folder"]).summary["threads"]
        # A script gets a fork of this process, in which TensorFlow has yet to start.
        setup = "script" if config["script"] else (threads, config["device"], config["strategy"])
        self._setup = self._setup or setup
        grown = self._memory_limit is not None and _memory() > self._memory_limit
        return setup != self._setup or grown

    def _attempt(self, order: Message) -> Message:
        try:
            return self._check(order) if order["order"] == "check" else self._train(order)
        except RunnerError as error:
            return {"error": str(error), "refused": isinstance(error, ConfigError)}
        except (Exception, SystemExit) as error:
            return {"error": ending_of(error).reason, "details": traceback.format_exc()}

    def _check(self, order: Message) -> Message:
        cache, config = self._cache, order["config"]
        if "fork" in config:
            built = Fork(cache, config, Path(order["sweep"])).check()
        else:
            built = cache.assemble(config)
        return {"validates": "val" in built.data.splits or not built.data.splits}

    def _train(self, order: Message) -> Message:
        self._stop, folder = Stop(), Path(order["folder"])
        if not self._stopped:
            (folder / ERROR_FILE).unlink(missing_ok=True)  # That of an earlier try.
            request = RunConfig(order["config"], order["overrides"])
            if request.config["script"]:
                return self._train_script(changed(request, parse(order["changes"])), order)
            ask = self._orders.get if order["may_prune"] else None
            with start(request, self._cache, folder, parse(order["changes"])) as opened:
                if isinstance(opened, ReadyRun):
                    fit(opened, [_Reporter(self._emit, opened.experiment.monitor, ask)], self._stop)
            self._memory_limit = self._memory_limit or (1 + _GROWTH) * _memory()
        return {}

    def _train_script(self, request: RunConfig, order: Message) -> Message:
        preload()
        self._script = script = ScriptJob(request, Path(order["folder"]))
        ask, session = script.verdicts.get if order["may_prune"] else None, script.session
        session.callbacks = lambda monitor: [_Reporter(self._emit, monitor, ask, session.fits)]
        code, self._script = None if self._stopped else script.run(), None
        if code is None or code == -signal.SIGTERM or self._stopped:
            return {}
        return {"error": f"its process {how_it_ended(code)}"}


def _memory() -> int:
    return int(psutil.Process().memory_info().rss)


def main() -> None:
    """Serve the process that started this one, through standard input and output."""
    # The pipes move aside, so that whatever a user's code prints or reads can't reach them.
    orders = os.fdopen(os.dup(0), encoding="utf-8")
    events = os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)

    def emit(event: Message) -> None:
        try:
            print(json.dumps(event), file=events, flush=True)
        except BrokenPipeError:
            os._exit(0)

    def listen() -> None:
        for line in orders:
            if line.endswith("\n"):
                worker.send(json.loads(line))
        os._exit(0)

    class Forward(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            emit({"event": "warning", "text": record.getMessage()})

    logger = logging.getLogger("runner")
    logger.handlers, logger.propagate = [Forward(logging.WARNING)], False
    # Slurm signals every process of a job. Our parent hears it too, and says what to do.
    for number in (signal.SIGUSR1, signal.SIGUSR2, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    worker = Worker(emit)
    threading.Thread(target=listen, daemon=True).start()
    worker.serve()


if __name__ == "__main__":
    main()
