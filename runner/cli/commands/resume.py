"""`runner resume`."""

import argparse

from runner.cli.common import RUN_HELP, add_output_dir, conclude, split_words
from runner.config.overrides import parse
from runner.errors import ConfigError
from runner.store.find import find_run


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help=RUN_HELP)
    parser.add_argument(
        "overrides", nargs="*", metavar="KEY=VALUE", help="such as train.steps=5000"
    )
    add_output_dir(parser)


def run(arguments: argparse.Namespace) -> int:
    output_dir, extra, overrides = split_words(arguments, arguments.overrides)
    if extra:
        raise ConfigError(
            f"Resume one run at a time, and write overrides as key=value, not {extra[0]!r}."
        )
    found = find_run(arguments.run, output_dir)

    from runner.launch.display import Console
    from runner.launch.launcher import Launcher
    from runner.tracking.uploader import Uploader

    with Uploader() as uploader:
        launcher = Launcher(Console(), uploader)
        result = launcher.resume(found, parse(overrides))
    return conclude(result, launcher.stop.signal)
