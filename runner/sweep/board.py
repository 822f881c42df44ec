"""Shows a whole sweep: one live display in a terminal, a line for each ended job elsewhere."""

import sys
import time
from collections import Counter
from typing import Any, Self

from runner.console.fork import described
from runner.runs.run import key_of
from runner.sweep.folder import ENDED
from runner.sweep.jobs import Job
from runner.terminal import duration, number, printable, say, table

_MOST_ROWS = 8


class Board:
    """`keys` are those that tell the jobs apart. `statuses` has the jobs that ended earlier."""

    def __init__(self, keys: set[str], statuses: dict[str, str], total: int) -> None:
        self.total = total
        self._keys, self._statuses = keys, dict(statuses)
        self._ended_before, self._started = len(statuses), time.monotonic()
        self._running: dict[str, tuple[str, int, int]] = {}
        self._printed = time.monotonic()
        self._starts: set[tuple[tuple[str, str], ...]] = set()
        self._live: Any = None

    def __enter__(self) -> Self:
        if sys.stderr.isatty():
            from rich.console import Console
            from rich.live import Live

            self._live = Live(
                console=Console(stderr=True),
                get_renderable=self._render,
                transient=True,
                redirect_stdout=False,
            )
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._live.stop()

    def progress(self, job: Job, step: int, steps: int) -> None:
        self._running[job.name] = self._label(job), step, steps
        if not self._live and time.monotonic() - self._printed > 60:
            rows = (f"{name} at {at:,}/{of:,}" for name, (_, at, of) in self._running.items())
            self._say(f"{self._overall()}; {', '.join(rows)}")

    def ended(self, job: Job, summary: dict[str, Any]) -> None:
        self._running.pop(job.name, None)
        self._statuses[job.name] = status = summary["status"]
        if fork := summary.get("fork"):
            self._say_of_fork(job, fork)
        if self._live and status not in ("failed", "diverged"):
            return
        best, metric = summary["best"], summary["metric"]
        parts = [f"[{len(self._statuses)}/{self.total}]", job.name, status, self._label(job)]
        parts += [f"{metric} {number(best['metrics'][metric])}"] if best else []
        parts += [f"({summary['reason']})"] if summary.get("reason") else []
        self._say("  ".join(filter(None, parts)))

    def _say_of_fork(self, job: Job, fork: dict[str, Any]) -> None:
        """Once for all the jobs that start alike."""
        rows = tuple(row for row in described(fork) if row[0] != "changed")
        if rows not in self._starts:
            new = [row for row in rows if not self._starts or row[0] in ("kept", "reset")]
            self._starts.add(rows)
            self._say(table([("job", f"{job.name} {self._label(job)}"), *new]))

    def _say(self, text: str) -> None:
        say(text)
        self._printed = time.monotonic()

    def _label(self, job: Job) -> str:
        return " ".join(text for text in job.request.overrides if key_of(text) in self._keys)

    def _done(self) -> float:
        partly = sum(step / max(steps, 1) for _, step, steps in list(self._running.values()))
        return len(self._statuses) + partly

    def _overall(self) -> str:
        text = f"{len(self._statuses)}/{self.total} jobs"
        if counts := step_metrics(list(self._statuses.values())):
            text += f" ({counts})"
        if (done := self._done() - self._ended_before) > 0:
            pace = (time.monotonic() - self._started) / done
            text += f", {duration(pace * max(self.total - self._done(), 0))} left"
        return text

    def _render(self) -> Any:
        """Called from the display's own thread."""
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        grid = Table.grid(padding=(0, 1))
        grid.add_column(width=20)
        grid.add_column(no_wrap=True, overflow="ellipsis", ratio=1)
        grid.expand = True
        grid.add_row(ProgressBar(self.total, self._done(), width=20), Text(self._overall()))
        for name, (label, step, steps) in list(self._running.items())[:_MOST_ROWS]:
            text = Text(printable(f"{name}  {step:,}/{steps:,}  {label}"))
            grid.add_row(ProgressBar(max(steps, 1), step, width=20), text)
        return grid


def step_metrics(statuses: list[str]) -> str:
    """Such as `46 finished, 2 diverged`."""
    counts = Counter(statuses)
    order = dict.fromkeys([*ENDED, *counts])
    return ", ".join(f"{counts[status]} {status}" for status in order if counts[status])
