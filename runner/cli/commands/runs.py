"""`runner runs`."""

import argparse
from typing import Any

from runner import terminal
from runner.cli.common import add_output_dir, split_words
from runner.errors import ConfigError
from runner.store.find import created, find, summaries, top_level
from runner.store.run import Run, Sweep


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("words", nargs="*", metavar="SWEEP", help="list only this sweep's runs")
    add_output_dir(parser)


def run(arguments: argparse.Namespace) -> int:
    output_dir, names, overrides = split_words(arguments, arguments.words)
    if overrides:
        raise ConfigError(f"`runner runs` takes no overrides, such as {overrides[0]}.")
    tops = [find(name, output_dir) for name in names] or top_level(output_dir)
    rows = []
    for folder, summary in sorted(summaries(tops), key=lambda pair: created(pair[1])):
        rows.append(_row(folder, summary, folder.dir.name))
        if isinstance(folder, Sweep):
            jobs = summaries(folder.runs())
            rows += [_row(job, record, f"{folder.dir.name}/{job.dir.name}") for job, record in jobs]
    if not rows:
        terminal.say(
            f"There are no runs in {terminal.short_path(output_dir)} yet. Try `runner train`."
        )
        return 0
    terminal.show(terminal.table([("RUN", "STATUS", "STEP", "BEST", "TIME", "OVERRIDES"), *rows]))
    return 0


def _row(folder: Run | Sweep, summary: dict[str, Any], name: str) -> tuple[str, ...]:
    overrides = " ".join(
        text for text in summary["overrides"] if not text.startswith("output_dir=")
    )
    if isinstance(folder, Sweep):
        return name, summary["status"], "", "", "", f"-m {overrides}"
    metric, best = summary["metric"], summary["best"]
    score = f"{metric} {terminal.number(best['metrics'][metric])}" if best else ""
    steps = f"{summary['step']}/{summary['steps']}"
    return name, summary["status"], steps, score, terminal.duration(summary["seconds"]), overrides
