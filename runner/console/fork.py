"""Says where a fork starts from, what it changed, and which state it kept and reset."""

import contextlib
from collections.abc import Iterator
from typing import Any

from runner.analysis.compare.groups import as_shown
from runner.console.progress import Console, Report
from runner.errors import listed
from runner.experiment.build import Experiment
from runner.runs.run import Run
from runner.terminal import say, table
from runner.training.progress import Progress


class ForkConsole(Console):
    @contextlib.contextmanager
    def training(self, experiment: Experiment, run: Run, progress: Progress) -> Iterator[Report]:
        say(table(described(run.summary["fork"])) + "\n")
        with super().training(experiment, run, progress) as report:
            yield report


def described(fork: dict[str, Any]) -> list[tuple[str, str]]:
    changes = (
        f"{key} {as_shown(old)} → {as_shown(new)}"
        for key, (old, new) in fork["changed"].items()
        if key.rpartition(".")[0] not in fork["changed"] or None not in (old, new)
    )
    return [
        ("origin", f"{fork['origin']} after step {fork['step']:,}"),
        ("replay", fork["replay"]["message"]),
        ("changed", listed(changes) or "nothing"),
        ("kept", ", ".join(fork["kept"])),
        ("reset", ", ".join(fork["reset"])),
    ]
