"""`runner sync`."""

import argparse

from runner import terminal
from runner.cli.common import RUN_HELP, add_output_dir, split_words
from runner.config.overrides import parse
from runner.errors import ConfigError
from runner.runs.find import find, runs_of, top_level
from runner.tracking.backlog import is_untracked, send


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.add_argument(
        "words",
        nargs="*",
        metavar="RUN|KEY=VALUE",
        help=f"{RUN_HELP} (default: all that are tracked); tracking.uri=…",
    )
    add_output_dir(parser)


def run(arguments: argparse.Namespace) -> int:
    """Upload the runs, and say how many are up to date. Returns the exit code."""
    output_dir, names, words = split_words(arguments, arguments.words)
    runs = runs_of([find(name, output_dir) for name in names] or top_level(output_dir))
    asked_for = names or "tracking=mlflow" in words
    wanted = [run for run in runs if asked_for or not is_untracked(run)]
    sent, failed = send(wanted, parse(words))
    if not runs:
        raise ConfigError(
            f"There are no runs in {terminal.short_path(output_dir)}. Give their folders, or "
            "--output-dir if they are elsewhere."
        )
    if left_out := len(runs) - len(wanted):
        terminal.say(f"Left out {left_out} with tracking=none. To send those, name them.")
    terminal.show(f"MLflow is up to date with {sent - failed} of {sent} runs and sweeps.")
    return 1 if failed else 0
