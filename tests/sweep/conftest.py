import contextlib
import subprocess

import psutil
import pytest

from support import RUNNER, Launcher, is_alive, request, wait_for


@pytest.fixture
def alone(tmp_path):
    """The weights of a run repeated from its overrides, with nothing reused from another."""

    def weights(run):
        words = *run.summary["overrides"], f"output_dir={tmp_path / 'alone'}"
        return Launcher().train(request(*words)).summary["weights_sha256"]

    return weights


class Background(subprocess.Popen):
    """A `runner` command. Its output goes to a file, which `text` reads."""

    def __init__(self, words, log):
        self.log = log
        with log.open("a") as file:
            command = [*RUNNER, *map(str, words)]
            super().__init__(command, stdout=file, stderr=file, start_new_session=True)

    @property
    def text(self):
        return self.log.read_text()

    def wait_until(self, condition):
        wait_for(lambda: condition() or self.poll() is not None, seconds=400)
        assert self.poll() is None, self.text

    @contextlib.contextmanager
    def paused(self):
        """Its workers stand still, so that a slow look at the sweep can't let a job end."""
        children = psutil.Process(self.pid).children()
        workers = [child for child in children if "runner.sweep.worker" in child.cmdline()]
        for worker in workers:
            worker.suspend()
        try:
            yield
        finally:
            for worker in workers:
                worker.resume()

    def kill_and_see_every_child_end(self):
        children = psutil.Process(self.pid).children(recursive=True)
        assert children
        self.kill()
        self.wait()
        wait_for(lambda: not any(map(is_alive, children)))


@pytest.fixture
def background(tmp_path):
    started = []

    def start(*words):
        started.append(Background(words, tmp_path / f"output-{len(started)}.txt"))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()
