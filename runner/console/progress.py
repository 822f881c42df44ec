"""Shows a run while it trains: a progress bar in a terminal, plain lines elsewhere."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from runner.analysis.wording import counted
from runner.console.header import header
from runner.experiment.start import ReadyRun
from runner.terminal import duration, number, say
from runner.training.callback import Callback, Rows

if TYPE_CHECKING:
    from runner.training.trainer import Trainer


@contextlib.contextmanager
def loading() -> Iterator[None]:
    """In a terminal, say what the wait is for while the block lasts."""
    if not sys.stderr.isatty():
        yield
        return
    print("Loading and compiling…", end="\r", file=sys.stderr, flush=True)
    try:
        yield
    finally:
        print("\033[K", end="", file=sys.stderr, flush=True)


@contextlib.contextmanager
def shown(ready: ReadyRun) -> Iterator[Callback]:
    """Print the run's header, and yield the callback that shows its progress."""
    trainer, metric = ready.trainer, ready.experiment.monitor.metric
    say(header(ready))
    if not sys.stderr.isatty():
        yield _ProgressDisplay(metric, lambda _, text: say(f"step {text}"), sparse=True)
        return
    from rich import console, progress

    text = progress.TextColumn("{task.description}", markup=False)
    terminal = console.Console(stderr=True)
    with progress.Progress(
        progress.BarColumn(bar_width=20), text, console=terminal, refresh_per_second=4
    ) as bar:
        task = bar.add_task("", total=trainer.steps, completed=trainer.step)
        yield _ProgressDisplay(
            metric, lambda step, text: bar.update(task, completed=step, description=text)
        )


class _ProgressDisplay(Callback):
    """Calls `show` after each chunk or, if `sparse`, each tenth of the run and each minute."""

    def __init__(self, metric: str, show: Callable[[int, str], None], sparse: bool = False) -> None:
        self._metric, self._show, self._sparse = metric, show, sparse

    def on_start(self, trainer: "Trainer") -> None:
        self._first_step = self._shown_step = trainer.step
        self._started = self._shown_at = time.monotonic()

    def on_chunk(self, trainer: "Trainer", rows: Rows) -> None:
        step, steps, now = trainer.step, trainer.steps, time.monotonic()
        same_tenth = 10 * step // steps == 10 * self._shown_step // steps
        if self._sparse and same_tenth and now - self._shown_at <= 60:
            return
        window = trainer.progress.window
        metrics = trainer.progress.metrics | (window.means() if window.steps else {})
        scores = [
            f"{name.removeprefix('train/')} {number(value)}"
            for start in ("train/loss", "grad/norm", self._metric)
            for name, value in metrics.items()
            if name == start or name.startswith(f"{start}/")
        ]
        if rescues := trainer.progress.rescues:
            scores.append(counted(len(rescues), "rescue"))
        left = duration((now - self._started) / (step - self._first_step) * (steps - step))
        self._show(step, "  ".join([f"{step:,}/{steps:,}", *scores, f"{left} left"]))
        self._shown_step, self._shown_at = step, now
