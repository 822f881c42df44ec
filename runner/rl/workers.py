"""Environments in worker processes, as the trainer sees them.

Gymnasium's `AsyncVectorEnv` doesn't serve here. It only steps all its copies together, and its
processes either fork TensorFlow or import the user's script again.
"""

import contextlib
import fcntl
import itertools
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
import weakref
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from runner.data.dataset import Spec
from runner.errors import ConfigError, RunnerError, how_it_ended
from runner.rl.environment import EnvFactory, Episode
from runner.rl.worker import GRACE_SECONDS, STATE, observation_buffer

_ADVICE = "`runner resume` goes on from the last checkpoint."


class WorkerPool(EnvFactory):
    """Makes its copies in up to `size` processes, which start when they are first needed."""

    def __init__(self, name: str, time_limit: int | None, spec: Spec, size: int) -> None:
        super().__init__(name, time_limit, spec)
        self._size, self._numbers = size, itertools.count()
        self.workers: list[Worker] = []
        weakref.finalize(self, _stop, self.workers)

    def copies(self, count: int, weight_key: str | None = None) -> Sequence[Episode]:
        while len(self.workers) < min(count, self._size):
            self.workers.append(worker := Worker(self.name))
            worker.send([self.name, self.time_limit, self.shape, self.encoding])
        places = itertools.islice(itertools.cycle(self.workers), count)
        envs = [RemoteEpisode(worker, next(self._numbers), weight_key) for worker in places]
        self.wait(envs)
        return envs

    def wait(self, envs: Sequence[Any]) -> None:
        """Send each worker its copies' orders, and only then read the replies."""
        waiting: dict[Worker, list[RemoteEpisode]] = defaultdict(list)
        for env in envs:
            if env.order and env.worker in self.workers:
                waiting[env.worker].append(env)
        with contextlib.ExitStack() as locks:
            for worker, own in waiting.items():
                locks.enter_context(worker.lock)
                worker.send([(env.number, *env.order) for env in own])
            for worker, own in waiting.items():
                reply = worker.receive(observations := observation_buffer(self, len(own)))
                for env, state, seen in zip(own, reply["states"], observations, strict=True):
                    vars(env).update(zip(STATE, state, strict=True), observation=seen, order=())
                for message in reply["warnings"]:
                    self.warn_once(message)

    def stop(self) -> None:
        """End the processes. A thread that waits for one of them gets an error."""
        _stop(self.workers)


class RemoteEpisode(Episode):
    """An environment in a worker. It holds one order, until the pool's `wait` sends it."""

    def __init__(self, worker: "Worker", number: int, weight_key: str | None) -> None:
        super().__init__()
        self.worker, self.number = worker, number
        self.order: tuple[Any, ...] = ("make", weight_key)

    def reset(self, seed: int) -> None:
        super().reset(seed)
        self.order = ("reset", seed)

    def step(self, action: Any) -> None:
        super().step(action)
        self.order = ("step", action if type(action) is int else action.tolist())

    def close(self) -> None:
        """Close the environment, and leave its worker running."""
        self.order = ("close", None)


class Worker:
    """One process and its socket. Hold `lock` from a `send` until its `receive`."""

    def __init__(self, name: str) -> None:
        self._name, self.lock = name, threading.Lock()
        self.socket, theirs = socket.socketpair()
        self._replies = self.socket.makefile("rb")
        watched, self._held = os.pipe()
        command = [sys.executable, "-P", "-X", "faulthandler", "-m", "runner.rl.worker"]
        with theirs, os.fdopen(watched, "rb"):
            # In a session of its own, it doesn't hear the Ctrl-C that tells the trainer to save.
            self.process = subprocess.Popen(
                [*command, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                pass_fds=(theirs.fileno(), watched),
                env=os.environ
                | {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"},
                start_new_session=True,
            )
            # When `_held` closes, as it does however we die, Linux kills the worker and what it
            # started, even in the middle of a step. Elsewhere it ends on finding its socket closed.
            if sys.platform == "linux":
                fcntl.fcntl(watched, fcntl.F_SETOWN, -self.process.pid)
                fcntl.fcntl(watched, fcntl.F_SETSIG, signal.SIGKILL)
                fcntl.fcntl(watched, fcntl.F_SETFL, os.O_ASYNC)

    def send(self, message: Any) -> None:
        """Send a message. If the worker has died, `receive` says so."""
        with contextlib.suppress(ConnectionError):
            self.socket.sendall(f"{json.dumps(message)}\n".encode())

    def receive(self, observations: np.ndarray) -> dict[str, Any]:
        """Return the next reply and fill `observations`, or raise what went wrong."""
        with contextlib.suppress(ConnectionError, json.JSONDecodeError):
            reply: dict[str, Any] = json.loads(self._replies.readline())
            if "refusal" in reply:
                raise ConfigError(reply["refusal"])
            if "error" in reply:
                raise self._failure(f"raised {reply['error']}\n")
            if self._replies.readinto(observations.data) == observations.nbytes:
                return reply
        raise self._failure(f"{how_it_ended(self.process.wait())}. ")

    def end(self, deadline: float) -> None:
        """Wait for it until the deadline, and then kill it and whatever it started."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(deadline - time.monotonic())
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        os.close(self._held)
        self._replies.close()
        self.socket.close()

    def _failure(self, what: str) -> RunnerError:
        return RunnerError(f"Worker {self.process.pid} of task.env={self._name} {what}{_ADVICE}")


def _stop(workers: list[Worker]) -> None:
    deadline = time.monotonic() + GRACE_SECONDS
    for worker in workers:
        with contextlib.suppress(OSError):
            worker.socket.shutdown(socket.SHUT_RDWR)
    while workers:
        workers[-1].end(deadline)
        workers.pop()
