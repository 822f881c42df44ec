"""`runner ui`."""

import argparse

from runner.cli.common import add_output_dir, split_words
from runner.errors import ConfigError
from runner.tracking.ui import serve


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("words", nargs="*", help=argparse.SUPPRESS)
    parser.add_argument(
        "--port", type=int, metavar="N", help="default: 5000, or a free one if that is taken"
    )
    parser.add_argument("--no-browser", action="store_true", help="only print the address")
    add_output_dir(parser)


def run(arguments: argparse.Namespace) -> int:
    output_dir, names, overrides = split_words(arguments, arguments.words)
    if names or overrides:
        raise ConfigError(
            f"`runner ui` takes no {[*names, *overrides][0]}. "
            "For another store, set MLFLOW_TRACKING_URI."
        )
    return serve(output_dir, arguments.port, open_browser=not arguments.no_browser)
