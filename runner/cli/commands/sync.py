"""`runner sync`."""

import argparse
import os

from runner import terminal
from runner.cli.common import RUN_HELP, add_output_dir, named_or_all, no_runs
from runner.config.overrides import parse
from runner.errors import ConfigError
from runner.runs.find import runs_of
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
    words = list(filter(_is_override, arguments.words))
    names = [word for word in arguments.words if word not in words]
    runs = runs_of(named_or_all(names, arguments.output_dir))
    asked_for = names or "tracking=mlflow" in words
    wanted = [run for run in runs if asked_for or not is_untracked(run)]
    sent, failed = send(wanted, parse(words))
    if not runs:
        raise ConfigError(no_runs(arguments.output_dir))
    if left_out := len(runs) - len(wanted):
        terminal.say(f"Left out {left_out} with tracking=none. To send those, name them.")
    terminal.show(f"MLflow is up to date with {sent - failed} of {sent} runs and sweeps.")
    return 1 if failed else 0


def _is_override(word: str) -> bool:
    # Path's own test raises for a word that is too long to be a file's name.
    return ("=" in word or word.startswith("~tracking.")) and not os.path.isdir(word)  # noqa: PTH112
