"""Workers on this machine: how many, on which GPU, and their processes."""

import contextlib
import json
import os
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path

from runner import machine
from runner.config import Config
from runner.errors import how_it_ended
from runner.experiment import runtime
from runner.sweep.executors.base import Emit, Message
from runner.sweep.executors.pool import WorkerPool, takes_any_gpu, workers_that_fit


class LocalExecutor(WorkerPool):
    """Runs jobs on worker processes of this machine, each with its own GPU if there are any."""

    _visible: Sequence[str] = ()  # Each worker's CUDA_VISIBLE_DEVICES, in turn.

    def prepare(self, configs: Sequence[Config]) -> tuple[int, str]:
        cards = [] if all(config["device"] == "cpu" for config in configs) else machine.gpus()
        gpus, gpu_sets = cards and cards[: runtime.count_gpus()], 0
        if gpus and all(takes_any_gpu(config) for config in configs):
            self._visible, gpu_sets = gpus, len(gpus)
        elif gpus:  # A job that names its GPU, or spreads over all, sees them as it would alone.
            gpu_sets = 1
        elif cards:
            runtime.warn_of_unusable_gpu()
            self._visible = ["-1"]  # Or each worker would warn again.
        room = workers_that_fit(configs, machine.cores(), machine.memory(), gpu_sets)
        return room, "this machine"

    def spawn(self, index: int, emit: Emit) -> "WorkerProcess":
        visible = self._visible
        own = {"CUDA_VISIBLE_DEVICES": visible[index % len(visible)]} if visible else {}
        return WorkerProcess(emit, self.project, self.environment | own)


class WorkerProcess:
    """A worker's process. `emit` gets its events from another thread, and last of all `closed`."""

    def __init__(self, emit: Emit, project: Path, environment: Mapping[str, str]) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "runner.sweep.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            cwd=project,
            env={"PYTHONHASHSEED": "0", **os.environ, **environment},
            start_new_session=True,  # Ctrl-C reaches only the parent, which asks each to save.
        )
        threading.Thread(target=self._listen, args=(emit,), daemon=True).start()

    def send(self, order: Message) -> None:
        assert self._process.stdin
        with contextlib.suppress(BrokenPipeError):  # `closed` is on its way.
            print(json.dumps(order), file=self._process.stdin, flush=True)

    def close(self) -> None:
        assert self._process.stdin
        self._process.kill()
        self._process.wait()
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.close()

    def _listen(self, emit: Emit) -> None:
        assert self._process.stdout
        with self._process.stdout as lines:
            for line in lines:
                if line.endswith("\n"):
                    emit(json.loads(line))
        emit({"event": "closed", "reason": f"its worker {how_it_ended(self._process.wait())}"})
