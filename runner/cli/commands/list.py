"""`runner list`."""

import argparse

from runner import terminal
from runner.config.catalog import Catalog
from runner.errors import ConfigError, suggest


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.add_argument("group", nargs="?", metavar="GROUP", help="such as optimizer or clip")


def run(arguments: argparse.Namespace) -> int:
    """Print each choice with its description."""
    catalog = Catalog()
    groups = catalog.groups()
    if arguments.group and arguments.group not in groups:
        raise ConfigError(
            f"There is no group {arguments.group}. {suggest(arguments.group, groups)}"
        )
    blocks = [
        terminal.table(
            (f"{group}={name}", catalog.description(group, name)) for name in catalog.files(group)
        )
        for group in ([arguments.group] if arguments.group else groups)
    ]
    terminal.show("\n\n".join(blocks))
    return 0
