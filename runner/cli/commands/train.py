"""`runner train`."""

import argparse
from pathlib import Path

from runner import terminal
from runner.cli.hydra_flags import report
from runner.cli.launch import launch
from runner.config.catalog import Catalog
from runner.config.compose import Composer
from runner.config.overrides import parse
from runner.errors import ConfigError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    add = parser.add_argument
    add("overrides", nargs="*", metavar="KEY=VALUE", help="such as optimizer=adam clip=norm")
    add("-m", "--multirun", action="store_true", help="sweep, as in optimizer=adam,sgd seed=0,1")
    add("--dry-run", action="store_true", help="check the config of each job, list them and stop")
    add("-c", "--cfg", choices=["job", "hydra", "all"], help="print the config and stop")
    add("-p", "--package", help="with --cfg, print only this section")
    add("--resolve", action="store_true", help="with --cfg hydra, resolve interpolations too")
    add(
        "-cd",
        "--config-dir",
        "-cp",
        "--config-path",
        type=Path,
        action="append",
        default=[],
        metavar="DIR",
        help="another folder like conf/",
    )
    add("-cn", "--config-name", metavar="NAME", help="start from this file of a conf/ folder")
    add(
        "-i",
        "--info",
        nargs="?",
        const="all",
        metavar="TOPIC",
        help="print Hydra's report and stop",
    )
    add("--hydra-help", action="store_true", help="print Hydra's own help and stop")
    catalog = Catalog()
    rows = [(group, ", ".join(catalog.files(group))) for group in catalog.groups()]
    parser.epilog = (
        f"config groups, as in optimizer=sgd:\n{terminal.table(rows, '  ')}\n\n"
        "`runner list GROUP` describes the choices, and `runner train --cfg job` shows every key."
    ).replace("%", "%%")


def run(arguments: argparse.Namespace) -> int:
    """Train a run or a sweep, or only show its config. Returns the exit code."""
    for folder in arguments.config_dir:
        if not folder.is_dir():
            raise ConfigError(f"There is no config folder {folder}.")
    composer = Composer(arguments.config_dir, arguments.config_name)
    overrides = parse(arguments.overrides, sweep=arguments.multirun)
    if not (arguments.cfg or arguments.info or arguments.hydra_help):
        return launch(composer, overrides, arguments)
    if arguments.multirun and arguments.cfg == "job":
        raise ConfigError("--cfg shows one job's config. Use --dry-run to list a sweep's jobs.")
    report(composer, overrides, arguments)
    return 0
