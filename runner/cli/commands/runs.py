"""`runner runs`."""

import argparse
from collections import Counter
from typing import Any

from runner import terminal
from runner.analysis.wording import caveats, marks, metric_without_validation
from runner.cli.common import add_output_dir, named_or_all, no_runs
from runner.runs.find import created, summaries
from runner.runs.run import Run, Sweep
from runner.sweep.folder import ENDED, waiting


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.add_argument("names", nargs="*", metavar="SWEEP", help="list only this sweep's runs")
    add_output_dir(parser)


def run(arguments: argparse.Namespace) -> int:
    """Print a line for each run and sweep, oldest first."""
    rows, tops = [], named_or_all(arguments.names, arguments.output_dir)
    for folder, summary in sorted(summaries(tops), key=lambda pair: created(pair[1])):
        rows += _rows(folder, summary, folder.dir.name)
        if isinstance(folder, Sweep):
            for job, record in summaries(folder.runs()):
                rows += _rows(job, record, f"{folder.dir.name}/{job.dir.name}")
            for name, typed in waiting(folder):
                rows.append((f"{folder.dir.name}/{name}", "waiting", "", "", "", _typed(typed)))
    if not rows:
        terminal.say(no_runs(arguments.output_dir))
        return 0
    terminal.show(terminal.table([("RUN", "STATUS", "STEP", "BEST", "TIME", "OVERRIDES"), *rows]))
    return 0


def _typed(overrides: list[str]) -> str:
    return " ".join(text for text in overrides if not text.startswith("output_dir="))


def _rows(folder: Run | Sweep, summary: dict[str, Any], name: str) -> list[tuple[str, ...]]:
    """Its row, and those of the runs that its script made before it."""
    earlier = summaries(folder.earlier() if isinstance(folder, Run) else [])
    rows = [_row(run, own, f"{name}/{run.dir.relative_to(folder.dir)}") for run, own in earlier]
    return [_row(folder, summary, name), *rows]


def _row(folder: Run | Sweep, summary: dict[str, Any], name: str) -> tuple[str, ...]:
    overrides = _typed(summary["overrides"])
    if fork := summary.get("fork") or summary.get("base", {}).get("fork"):
        overrides = f"{overrides} (fork of {fork['origin']} at step {fork['step']})".lstrip()
    if isinstance(folder, Sweep):
        ended = Counter(job["status"] for _, job in summaries(folder.runs()))
        done = sum(count for status, count in ended.items() if status in ENDED)
        jobs = f"{done}/{summary.get('jobs', ended.total())} jobs"
        return name, summary["status"], jobs, "", "", f"-m {overrides}"
    metric, best = summary["metric"], summary["best"]
    score = f"{metric} {terminal.number(best['metrics'][metric])}" if best else ""
    if best and (beside := caveats(summary, metric)):
        score += f" ({', '.join(beside)})"
    if loss := metric_without_validation(summary):
        score = f"{loss} {terminal.number(summary['metrics'][loss])} (last)"
    steps = f"{summary['step']}/{'?' if summary['steps'] is None else summary['steps']}"
    status = ", ".join([summary["status"], *marks(summary)])
    return name, status, steps, score, terminal.duration(summary["seconds"]), overrides
