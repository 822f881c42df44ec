"""`runner clean`."""

import argparse
from pathlib import Path

from rich.filesize import decimal

from runner import terminal
from runner.cli.common import RUN_HELP, add_output_dir, named_or_all
from runner.errors import ConfigError
from runner.runs.find import runs_of
from runner.runs.run import Run


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.add_argument("names", nargs="*", metavar="RUN", help=f"{RUN_HELP} (default: all)")
    parser.add_argument(
        "--keep",
        choices=("best",),
        help="delete a finished run's last checkpoint too, so that a resume goes on from its "
        "best. By default both stay, with the end of each call of `fit`",
    )
    parser.add_argument("--yes", action="store_true", help="delete, and don't just report")
    add_output_dir(parser)


def run(arguments: argparse.Namespace) -> int:
    """Print what each run can do without, and with `--yes` delete it."""
    runs = runs_of(named_or_all(arguments.names, arguments.output_dir))
    rows, total = [], 0
    for one in {one.dir: one for run in runs for one in (*run.earlier(), run)}.values():
        try:
            count, size = _clean(one, arguments.keep == "best", arguments.yes)
        except ConfigError as error:
            terminal.say(f"Left {terminal.short_path(one.dir)} alone. {error}")
            continue
        total += size
        rows += [(terminal.short_path(one.dir), str(count), decimal(size))] if count else []
    if not rows:
        terminal.show("There is nothing to free.")
        return 0
    terminal.show(terminal.table([("RUN", "FILES", "SPACE"), *rows]))
    done = f"Freed {decimal(total)}."
    terminal.show(done if arguments.yes else f"Would free {decimal(total)}. Add --yes to do it.")
    return 0


def _clean(run: Run, best_only: bool, delete: bool) -> tuple[int, int]:
    """The number of files that can go, and their bytes."""
    if any(one and one.summary["status"] == "running" for one in (run, run.sweep, run.holder)):
        raise ConfigError("It is running, or its sweep is.")
    with run.owned():
        files = _spare_files(run, best_only)
        size = sum(file.stat().st_size for file in files)
        for file in files if delete else []:
            file.unlink()
    return len(files), size


def _spare_files(run: Run, best_only: bool) -> list[Path]:
    """What is to be kept is read first, so that a damaged checkpoint never outlives a whole one."""
    checkpoints = run.checkpoints
    if not (steps := checkpoints.steps()):
        return []
    last = checkpoints.read(steps[-1])
    pinned = [step for step in last.progress.get("pinned", ()) if step in steps]
    kept = {run.checkpoint("best").step, *(checkpoints.read(step).step for step in pinned)}
    # An unfinished run goes on from its last checkpoint, and a call of `fit` returns that.
    if not best_only or run.summary["status"] != "finished" or run.config["task"]["kind"] == "fit":
        kept.add(last.step)
    spare = [checkpoints.file(step) for step in steps if step not in kept]
    return [*spare, *run.dir.glob("checkpoints/*.damaged"), *run.leftovers()]
