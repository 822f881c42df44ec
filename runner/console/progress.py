"""Shows a run while it trains: a progress bar in a terminal, plain lines elsewhere."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

from runner.console import header
from runner.experiment.build import Experiment
from runner.runs.run import Run
from runner.terminal import duration, number, say, short_path
from runner.training.progress import Progress

Report = Callable[[Progress], None]


class Display:
    """Shows nothing."""

    @contextlib.contextmanager
    def starting(self) -> Iterator[None]:
        yield

    @contextlib.contextmanager
    def training(self, experiment: Experiment, run: Run, progress: Progress) -> Iterator[Report]:
        """Yields the function that the loop calls after each chunk."""
        yield lambda _: None

    def nothing_to_do(self, run: Run) -> None:
        pass


class Console(Display):
    @contextlib.contextmanager
    def starting(self) -> Iterator[None]:
        if not sys.stderr.isatty():
            yield
            return
        print("Loading TensorFlow and compiling…", end="\r", file=sys.stderr, flush=True)
        try:
            yield
        finally:
            print("\033[K", end="", file=sys.stderr, flush=True)

    @contextlib.contextmanager
    def training(self, experiment: Experiment, run: Run, progress: Progress) -> Iterator[Report]:
        say(header.header(experiment, run, progress.step))
        status = _Status(experiment.plan.steps, experiment.plan.metric, progress.step)
        if sys.stderr.isatty():
            with _bar(status) as report:
                yield report
        else:
            yield _Lines(status)

    def nothing_to_do(self, run: Run) -> None:
        say(f"{short_path(run.dir)} has ended: there is nothing to resume, and its config is kept.")


class _Status:
    def __init__(self, steps: int, metric: str, first_step: int) -> None:
        self.steps, self.first_step = steps, first_step
        self._metric = metric
        self._started = time.monotonic()

    def text(self, progress: Progress) -> str:
        figures = progress.metrics | (progress.window.means() if progress.window.steps else {})
        shown = [
            f"{name.removeprefix('train/')} {number(value)}"
            for start in ("train/loss", "grad/norm", self._metric)
            for name, value in figures.items()
            if name == start or name.startswith(f"{start}/")
        ]
        pace = (time.monotonic() - self._started) / max(progress.step - self.first_step, 1)
        left = duration(pace * (self.steps - progress.step))
        return "  ".join([f"{progress.step:,}/{self.steps:,}", *shown, f"{left} left"])


class _Lines:
    """A line for each tenth of the run, and at least one a minute."""

    def __init__(self, status: _Status) -> None:
        self._status = status
        self._tenth = 10 * status.first_step // max(status.steps, 1)
        self._printed = time.monotonic()

    def __call__(self, progress: Progress) -> None:
        tenth = 10 * progress.step // self._status.steps
        if tenth > self._tenth or time.monotonic() - self._printed > 60:
            say(f"step {self._status.text(progress)}")
            self._tenth, self._printed = tenth, time.monotonic()


@contextlib.contextmanager
def _bar(status: _Status) -> Iterator[Report]:
    from rich import console, progress

    text = progress.TextColumn("{task.description}", markup=False)
    columns = progress.BarColumn(bar_width=20), text
    with progress.Progress(
        *columns, console=console.Console(stderr=True), refresh_per_second=4
    ) as bar:
        task = bar.add_task("", total=status.steps, completed=status.first_step)
        yield lambda now: bar.update(task, completed=now.step, description=status.text(now))
