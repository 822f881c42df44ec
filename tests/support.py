"""Helpers for tests. Fixtures are in conftest.py."""

import contextlib
import io
import shutil
import subprocess
import sys
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest

import shortcuts
from runner.cli import main
from runner.config.catalog import BUILT_IN
from runner.config.compose import Composer
from runner.config.overrides import parse
from runner.execute import fit
from runner.experiment.build import ProgramCache
from runner.experiment.start import resume, start
from runner.tracking.store import embedded_uri
from runner.training.callback import Callback

ROOT = Path(__file__).parent.parent
RUNNER = [sys.executable, "-P", "-m", "runner"]


@dataclass
class Result:
    code: int
    out: str
    err: str


class Launcher:
    """Trains in this process with no display or upload, and shares compiled programs."""

    def __init__(self):
        self._caches = defaultdict(ProgramCache)

    @property
    def cache(self):
        """A program that was compiled with shortcuts serves no test that takes none."""
        return self._caches[shortcuts.taken]

    def train(self, request, folder=None, changes=(), callbacks=()):
        with start(request, self.cache, folder, changes) as opened:
            return fit(opened, callbacks)

    def resume(self, run, overrides=()):
        with resume(run, self.cache, overrides) as opened:
            return fit(opened)


def cli(*words):
    """Run a command in this process, which spares the import of TensorFlow."""
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        code = main([str(word) for word in words])
    return Result(code, out.getvalue(), err.getvalue())


def process(*words, timeout=600, **keywords):
    """Run a command in a process of its own."""
    command = [*RUNNER, *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=timeout, **keywords)
    return Result(done.returncode, done.stdout, done.stderr)


def request(*overrides):
    return Composer().request(parse(overrides))


def choices(group):
    """The built-in choices of a group, so that a contract test covers a new one at once."""
    names = {file.stem for file in (BUILT_IN / group).glob("[!_]*.yaml")}
    return sorted(names - {"fit"})  # `runner.fit` brings that task's model and data.


def tiered(cases, quick=(), exhaustive=()):
    """Parameters that are slow unless named, so that a new one runs in CI."""
    assert {*quick, *exhaustive} <= set(cases)
    marks = dict.fromkeys(quick, ()) | dict.fromkeys(exhaustive, pytest.mark.exhaustive)
    return [pytest.param(case, marks=marks.get(case, pytest.mark.slow)) for case in cases]


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        # A process shows as a zombie while its last threads still hold its files, and its locks.
        ended = process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1
        return process.is_running() and not ended
    return False


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return value


def store(output_dir="outputs"):
    """A client for the embedded MLflow store, and its runs."""
    from mlflow import MlflowClient

    assert Path(output_dir, "mlflow.db").exists()
    client = MlflowClient(embedded_uri(Path(output_dir)))
    return client, client.search_runs([e.experiment_id for e in client.search_experiments()])


def program_on_path(*names):
    for name in names:
        if found := shutil.which(name):
            return found
    return pytest.skip(f"needs the program {names[0]}")


def loopback_only():
    """The start of a command that runs in a network namespace with nothing but loopback."""
    prefix = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    if not shutil.which("unshare") or subprocess.run([*prefix, "true"]).returncode:
        pytest.skip("needs unshare, ip and user namespaces, to keep servers on loopback")
    return prefix


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def interrupted_at(launcher, step, *overrides):
    """A run that was asked to stop at `step`, as Ctrl-C would."""

    class StopsThere(Callback):
        def on_chunk(self, trainer, rows):
            if trainer.step >= step:
                trainer.stop.request("interrupted", "SIGINT")

    run = launcher.train(request("tracking=none", *overrides), callbacks=[StopsThere()])
    assert run.summary["status"] == "interrupted"
    return run


def open_offline(page):
    """Opens page.html. Returns a list that gathers what else it fetches, asks or gets wrong."""
    address, events = Path("page.html").absolute().as_uri(), []
    page.context.set_offline(True)
    page.on("request", lambda request: request.url == address or events.append(request.url))
    for kind in ("dialog", "pageerror", "console"):
        page.on(kind, lambda event: events.append(event))
    page.goto(address)
    return events


def figure(page, title):
    return page.locator("figure").filter(has=page.get_by_role("heading", name=title, exact=True))
