"""Runs an open sweep to its end: orders for workers, records of their events, and the ranking."""

import logging
import time
from collections.abc import Callable, Sequence

from runner import terminal
from runner.config import Config
from runner.config.overrides import Override
from runner.runs.run import Run
from runner.sweep.executors.base import Executor, Message, train_order
from runner.sweep.folder import ENDED, status
from runner.sweep.job_queue import JobQueue
from runner.sweep.jobs import Job, Jobs, record_failure
from runner.sweep.progress import SweepProgress, count_statuses
from runner.sweep.space import Space
from runner.tracking.uploader import Uploader
from runner.training.stop import Stop, ending_of

log = logging.getLogger(__name__)

# A shorter job is uploaded once, when it has ended, which is much less work for the store.
_SECONDS_BEFORE_LIVE_UPLOAD = 3.0


def make_queue(
    jobs: Jobs, unfinished: list[Job], search: Config, seeds: list[int], space: Callable[[], Space]
) -> JobQueue:
    """A grid's queue or a search. Only a search needs its space, and so the files of conf/."""
    if search["kind"] == "grid":
        return JobQueue(unfinished)
    from runner.sweep.search import Search

    return Search(jobs, unfinished, space(), search, seeds)


class SweepRunner:
    """Runs the queued jobs of a sweep whose folder the caller owns.

    `config` is any job's, for how it is tracked. `changes` are a resume's overrides for every job.
    """

    def __init__(
        self,
        jobs: Jobs,
        queue: JobQueue,
        config: Config,
        uploader: Uploader,
        changes: Sequence[Override] = (),
    ) -> None:
        self._jobs, self._sweep, self._queue = jobs, jobs.sweep, queue
        self._config, self._uploader = config, uploader
        self._changes = [change.text for change in changes]
        self._progress = SweepProgress(jobs, queue)
        self._started: dict[Job, float] = {}
        self._uploading: set[Job] = set()
        self._warned: set[str] = set()

    def run(self, executor: Executor) -> int:
        """Run the jobs, print the ranking, and return the exit code."""
        sweep, stop = self._sweep, Stop()
        sweep.update(status="running", reason=None, jobs=self._progress.total)
        try:
            self._uploader.watch(sweep.dir, self._config)
            # Whether a killed sweep's uploads were completed, only the store knows.
            for run in sweep.runs():
                self._uploader.watch(run.dir, self._config)
            with stop.on_signals(), self._progress.shown(executor.description):
                executor.run(self._queue, self._order, self._handle, lambda: bool(stop.ending))
            executor.close()
            return self._conclude(stop.signal)
        except BaseException as error:
            sweep.update(**vars(ending_of(error)))
            raise

    def _order(self, job: Job) -> Message:
        return train_order(job, self._jobs.folder(job), self._changes, self._queue.may_prune(job))

    def _handle(self, job: Job, event: Message) -> Message | None:
        match event["event"]:
            case "score":
                score = (event[key] for key in ("step", "steps", "loss", "fit"))
                prune = self._queue.should_prune(job, *score)
                return {"order": "verdict", "prune": prune}
            case "progress":
                self._advanced(job, event["step"], event["steps"])
            case "warning" if event["text"] not in self._warned:
                self._warned.add(event["text"])
                log.warning("%s", event["text"])
            case "done":
                self._ended(job, event)
        return None

    def _advanced(self, job: Job, step: int, steps: int) -> None:
        self._progress.advanced(job, step, steps)
        seconds = time.monotonic() - self._started.setdefault(job, time.monotonic())
        if step and seconds > _SECONDS_BEFORE_LIVE_UPLOAD and job not in self._uploading:
            self._uploading.add(job)
            self._uploader.watch(self._jobs.folder(job), self._config)

    def _ended(self, job: Job, event: Message) -> None:
        folder = self._jobs.folder(job)
        if "error" in event:
            record_failure(job, folder, event["error"], event.get("details", ""))
            if status(folder) != "failed":
                log.warning("Job %s was left as it is: %s", job.name, event["error"])
        self._queue.ended(job)
        if Run.holds(folder):
            self._uploader.watch(folder, self._config)
            self._progress.ended(job, Run(folder).summary)

    def _conclude(self, signal: int | None) -> int:
        from runner.analysis.compare.runs import conclude_sweep

        sweep, folder = self._sweep, terminal.short_path(self._sweep.dir)
        statuses = [status(self._jobs.folder(job)) for job in self._jobs.all]
        cut_off = bool(self._queue) or any(each not in ENDED for each in statuses)
        failed, counts = "failed" in statuses, count_statuses(statuses)
        lines = [f"{len(statuses)} job{'s' * (len(statuses) != 1)}: {counts}"]
        # Ranking a part of the jobs would keep waiting someone who has asked to stop.
        if not signal and sweep.runs():
            lines.insert(0, conclude_sweep(sweep).rstrip() + "\n")
        resume = terminal.command("resume", folder)
        steps = [(resume, "# go on")] if cut_off else []
        steps += [(f"{resume} --retry-failed", "# try those again")] if failed else []
        steps += [(terminal.command("runs", folder), "# each job")]
        sweep.update(
            status="interrupted" if cut_off else "failed" if failed else "finished",
            reason=counts if cut_off or failed else None,
            jobs=self._progress.total,
        )
        terminal.show("\n".join([*lines, "Next:", terminal.table(steps, "  ")]))
        return 128 + signal if signal else int(failed)
