"""Shows a whole sweep: one live display in a terminal, a line for each ended job elsewhere."""

import contextlib
import sys
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from runner.analysis.wording import marks
from runner.config import key_of
from runner.config.overrides import parse
from runner.console.header import fork_rows
from runner.sweep.folder import ENDED, status
from runner.sweep.job_queue import JobQueue
from runner.sweep.jobs import Job, Jobs
from runner.terminal import duration, number, printable, say, short_path, table

_MOST_ROWS = 8


class SweepProgress:
    """Counts a sweep's jobs, and shows those that run and those that end."""

    def __init__(self, jobs: Jobs, queue: JobQueue) -> None:
        self._jobs, self._queue = jobs, queue
        record = jobs.sweep.summary
        self._swept = {item.key for item in parse(record["overrides"], sweep=True) if item.is_sweep}
        self._swept |= {"seed"} if record["seeds"] else set()
        self._statuses = {job: status(jobs.folder(job)) for job in jobs.all if job not in queue}
        self._ended_before = len(self._statuses)
        self._running: dict[Job, tuple[int, int]] = {}
        self._started = self._printed = time.monotonic()
        self._forks_shown: set[tuple[tuple[str, str], ...]] = set()
        self._is_live = sys.stderr.isatty()

    @property
    def total(self) -> int:
        """How many jobs the sweep has, with those that a search has yet to draw."""
        return len(self._jobs.all) + self._queue.undrawn()

    @contextlib.contextmanager
    def shown(self, workers: str) -> Iterator[None]:
        """Print the sweep's header, and in a terminal keep its bars up to date."""
        done = f", {self._ended_before} of them done" if self._ended_before else ""
        rows = {"sweep": short_path(self._jobs.sweep.dir), "jobs": f"{self.total}{done}"}
        say(table((rows | ({"workers": workers} if workers else {})).items()))
        live = Live(
            console=Console(stderr=True),
            get_renderable=self._render,
            transient=True,
            redirect_stdout=False,
        )
        with live if self._is_live else contextlib.nullcontext():
            yield

    def advanced(self, job: Job, step: int, steps: int) -> None:
        """Show that a job has reached `step` of `steps`."""
        self._running[job] = step, steps
        if not self._is_live and time.monotonic() - self._printed > 60:
            rows = (f"{each.name} at {at:,}/{of:,}" for each, (at, of) in self._running.items())
            self._say(f"{self._overall()}; {', '.join(rows)}")

    def ended(self, job: Job, summary: dict[str, Any]) -> None:
        """Show how a job ended. A terminal gets a line only where it went wrong."""
        self._running.pop(job, None)
        self._statuses[job] = status = summary["status"]
        if fork := summary.get("fork"):
            self._describe_fork(job, fork)
        if self._is_live and status not in ("failed", "diverged"):
            return
        best, metric = summary["best"], summary["metric"]
        parts = [f"[{len(self._statuses)}/{self.total}]", job.name, status, *marks(summary)]
        parts.append(self._label(job))
        parts += [f"{metric} {number(best['metrics'][metric])}"] if best else []
        parts += [f"({summary['reason']})"] if summary.get("reason") else []
        self._say("  ".join(filter(None, parts)))

    def _describe_fork(self, job: Job, fork: dict[str, Any]) -> None:
        """Once for all the jobs that start alike."""
        rows = tuple(row for row in fork_rows(fork) if row[0] != "changed")
        if rows not in self._forks_shown:
            new = [row for row in rows if not self._forks_shown or row[0] in ("kept", "reset")]
            self._forks_shown.add(rows)
            self._say(table([("job", f"{job.name} {self._label(job)}"), *new]))

    def _say(self, text: str) -> None:
        say(text)
        self._printed = time.monotonic()

    def _label(self, job: Job) -> str:
        return " ".join(text for text in job.request.overrides if key_of(text) in self._swept)

    def _done(self) -> float:
        partly = sum(step / max(steps, 1) for step, steps in list(self._running.values()))
        return len(self._statuses) + partly

    def _overall(self) -> str:
        text = f"{len(self._statuses)}/{self.total} jobs"
        if counts := count_statuses(list(self._statuses.values())):
            text += f" ({counts})"
        if (done := self._done() - self._ended_before) > 0:
            pace = (time.monotonic() - self._started) / done
            text += f", {duration(pace * max(self.total - self._done(), 0))} left"
        return text

    def _render(self) -> Table:
        """Called from the display's own thread."""
        grid = Table.grid(padding=(0, 1), expand=True)
        grid.add_column(width=20)
        grid.add_column(no_wrap=True, overflow="ellipsis", ratio=1)
        grid.add_row(ProgressBar(self.total, self._done(), width=20), Text(self._overall()))
        for job, (step, steps) in list(self._running.items())[:_MOST_ROWS]:
            text = Text(printable(f"{job.name}  {step:,}/{steps:,}  {self._label(job)}"))
            grid.add_row(ProgressBar(max(steps, 1), step, width=20), text)
        return grid


def count_statuses(statuses: Iterable[str]) -> str:
    """How many jobs have each status, such as `46 finished, 2 diverged`."""
    counts = Counter(dict.fromkeys(ENDED, 0))
    counts.update(statuses)
    return ", ".join(f"{count} {status}" for status, count in counts.items() if count)
