"""`runner sync`."""

import argparse

from runner import terminal
from runner.cli.common import RUN_HELP, add_output_dir, split_words
from runner.config.overrides import parse
from runner.errors import ConfigError
from runner.runs.find import find, top_level
from runner.tracking.backlog import send


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "words",
        nargs="*",
        metavar="RUN|KEY=VALUE",
        help=f"{RUN_HELP} (default: all); tracking.uri=…",
    )
    add_output_dir(parser)


def run(arguments: argparse.Namespace) -> int:
    output_dir, names, words = split_words(arguments, arguments.words)
    folders = [find(name, output_dir) for name in names] or top_level(output_dir)
    sent, failed = send(folders, parse(words))
    if not sent:
        raise ConfigError(
            f"There are no runs in {terminal.short_path(output_dir)}. Give their folders, or "
            "--output-dir if they are elsewhere."
        )
    terminal.show(f"MLflow is up to date with {sent - failed} of {sent} runs and sweeps.")
    return 1 if failed else 0
