"""`runner fork`."""

import argparse
from pathlib import Path

from runner import terminal
from runner.cli.common import RUN_HELP, add_output_dir
from runner.cli.launch import launch
from runner.config.overrides import parse
from runner.errors import ConfigError
from runner.experiment.fork.config import ForkComposer, base_config
from runner.experiment.replay.rewind import check_step
from runner.runs.find import find_run
from runner.runs.run import Run


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    add = parser.add_argument
    add("run", metavar="RUN", help=RUN_HELP)
    add("--step", type=int, required=True, metavar="N", help="start from the state after N steps")
    add("overrides", nargs="*", metavar="KEY=VALUE", help="such as clip=global_norm")
    add("-m", "--multirun", action="store_true", help="try several, as in clip.threshold=0.1,1")
    add("--dry-run", action="store_true", help="check the config of each fork, list them and stop")
    add_output_dir(parser)


def run(arguments: argparse.Namespace) -> int:
    """Train a fork, or a sweep of forks. Returns the exit code."""
    typed = parse(arguments.overrides, sweep=arguments.multirun)
    places = [terminal.expanded(str(one.value)) for one in typed if one.key == "output_dir"]
    output_dir = places[-1].absolute() if places else None
    origin = _find(arguments, output_dir or arguments.output_dir)
    check_step(origin, arguments.step)
    base = base_config(origin, arguments.step, output_dir or origin.output_dir)
    overrides = [one for one in typed if one.key != "output_dir"]
    composer = ForkComposer(base, _config_dirs(origin))
    return launch(composer, overrides, arguments, origin.summary["onednn"] or "1")


def _find(arguments: argparse.Namespace, output_dir: Path) -> Run:
    """`output_dir=` says where the fork goes, and its origin may be there too or where it was."""
    try:
        return find_run(arguments.run, output_dir)
    except ConfigError:
        if not arguments.output_dir.is_dir():
            raise
        return find_run(arguments.run, arguments.output_dir)


def _config_dirs(origin: Run) -> list[Path]:
    """The folders that the origin's choices came from, so that the fork has the same ones."""
    flag = "--config-dir="
    typed = [word.removeprefix(flag) for word in origin.arguments() if word.startswith(flag)]
    folders = (origin.project_dir / folder for folder in ("conf", *typed))
    return [path for path in folders if path.is_dir() and path != Path("conf").absolute()]
