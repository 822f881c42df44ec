"""`runner fork`."""

import argparse
from pathlib import Path

from runner import terminal
from runner.cli.common import (
    RUN_HELP,
    add_output_dir,
    fit_and_report,
    script_and_report,
    split_words,
)
from runner.config.overrides import parse
from runner.errors import ConfigError
from runner.experiment.fork.config import ForkComposer, base_config
from runner.experiment.replay.rewind import check_step
from runner.runs.find import find_run
from runner.runs.run import Run, command_words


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
    output_dir, extra, words = split_words(arguments, arguments.overrides)
    words += [word for word in extra if word.startswith("~")]
    if extra := [word for word in extra if word not in words]:
        raise ConfigError(
            f"Fork one run at a time, and write overrides as key=value, not {extra[0]!r}."
        )
    origin = _find(arguments, output_dir)
    check_step(origin, arguments.step)
    elsewhere = any(word.startswith("output_dir=") for word in arguments.overrides)
    base = base_config(origin, arguments.step, output_dir if elsewhere else origin.output_dir)
    composer = ForkComposer(base, _config_dirs(origin))
    overrides = parse(words, sweep=arguments.multirun)
    if arguments.multirun:
        from runner.sweep.start import start

        onednn = origin.summary["onednn"] or "1"
        return start(composer, overrides, dry_run=arguments.dry_run, onednn=onednn)

    request = composer.request(overrides)
    for override in (override for override in overrides if override.is_hydras):
        raise ConfigError(f"{override.key} only applies to a sweep's launcher. Add -m.")
    if arguments.dry_run:
        terminal.show(terminal.command(*command_words(base["fork"]), *request.overrides))
        return 0
    if request.config["script"]:
        return script_and_report(request)

    from runner.experiment import start as runs

    return fit_and_report(lambda cache: runs.start(request, cache))


def _find(arguments: argparse.Namespace, output_dir: Path) -> Run:
    """`output_dir=` says where the fork goes, and its origin may be there too or where it was."""
    usual = terminal.expanded(arguments.output_dir).absolute()
    try:
        return find_run(arguments.run, output_dir)
    except ConfigError:
        if usual == output_dir or not usual.is_dir():
            raise
        return find_run(arguments.run, usual)


def _config_dirs(origin: Run) -> list[Path]:
    """The folders that the origin's choices came from, so that the fork has the same ones."""
    flag = "--config-dir="
    typed = [word.removeprefix(flag) for word in origin.arguments() if word.startswith(flag)]
    folders = (origin.project_dir / folder for folder in ("conf", *typed))
    return [path for path in folders if path.is_dir() and path != Path("conf").absolute()]
