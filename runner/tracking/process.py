"""The uploading process, as the process that started it sees it."""

import atexit
import contextlib
import json
import os
import select
import subprocess
import sys
import tempfile
import weakref
from pathlib import Path
from typing import IO, Any, cast

from runner.terminal import say
from runner.tracking.store import ENVIRONMENT, NO_RETRIES

_SECONDS_OF_SILENCE = 10
# MLflow keeps every database open that it has ever used.
_MOST_STORES = 100


class ServiceProcess:
    """A running `runner.tracking.service`. It exits once this process has, however that ended."""

    def __init__(self) -> None:
        self._environment, self._cwd = dict(os.environ), Path.cwd()
        self._stores: set[str] = set()
        self._has_replied = False
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115 - A pipe would fill up.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "runner.tracking.service"],
            bufsize=0,  # So a forked child has no half-written message to flush.
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            env=NO_RETRIES | self._environment | ENVIRONMENT,
            start_new_session=True,  # Out of reach of Ctrl-C, so that it can record the stop.
        )
        self._input = cast(IO[bytes], self._process.stdin)
        self._output = cast(IO[bytes], self._process.stdout)
        _started.add(self)

    @property
    def released(self) -> bool:
        """Whether this process has let go of it, as a forked child does at once."""
        return self._input.closed

    def suits(self, uri: str, own: bool) -> bool:
        """Whether it would reach this store as a new process would. An `own` one needs no login."""
        changed = {name for name, _ in self._environment.items() ^ os.environ.items()}
        if own:
            is_same = not any(name.startswith("MLFLOW_") for name in changed)
        else:
            is_same = not changed and self._cwd == Path.cwd()
        has_room = len(self._stores | {uri}) <= _MOST_STORES
        return is_same and has_room and self._process.poll() is None

    def send(self, message: dict[str, Any]) -> None:
        """Send a message. If the process has died, `reply` will say so."""
        if "uri" in message:
            self._stores.add(message["uri"])
        line = json.dumps(message | {"cwd": str(Path.cwd())}).encode() + b"\n"
        with contextlib.suppress(BrokenPipeError):
            while line:
                line = line[self._input.write(line) :]

    def reply(self) -> dict[str, Any]:
        """Wait for its next reply. Raises ChildProcessError if it has died."""
        if not select.select([self._output], [], [], _SECONDS_OF_SILENCE)[0]:
            say("Waiting for MLflow. Ctrl-C leaves the upload to finish in the background.")
        with open(self._output.fileno(), "rb", closefd=False) as buffered:
            if (line := buffered.readline()).endswith(b"\n"):
                self._has_replied = True
                return dict(json.loads(line))
        self._errors.seek(0)
        last_words = self._errors.read().decode(errors="replace").strip().splitlines()
        raise ChildProcessError((last_words or ["The uploading process ended early."])[-1])

    def close(self) -> None:
        """End it, when it has nothing left to upload."""
        if not self._has_replied:  # It may still be loading MLflow.
            self._process.terminate()
        self.release()
        self._process.wait()

    def release(self) -> None:
        """Close this side's files. Once no process holds them, it sends what is left and exits."""
        for file in (self._input, self._output, self._errors):
            file.close()
        self._process.poll()


_started: weakref.WeakSet[ServiceProcess] = weakref.WeakSet()
_kept: list[ServiceProcess] = []


def take(uri: str, own: bool) -> ServiceProcess:
    """The kept process if it suits this store, or else a new one. The caller has it to itself."""
    with contextlib.suppress(IndexError):
        if (process := _kept.pop()).suits(uri, own):
            return process
        process.close()
    return ServiceProcess()


def keep(process: ServiceProcess) -> None:
    """Leave an idle process running for the next `take`, in place of any other."""
    close_kept()
    _kept.append(process)


@atexit.register
def close_kept() -> None:
    """End the kept process, if there is one."""
    with contextlib.suppress(IndexError):
        _kept.pop().close()


def _forget_inherited() -> None:
    """A child that held the pipes would keep its parent's service alive, or take its replies."""
    for process in _started:
        process.release()
    _kept.clear()


os.register_at_fork(after_in_child=_forget_inherited)
