"""`runner evaluate`."""

import argparse
from typing import TYPE_CHECKING

from runner import terminal
from runner.cli.common import CHECKPOINT_HELP, RUN_HELP, add_output_dir
from runner.errors import ConfigError
from runner.runs.find import find_run
from runner.store.files import to_json

if TYPE_CHECKING:
    from runner.deploy.confusion import ClassReport

_MOST_CLASSES_SHOWN = 30


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    add = parser.add_argument
    add("run", metavar="RUN", help=RUN_HELP)
    add("overrides", nargs="*", metavar="KEY=VALUE", help="such as data.path=new.csv")
    add("--checkpoint", default="best", help=CHECKPOINT_HELP)
    add("--json", action="store_true", help="print each metric's value as JSON")
    add(
        "--per-class",
        action="store_true",
        help=f"give each class's scores in JSON too, and past {_MOST_CLASSES_SHOWN} classes",
    )
    add_output_dir(parser)


def run(arguments: argparse.Namespace) -> int:
    """Print the scores. Returns the exit code."""
    for word in (word for word in arguments.overrides if "=" not in word):
        raise ConfigError(f"Evaluate one run at a time. To score a file, write data.path={word}")
    found = find_run(arguments.run, arguments.output_dir)

    from runner.config.overrides import parse
    from runner.deploy.evaluate import evaluate

    result = evaluate(found, arguments.checkpoint, parse(arguments.overrides))
    terminal.say(f"{terminal.short_path(found.dir)} at step {result.step:,}")
    if arguments.json:
        metrics = dict(result.metrics)
        for report in result.class_reports if arguments.per_class else ():
            metrics |= report.metrics()
        print(to_json(metrics))
        return 0
    terminal.show(terminal.table((k, terminal.number(v)) for k, v in result.metrics.items()))
    for report in result.class_reports:
        if arguments.per_class or len(report.classes) <= _MOST_CLASSES_SHOWN:
            terminal.show(f"\n{_by_class(report)}")
    return 0


def _by_class(report: "ClassReport") -> str:
    """Each class's scores, and then its row of the confusion matrix."""
    scores, classes = report.scores, report.classes
    numbered = max(map(len, classes)) > 9  # Long names would make the matrix too wide to read.
    marks = [f"#{i}" for i in range(1, len(classes) + 1)] if numbered else classes
    rows = [(f"{report.name} class", *scores, "predicted as", *marks)]
    for i, name in enumerate(classes):
        shown = [_number(values[i].item()) for values in scores.values()]
        counts = map(_number, report.matrix[i].tolist())
        rows.append((f"{marks[i]} {name}" if numbered else name, *shown, "", *counts))
    return terminal.table(rows)


def _number(value: float) -> str:
    return str(value) if isinstance(value, int) else terminal.number(value)
