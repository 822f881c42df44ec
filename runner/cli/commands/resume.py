"""`runner resume`."""

import argparse

from runner.cli.common import RUN_HELP, add_output_dir
from runner.cli.launch import fit_and_report, script_and_report
from runner.config.overrides import parse
from runner.errors import ConfigError
from runner.runs.find import find
from runner.runs.run import Sweep


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    add = parser.add_argument
    add("run", metavar="RUN_OR_SWEEP", help=RUN_HELP)
    add(
        "overrides",
        nargs="*",
        metavar="KEY=VALUE",
        help="such as train.steps=5000; for a sweep, seed=3,4 adds seeds",
    )
    add("--retry-failed", action="store_true", help="run a sweep's failed jobs again")
    add_output_dir(parser)


def run(arguments: argparse.Namespace) -> int:
    """Continue the run or sweep. Returns the exit code."""
    found = find(arguments.run, arguments.output_dir)
    overrides = parse(arguments.overrides, sweep=isinstance(found, Sweep))
    if isinstance(found, Sweep):
        from runner.sweep.resume import resume

        return resume(found, overrides, retry_failed=arguments.retry_failed)
    if arguments.retry_failed:
        raise ConfigError("--retry-failed is for sweeps. A single run is retried without it.")
    if found.config["script"]:
        from runner.script.request import stored_request

        top = found.holder or found
        return script_and_report(stored_request(top, overrides), top.dir)

    from runner.experiment import start as runs

    return fit_and_report(lambda cache: runs.resume(found, cache, overrides))
