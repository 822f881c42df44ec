"""Commands in processes of their own, to be killed.

Importing TensorFlow and MLflow takes longer than the rest of a small run, and changes no file. So
a victim is a fork of a server that has imported both, and so are its uploader and its workers.
"""

import contextlib
import gc
import multiprocessing
import os
import runpy
import signal
import subprocess
import sys
import time
import traceback
from pathlib import Path

import psutil

_SERVER = multiprocessing.get_context("forkserver")
_SERVER.set_forkserver_preload(
    [
        *("keras", "sklearn.datasets", "gymnasium", "pandas", "pyarrow.parquet"),
        *("mlflow.pyfunc", "mlflow.store.tracking.sqlalchemy_store", "pytest"),
        *("runner.api", "runner.calls.fit", "runner.cli", "runner.tracking.sync"),
    ]
)
_OURS = [sys.executable, "-P", "-m"]


class Victim:
    """A command of ours or a program, with the processes that it starts. A `fresh` one imports."""

    def __init__(self, *words, fresh=False):
        self._errors = Path("errors.txt").absolute()
        self._child = _SERVER.Process(target=_run, args=(words, dict(os.environ), fresh))
        self._child.start()
        self.pid, self._began = self._child.pid, time.monotonic()

    @property
    def age(self):
        return time.monotonic() - self._began

    def until(self, condition, pause=0.01):
        while self._child.is_alive() and not condition():
            if self.age > 600:
                self.kill(family=True)
                raise TimeoutError("the command hangs")
            time.sleep(pause)

    def finish(self):
        self.until(lambda: False, 0.05)
        assert self._child.exitcode == 0, self._errors.read_text()

    def kill(self, *, family):
        """With `family`, as when the machine goes down. Returns whether it was still running."""
        members = []
        with contextlib.suppress(psutil.Error):
            if self._child.is_alive():
                victim = psutil.Process(self.pid)
                victim.suspend()  # At once, since finding its family takes a while.
                members = victim.children(recursive=True)
        self._child.kill()
        for member in members if family else ():
            with contextlib.suppress(psutil.Error):
                member.kill()
        self._child.join()
        deadline = time.monotonic() + 180
        while any(map(_lives, members)):
            assert time.monotonic() < deadline, "a process has outlived its command"
            time.sleep(0.02)
        assert self._child.exitcode in (0, -signal.SIGKILL), self._errors.read_text()
        return self._child.exitcode != 0


def _lives(member):
    with contextlib.suppress(psutil.Error):
        return member.is_running() and member.status() != psutil.STATUS_ZOMBIE
    return False


def _run(words, environment, fresh):
    os.environ.update(environment, PYTHONHASHSEED="0")  # Or a script's command would start anew.
    os.environ.pop("XLA_FLAGS", None)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    os.dup2(os.open("errors.txt", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 2)
    line = [sys.executable, *words] if words[0].endswith(".py") else [*_OURS, "runner", *words]
    if fresh:
        os.execv(sys.executable, line)
    subprocess.Popen = _Forking
    _become(line)


def _become(line):
    """Do what that Python command line does, with the modules that are loaded."""
    gc.freeze()
    code = 1
    try:
        if line[:3] == _OURS:
            sys.argv = line[3:]
            sys.modules.pop(line[3], None)
            runpy.run_module(line[3], run_name="__main__", alter_sys=True)
        else:
            sys.argv = line[1:]
            runpy.run_path(line[1], run_name="__main__")
        code = 0
    except SystemExit as leaving:
        code = leaving.code or 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(code)


class _Forking(subprocess.Popen):
    """Starts a module of ours by a fork alone."""

    def _execute_child(self, line, executable, preexec, close, passed, cwd, env, *others):
        if line[:3] != _OURS:
            return super()._execute_child(
                line, executable, preexec, close, passed, cwd, env, *others
            )
        pipes = others[3:9]
        if pid := os.fork():
            self.pid, self._child_created = pid, True
            return self._close_pipe_fds(*pipes)
        os.setsid()
        for number, end in enumerate((pipes[0], pipes[3], pipes[5])):
            if end != -1:
                os.dup2(end, number)
        os.closerange(3, 4096)
        os.chdir(cwd or ".")
        os.environ.update(env or {})
        return _become(line)
