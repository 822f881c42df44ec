"""Takes an open sweep folder to its end: what is left to run, running it, and the verdict."""

from collections.abc import Callable, Sequence

from runner import terminal
from runner.config import Config
from runner.config.overrides import Override, parse
from runner.config.resume import LENGTHS, continued, differences
from runner.redaction import redact_text
from runner.runs.run import Run
from runner.sweep.agenda import Agenda
from runner.sweep.board import Board, step_metrics
from runner.sweep.folder import ENDED, status
from runner.sweep.jobs import Job, Jobs
from runner.sweep.session import Session
from runner.sweep.space import Space
from runner.sweep.venue import Venue
from runner.tracking.uploader import Uploader
from runner.training.stop import Stop

# A finished job goes on when one of these changes.
_ENDINGS = (*LENGTHS, "early_stopping.")


class Conductor:
    """The caller owns the sweep's folder. `config` is any job's, for how it is tracked."""

    def __init__(
        self, jobs: Jobs, config: Config, uploader: Uploader, changes: Sequence[Override] = ()
    ) -> None:
        self._jobs, self._sweep = jobs, jobs.sweep
        self._config, self._uploader, self._changes = config, uploader, changes
        self._unfinished: list[Job] = []

    def unfinished(self, *, retry_failed: bool) -> list[Job]:
        return [job for job in self._jobs.all if self._goes_on(job, retry_failed)]

    def agenda(
        self, unfinished: list[Job], search: Config, seeds: list[int], space: Callable[[], Space]
    ) -> Agenda:
        """Only a search needs its space, and so the files that it was composed from."""
        self._unfinished = unfinished
        if search["kind"] == "grid":
            return Agenda(unfinished)
        from runner.sweep.search import Search

        return Search(self._jobs, unfinished, space(), search, seeds)

    def run(self, agenda: Agenda, venue: Venue, workers: str | None) -> int:
        """Returns the exit code."""
        jobs, sweep, stop = self._jobs, self._sweep, Stop()
        to_run = set(self._unfinished)
        earlier = [job for job in jobs.all if job not in to_run and Run.holds(jobs.folder(job))]
        total = len(earlier) + agenda.left()
        sweep.update(status="running", reason=None, jobs=total)
        try:
            self._uploader.watch(sweep.dir, self._config)
            # Whether a killed sweep's uploads were completed, only the store knows.
            for job in jobs.all:
                if Run.holds(jobs.folder(job)):
                    self._upload(job)
            done = f", {len(earlier)} of them done" if earlier else ""
            rows = [("sweep", terminal.short_path(sweep.dir)), ("jobs", f"{total}{done}")]
            terminal.say(terminal.table([*rows, *([("workers", workers)] if workers else [])]))
            statuses = {job.name: status(jobs.folder(job)) for job in earlier}
            with stop.on_signals(), Board(self._telling_keys(), statuses, total) as board:
                session = Session(jobs, agenda, self._changes, board, self._upload)
                venue.run(session, lambda: stop.ending is not None)
            venue.close()
            return self._conclude(agenda, stop)
        except BaseException as error:
            stopped = isinstance(error, KeyboardInterrupt)
            reason = redact_text(f"{type(error).__name__}: {error}".splitlines()[0])
            sweep.update(status="interrupted" if stopped else "failed", reason=reason)
            raise

    def _goes_on(self, job: Job, retry_failed: bool) -> bool:
        folder = self._jobs.folder(job)
        if (now := status(folder)) == "finished" and any(
            change.key.startswith(_ENDINGS) for change in self._changes
        ):
            stored = Run(folder).config
            changed = differences(stored, continued(stored, self._changes))
            return any(key.startswith(_ENDINGS) for key in changed)
        return now not in ENDED or (now == "failed" and retry_failed)

    def _upload(self, job: Job) -> None:
        self._uploader.watch(self._jobs.folder(job), self._config)

    def _telling_keys(self) -> set[str]:
        record = self._sweep.summary
        swept = {item.key for item in parse(record["overrides"], sweep=True) if item.is_sweep}
        return swept | ({"seed"} if record["seeds"] else set())

    def _conclude(self, agenda: Agenda, stop: Stop) -> int:
        from runner.analysis.compare.runs import conclude_sweep

        sweep, folder = self._sweep, terminal.short_path(self._sweep.dir)
        statuses = [status(self._jobs.folder(job)) for job in self._jobs.all]
        cut_off = agenda.left() > 0 or any(each not in ENDED for each in statuses)
        lines = [f"{len(statuses)} job{'s' * (len(statuses) != 1)}: {step_metrics(statuses)}"]
        # Ranking a part of the jobs would keep waiting someone who has asked to stop.
        if not stop.signal and sweep.runs():
            lines.insert(0, conclude_sweep(sweep).rstrip() + "\n")
        steps = [(terminal.command("resume", folder), "# go on")] if cut_off else []
        if failed := "failed" in statuses:
            steps.append(
                (terminal.command("resume", folder, "--retry-failed"), "# try those again")
            )
        steps.append((terminal.command("runs", folder), "# each job"))
        sweep.update(
            status="interrupted" if cut_off else "failed" if failed else "finished",
            reason=step_metrics(statuses) if cut_off or failed else None,
            jobs=max(len(statuses), sweep.summary["jobs"] if cut_off else 0),
        )
        terminal.show("\n".join([*lines, "Next:", terminal.table(steps, "  ")]))
        return 128 + stop.signal if stop.signal else int(failed)
