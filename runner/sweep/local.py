"""Workers on this machine: how many, on which GPU, and their processes."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from runner import machine
from runner.config import Config
from runner.sweep.pool import Engine, Message

_BYTES_PER_WORKER = 3 * 2**29
# With threads=auto each worker has a thread for every core, and many such only jostle.
_MOST_WIDE_WORKERS = 8


class Process:
    """A worker. `hear` gets its events from another thread, and last of all `closed`."""

    def __init__(
        self, hear: Callable[[Message], None], project: Path, environment: Mapping[str, str]
    ) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "runner.sweep.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            cwd=project,
            env={**os.environ, **environment},
            start_new_session=True,  # Ctrl-C reaches only the parent, which asks each to save.
        )
        threading.Thread(target=self._listen, args=(hear,), daemon=True).start()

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

    def _listen(self, hear: Callable[[Message], None]) -> None:
        assert self._process.stdout
        with self._process.stdout as lines:
            for line in lines:
                if line.endswith("\n"):
                    hear(json.loads(line))
        code = self._process.wait()
        how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with {code}"
        hint = ", perhaps for lack of memory" if code == -signal.SIGKILL else ""
        hear({"event": "closed", "reason": f"its worker {how}{hint}"})


def engine(
    configs: Sequence[Config], workers: int | str, project: Path, environment: Mapping[str, str]
) -> Engine:
    gpus = [] if all(config["device"] == "cpu" for config in configs) else machine.gpus()
    # A job that names its GPU, or spreads over them all, must see them as it would alone.
    pinned = gpus if all(takes_any_gpu(config) for config in configs) else []

    def start(slot: int, hear: Callable[[Message], None]) -> Process:
        own = {"CUDA_VISIBLE_DEVICES": pinned[slot % len(pinned)]} if pinned else {}
        return Process(hear, project, {**environment, **own})

    if isinstance(workers, int):
        return Engine(start, workers)
    threads = [config["threads"] for config in configs]
    if gpus:
        wanted = len(pinned)
    elif "auto" in threads:
        wanted = min(machine.cores(), _MOST_WIDE_WORKERS)
    else:
        wanted = machine.cores() // max(threads)
    return Engine(start, max(1, min(wanted, machine.memory() // _BYTES_PER_WORKER)))


def takes_any_gpu(config: Config) -> bool:
    return ":" not in config["device"] and config["strategy"]["kind"] == "single"
