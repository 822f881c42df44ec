"""`runner train`."""

import argparse
from pathlib import Path

from runner import terminal
from runner.cli.common import fit_and_report, script_and_report
from runner.config.catalog import Catalog
from runner.config.compose import Composer
from runner.config.overrides import parse
from runner.errors import ConfigError
from runner.own_code import search_in
from runner.runs.run import to_yaml


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    add = parser.add_argument
    add(
        "overrides",
        nargs="*",
        metavar="KEY=VALUE",
        help="such as optimizer=adam clip.threshold=0.5",
    )
    add(
        "-m",
        "--multirun",
        action="store_true",
        help="sweep, as in optimizer=adam,sgd seed='range(3)'",
    )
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
    add(
        "-cn",
        "--config-name",
        metavar="NAME",
        help="start from this file, in conf/ or --config-dir",
    )
    add(
        "-i",
        "--info",
        nargs="?",
        const="all",
        metavar="TOPIC",
        help="print Hydra's own report and stop",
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
    if arguments.info or arguments.hydra_help or arguments.cfg in ("hydra", "all"):
        from runner.cli.hydra_flags import report

        return report(composer, overrides, arguments)
    if arguments.multirun:
        if arguments.cfg:
            raise ConfigError("--cfg shows one job's config. Use --dry-run to list a sweep's jobs.")
        from runner.sweep.start import start

        return start(composer, overrides, dry_run=arguments.dry_run)

    request = composer.request(overrides)
    if arguments.cfg:
        from runner.cli.hydra_flags import section

        terminal.show(to_yaml(section(request.config, arguments.package)).rstrip())
        return 0
    for override in overrides:
        if override.is_hydras:
            raise ConfigError(
                f"{override.key} only applies to a sweep's launcher. Runs go under output_dir."
            )
    if arguments.dry_run:
        from runner.experiment.build import ProgramCache
        from runner.script.interpreter import compiled

        search_in(Path.cwd())
        if request.config["script"]:
            compiled(Path(request.config["script"]))
        else:
            ProgramCache().data(request.config)
        terminal.show(terminal.command("train", *request.flags, *request.overrides))
        return 0
    if request.config["script"]:
        return script_and_report(request)

    from runner.experiment import start as runs

    return fit_and_report(lambda cache: runs.start(request, cache))
