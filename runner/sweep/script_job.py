"""Runs a script's job in a fork of its worker, which has imported TensorFlow and never started it.

So a script pays for no import, and whatever it changes ends with its process.
"""

import atexit
import contextlib
import gc
import io
import json
import os
import queue
import signal
import sys
import threading
import traceback
import warnings
from pathlib import Path

from runner.config import PROJECT
from runner.config.compose import RunConfig
from runner.errors import RunnerError
from runner.redaction import redact_text
from runner.runs.run import OUTPUT_FILE
from runner.script.session import Session
from runner.script.working_folder import WorkingFolder
from runner.store.files import write_text
from runner.sweep.executors.base import Message
from runner.sweep.folder import job_summary
from runner.terminal import say

_FILES = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)


class ScriptJob:
    """A script's `session`. Its process ends at once if ours dies, with all that it started."""

    def __init__(self, request: RunConfig, folder: Path) -> None:
        self.session, self.verdicts = Session(request, folder), queue.Queue[Message]()
        self._folder, self._project = folder, Path(request.config[PROJECT])
        self._orders, self._pipe = os.pipe()

    def send(self, order: Message) -> None:
        """Pass on a `stop` or a `verdict`, from any thread, unless the job has ended."""
        with contextlib.suppress(OSError):
            os.write(self._pipe, f"{json.dumps(order)}\n".encode())

    def run(self) -> int | None:
        """Run the script, and return its process's exit code unless it ended in good order."""
        self.session.create()
        with warnings.catch_warnings(action="ignore"):  # Our one other thread only reads a pipe.
            pid = os.fork()
        if not pid:
            try:
                self._run_in_fork()
                os._exit(0)
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(1)
        os.close(self._orders)
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        with contextlib.suppress(OSError):
            os.killpg(pid, signal.SIGKILL)
        pipe, self._pipe = self._pipe, -1
        os.close(pipe)
        if not (code or job_summary(self._folder).get("killed")):
            return None
        self._hide_secrets()
        WorkingFolder(self._folder, self._project).collect()
        return code

    def _run_in_fork(self) -> None:
        os.close(self._pipe)
        os.setpgid(0, 0)
        _print_to(self._folder / OUTPUT_FILE)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())  # Ray blocks SIGINT in all that it starts.
        try:
            threading.Thread(target=self._listen, daemon=True).start()
            self.session.run(_shut_down)
        except (RunnerError, KeyboardInterrupt) as error:
            say(f"{type(error).__name__}: {error}")
        self._hide_secrets()  # Only this process knows those of the script's modules.

    def _listen(self) -> None:
        for order in map(json.loads, os.fdopen(self._orders, encoding="utf-8")):
            if order["order"] == "stop":
                os.kill(os.getpid(), signal.SIGINT)
            else:
                self.verdicts.put(order)
        os.killpg(0, signal.SIGKILL)

    def _hide_secrets(self) -> None:
        text = (file := self._folder / OUTPUT_FILE).read_bytes().decode(errors="replace")
        if (hidden := redact_text(text)) != text:
            write_text(file, hidden)


def _print_to(file: Path) -> None:
    with file.open("ab") as output:
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)  # Or a crash would lose the last lines.


def _shut_down() -> None:
    """Do what Python does as it exits, but for unloading TensorFlow, which takes a second."""
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    for file in (one for one in gc.get_objects() if type(one) in _FILES):
        with contextlib.suppress(Exception):
            file.flush()
    vars(sys.modules["__main__"]).clear()
    gc.collect()
