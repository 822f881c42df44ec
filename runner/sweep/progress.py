"""Shows a whole sweep: one live display in a terminal, a line for each ended job elsewhere."""

import contextlib
import math
import sys
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeRemainingColumn

from runner.analysis.wording import marks
from runner.config import key_of
from runner.config.overrides import parse
from runner.console.header import fork_rows
from runner.sweep.folder import ENDED, status
from runner.sweep.job_queue import JobQueue
from runner.sweep.jobs import Job, Jobs
from runner.terminal import number, printable, say, short_path, table

_SECONDS_BETWEEN_LINES = 60


class SweepProgress:
    """Counts a sweep's jobs, and shows those that run and those that end."""

    def __init__(self, jobs: Jobs, queue: JobQueue) -> None:
        self._jobs, self._queue = jobs, queue
        record = jobs.sweep.summary
        self._swept = {item.key for item in parse(record["overrides"], sweep=True) if item.is_sweep}
        self._swept |= {"seed"} if record["seeds"] else set()
        self._statuses = {job: status(jobs.folder(job)) for job in jobs.all if job not in queue}
        self._forks_shown: set[tuple[tuple[str, str], ...]] = set()
        self._is_live = sys.stderr.isatty()
        self._bars = Progress(
            BarColumn(bar_width=20),
            TimeRemainingColumn(),
            TextColumn("{task.description}", markup=False),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
            speed_estimate_period=math.inf,
        )
        self._whole = self._bars.add_task("jobs", total=self.total, completed=len(self._statuses))
        self._running: dict[Job, TaskID] = {}
        self._last_line = time.monotonic()

    @property
    def total(self) -> int:
        """How many jobs the sweep has, with those that a search has yet to draw."""
        return len(self._jobs.all) + self._queue.undrawn()

    @contextlib.contextmanager
    def shown(self, workers: str) -> Iterator[None]:
        """Print the sweep's header, and in a terminal keep its bars up to date."""
        done = f", {len(self._statuses)} of them done" if self._statuses else ""
        rows = {"sweep": short_path(self._jobs.sweep.dir), "jobs": f"{self.total}{done}"}
        say(table((rows | ({"workers": workers} if workers else {})).items()))
        with self._bars if self._is_live else contextlib.nullcontext():
            yield

    def advanced(self, job: Job, step: int, steps: int) -> None:
        """Show that a job has reached `step` of `steps`. A log gets a line once a minute."""
        if job not in self._running:
            self._running[job] = self._bars.add_task("")
        text = printable(f"{job.name}  {step:,}/{steps:,}  {self._label(job)}")
        self._bars.update(self._running[job], description=text, completed=step, total=steps)
        if not self._is_live and time.monotonic() - self._last_line > _SECONDS_BETWEEN_LINES:
            self._last_line = time.monotonic()
            running = (task.description for task in self._bars.tasks if task.id != self._whole)
            say(f"[{len(self._statuses)}/{self.total}]  {'; '.join(running)}")

    def ended(self, job: Job, summary: dict[str, Any]) -> None:
        """Show how a job ended. A terminal gets a line only where it went wrong."""
        if job in self._running:
            self._bars.remove_task(self._running.pop(job))
        self._statuses[job] = status = summary["status"]
        done, total = len(self._statuses), self.total
        text = f"{done}/{total} jobs ({count_statuses(self._statuses.values())})"
        self._bars.update(self._whole, description=text, completed=done, total=total)
        if fork := summary.get("fork"):
            self._describe_fork(job, fork)
        if self._is_live and status not in ("failed", "diverged"):
            return
        best, metric = summary["best"], summary["metric"]
        parts = [f"[{done}/{total}]", job.name, status, *marks(summary)]
        parts.append(self._label(job))
        parts += [f"{metric} {number(best['metrics'][metric])}"] if best else []
        parts += [f"({summary['reason']})"] if summary.get("reason") else []
        say("  ".join(filter(None, parts)))

    def _describe_fork(self, job: Job, fork: dict[str, Any]) -> None:
        """Once for all the jobs that start alike."""
        rows = tuple(row for row in fork_rows(fork) if row[0] != "changed")
        if rows not in self._forks_shown:
            new = [row for row in rows if not self._forks_shown or row[0] in ("kept", "reset")]
            self._forks_shown.add(rows)
            say(table([("job", f"{job.name} {self._label(job)}"), *new]))

    def _label(self, job: Job) -> str:
        return " ".join(text for text in job.request.overrides if key_of(text) in self._swept)


def count_statuses(statuses: Iterable[str]) -> str:
    """How many jobs have each status, such as `46 finished, 2 diverged`."""
    counts = Counter(dict.fromkeys(ENDED, 0))
    counts.update(statuses)
    return ", ".join(f"{count} {status}" for status, count in counts.items() if count)
