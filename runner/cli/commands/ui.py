"""`runner ui`."""

import argparse

from runner.cli.common import add_output_dir
from runner.config.overrides import parse
from runner.errors import ConfigError
from runner.redaction import redact_override
from runner.tracking.backlog import target
from runner.tracking.store import tracking_uri
from runner.tracking.ui import serve


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    add = parser.add_argument
    add("words", nargs="*", metavar="tracking.uri=URI", help="another store")
    add("--port", type=int, metavar="N", help="default: 5000, or a free one if that is taken")
    add("--no-browser", action="store_true", help="only print the address")
    add_output_dir(parser)


def run(arguments: argparse.Namespace) -> int:
    """Serve the UI until it is interrupted. Returns the exit code."""
    output_dir, overrides = arguments.output_dir, arguments.words
    if wrong := [text for text in overrides if not text.startswith("tracking.uri=")]:
        raise ConfigError(
            f"`runner ui` shows a whole store, and takes no {redact_override(wrong[0])}. "
            "For another store, give --output-dir or tracking.uri."
        )
    uri = tracking_uri(target(output_dir, parse(overrides)))
    assert uri
    return serve(uri, output_dir, arguments.port, open_browser=not arguments.no_browser)
