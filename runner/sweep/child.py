"""Runs a job in a fork of its worker, which has imported TensorFlow and never started it.

So a script pays for no import, and whatever it changes ends with its process.
"""

import atexit
import contextlib
import gc
import io
import os
import signal
import sys
import threading
import traceback
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

_FILES = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)


class Child:
    """A forked process that calls `work`, and gives `receive` each line that it is sent.

    It ends at once if its parent dies, and takes the processes that it started with it.
    """

    def __init__(self, work: Callable[[], object], receive: Callable[[str], None]) -> None:
        self._work, self._receive = work, receive
        self._lines, self._pipe = os.pipe()

    def start(self) -> None:
        """Fork. What was sent before now reaches it too."""
        with warnings.catch_warnings(action="ignore"):  # Our one other thread only reads a pipe.
            self._pid = os.fork()
        if not self._pid:
            os.close(self._pipe)
            _serve(self._work, self._receive, self._lines)
        os.close(self._lines)

    def send(self, line: str) -> None:
        """Pass it a line, from any thread, unless it has ended."""
        with contextlib.suppress(OSError):
            os.write(self._pipe, f"{line}\n".encode())

    def wait(self) -> int:
        """Return its exit code, or the negative of the signal that killed it."""
        code = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
        with contextlib.suppress(OSError):
            os.killpg(self._pid, signal.SIGKILL)
        pipe, self._pipe = self._pipe, -1
        os.close(pipe)
        return code


def _serve(work: Callable[[], object], receive: Callable[[str], None], lines: int) -> NoReturn:
    def listen() -> None:
        for line in os.fdopen(lines, encoding="utf-8"):
            receive(line)
        os.killpg(0, signal.SIGKILL)

    try:
        os.setpgid(0, 0)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())  # Ray blocks SIGINT in all that it starts.
        threading.Thread(target=listen, daemon=True).start()
        work()
        os._exit(0)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def how_it_ended(code: int) -> str:
    """Return the words for a process's exit code, which is negative for a signal."""
    how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with {code}"
    return how + (", perhaps for lack of memory" if code == -signal.SIGKILL else "")


def print_to(file: Path) -> None:
    """Append all that this process prints from now on to a file."""
    with file.open("ab") as output:
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)  # Or a crash would lose the last lines.


def shut_down() -> None:
    """Do what Python does as it exits, but for unloading TensorFlow, which takes a second."""
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    for file in (one for one in gc.get_objects() if type(one) in _FILES):
        with contextlib.suppress(Exception):
            file.flush()
    vars(sys.modules["__main__"]).clear()
    gc.collect()
