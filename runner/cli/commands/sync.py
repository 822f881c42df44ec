"""`runner sync`."""

import argparse

from runner import terminal
from runner.cli.common import RUN_HELP, add_output_dir, split_words
from runner.config.overrides import parse
from runner.errors import ConfigError
from runner.store.find import find, top_level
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
    overrides = parse(words)
    for override in overrides:
        if override.path[0] != "tracking" or (override.value == "none" and len(override.path) == 1):
            raise ConfigError(
                "`runner sync` takes keys under tracking, such as tracking.uri, not "
                f"{override.key}."
            )
    folders = [find(name, output_dir) for name in names] or top_level(output_dir)
    sent, failed = send(folders, overrides)
    terminal.show(f"MLflow is up to date with {sent - failed} of {sent} runs and sweeps.")
    return 1 if failed else 0
