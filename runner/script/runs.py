"""The runs of one script. Its folder holds the last, and `earlier/N` there the ones before.

So whatever reads a run's folder, such as a ranking, judges a script by its last run.
"""

import contextlib
import shutil
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any, Self

from filelock import FileLock

from runner.config.compose import RunConfig
from runner.experiment.provenance import unbuilt_summary
from runner.runs.run import EARLIER, OUTPUT_FILE, Run, to_yaml
from runner.script.request import identity_of
from runner.script.working_folder import FILES
from runner.store.files import write_json, write_text
from runner.store.folder import new_record
from runner.training.stop import Ending

# These belong to the script as a whole, or are written anew for each run.
_STAYING = (EARLIER, FILES, OUTPUT_FILE, "summary.json", "config.yaml")
_OF_THE_FIT = {"status": "fit_status", "reason": "fit_reason"}


class ScriptRun(Run):
    """A run as its fits see it. The script's folder is `running` until the script has ended."""

    def __init__(self, top: Run, number: int) -> None:
        self._top, self.number = top, number
        is_last = number == top.summary["script"]["run"]
        super().__init__(top.dir if is_last else top.dir / EARLIER / str(number))

    @property
    def summary(self) -> dict[str, Any]:
        if self.dir != self._top.dir:
            return super().summary
        summary = self._top.summary
        summary |= {"status": summary.get("fit_status", "running")}
        summary |= {"reason": summary.get("fit_reason")}
        return summary

    @property
    def ending(self) -> Ending:
        """How its last fit ended. A script may go on after an error that came before any step."""
        summary = self.summary
        if summary["status"] == "running":
            return Ending("failed", "its fit raised an error")
        return Ending(summary["status"], summary.get("reason"))

    def update(self, **changes: Any) -> None:
        names = _OF_THE_FIT if self.dir == self._top.dir else {}
        super().update(**{names.get(key, key): value for key, value in changes.items()})

    @contextlib.contextmanager
    def owned(self) -> Iterator[Self]:
        with self._top.owned() if self.dir == self._top.dir else super().owned():
            yield self


class ScriptRuns:
    """Hands out the runs of the script whose folder is `top`, in order: stored ones, then new."""

    def __init__(self, top: Run, request: RunConfig) -> None:
        self._top, self._request = top, request
        self.begun: list[ScriptRun] = []
        if (top.dir / EARLIER / str(self.count)).exists():  # It was killed while it moved.
            self._move_aside(ScriptRun(top, self.count))

    @property
    def count(self) -> int:
        """How many runs the folder has."""
        return int(self._top.summary["script"]["run"])

    def next(self) -> ScriptRun:
        """Return the run after those that have `begun`."""
        if len(self.begun) == self.count:
            self._move_aside(self.begun[-1])
        self.begun.append(ScriptRun(self._top, len(self.begun) + 1))
        return self.begun[-1]

    def _move_aside(self, run: ScriptRun) -> None:
        """Doing so again after a kill at any point finishes it."""
        top, place = self._top.dir, self._top.dir / EARLIER / str(run.number)
        with FileLock(top / ".mlflow.lock"):  # Or an upload could mix two runs.
            place.mkdir(parents=True, exist_ok=True)
            for entry in top.glob("[!.]*"):
                if entry.name not in _STAYING:
                    entry.rename(place / entry.name)
            summary = run.summary | asdict(run.ending)
            if not Run.holds(place):
                shutil.copy(top / "config.yaml", place)
                write_json(place / Run.record_file, summary)
            write_text(top / "config.yaml", to_yaml(self._request.config))
            script = {"script": summary["script"] | {"run": run.number + 1}}
            write_json(top / Run.record_file, new_record() | first_summary(self._request) | script)
        run.dir = place


def first_summary(request: RunConfig) -> dict[str, Any]:
    """Return the summary of a script's run whose first fit has yet to come."""
    script = {"run": 1, "identity": identity_of(request.config), "code": {}}
    return unbuilt_summary(request) | {"script": script}
