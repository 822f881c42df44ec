"""What several commands share."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from runner import terminal
from runner.errors import ConfigError, listed
from runner.runs.find import find, folder_keeping, top_level
from runner.runs.run import Run, Sweep
from runner.store.files import write_text
from runner.tracking.store import STORE_FILE

RUN_HELP = "a folder, a name, an id or its start, or `last`"
CHECKPOINT_HELP = "best (the default), last or a step"


def add_output_dir(parser: argparse.ArgumentParser) -> None:
    """Add the flag `--output-dir`."""
    parser.add_argument(
        "--output-dir",
        type=lambda typed: terminal.expanded(typed).absolute(),
        metavar="DIR",
        default="outputs",
        help="where the runs are (default: outputs)",
    )


def named_or_all(names: Sequence[str], output_dir: Path) -> list[Run | Sweep]:
    """The runs and sweeps with these names or, if there are none, all in the output folder."""
    return [find(name, output_dir) for name in names] or top_level(output_dir)


def no_runs(output_dir: Path) -> str:
    """What to say of an output folder that is empty."""
    return (
        f"There are no runs in {terminal.short_path(output_dir)}. Try `runner train`, or give "
        "--output-dir if they are elsewhere."
    )


def output_path(typed: str) -> Path:
    """Where the user wants a result, unless that would damage a run, a sweep or their store."""
    path = terminal.expanded(typed)
    if folder := folder_keeping(path):
        raise ConfigError(
            f"{path} is a part of {terminal.short_path(folder.dir)}, which writing there would "
            "damage. Choose another place, such as its artifacts/ folder."
        )
    if path.name == STORE_FILE:
        raise ConfigError(f"{STORE_FILE} is the name of MLflow's store. Choose another file.")
    return path


def check_output(file: Path, suffixes: Sequence[str], source: Path | None) -> None:
    """Refuse an `--output` that has none of these endings, or that is the input `source`."""
    if file.suffix.lower() not in suffixes or file.is_dir():
        raise ConfigError(f"--output must be a file that ends in one of: {listed(suffixes)}.")
    if source and source.exists() and file.exists() and file.samefile(source):
        raise ConfigError(f"--output would overwrite the input, {source}. Choose another file.")


def write_output(file: Path, text: str) -> None:
    """Write a result that the user asked for, and say so."""
    try:
        write_text(file, text)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", "it is a folder")
        raise ConfigError(f"Can't write {file}: {reason}. Choose another file.") from None
    terminal.say(f"Wrote {file}")
