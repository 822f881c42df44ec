"""`runner evaluate`."""

import argparse
from typing import TYPE_CHECKING

from runner import terminal
from runner.cli.common import RUN_HELP, add_output_dir, split_words
from runner.errors import ConfigError
from runner.runs.find import find_run
from runner.store.files import to_json

if TYPE_CHECKING:
    from runner.deploy.confusion import Confusion

_MOST_CLASSES_SHOWN = 30


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help=RUN_HELP)
    parser.add_argument(
        "overrides", nargs="*", metavar="KEY=VALUE", help="such as data.path=new.csv"
    )
    parser.add_argument("--checkpoint", default="best", help="best (the default), last or a step")
    parser.add_argument("--json", action="store_true", help="print each metric's value as JSON")
    parser.add_argument(
        "--per-class",
        action="store_true",
        help=f"give each class's scores in JSON too, and past {_MOST_CLASSES_SHOWN} classes",
    )
    add_output_dir(parser)


def run(arguments: argparse.Namespace) -> int:
    output_dir, extra, overrides = split_words(arguments, arguments.overrides)
    if extra:
        raise ConfigError(
            f"Evaluate one run at a time. To score a file, write data.path={extra[0]}"
        )
    found = find_run(arguments.run, output_dir)

    from runner.config.overrides import parse
    from runner.deploy.evaluate import evaluate

    result = evaluate(found, arguments.checkpoint, parse(overrides))
    terminal.say(f"{terminal.short_path(found.dir)} at step {result.step:,}")
    if arguments.json:
        metrics = dict(result.metrics)
        for confusion in result.confusions if arguments.per_class else ():
            metrics |= confusion.metrics()
        print(to_json(metrics))
        return 0
    terminal.show(terminal.table((k, terminal.number(v)) for k, v in result.metrics.items()))
    for confusion in result.confusions:
        if arguments.per_class or len(confusion.classes) <= _MOST_CLASSES_SHOWN:
            terminal.show(f"\n{_by_class(confusion)}")
    return 0


def _by_class(confusion: "Confusion") -> str:
    """Each class's scores, and then its row of the confusion matrix."""
    scores, classes = confusion.scores(), confusion.classes
    numbered = max(map(len, classes)) > 9  # Long names would make the matrix too wide to read.
    marks = [f"#{i}" for i in range(1, len(classes) + 1)] if numbered else classes
    rows = [(f"{confusion.name} class", *scores, "predicted as", *marks)]
    for i, name in enumerate(classes):
        figures = [_figure(values[i].item()) for values in scores.values()]
        counts = map(_figure, confusion.counts[i].tolist())
        rows.append((f"{marks[i]} {name}" if numbered else name, *figures, "", *counts))
    return terminal.table(rows)


def _figure(value: float) -> str:
    return str(value) if isinstance(value, int) else terminal.number(value)
