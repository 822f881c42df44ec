"""What several commands share."""

import argparse
from collections.abc import Iterable
from pathlib import Path

from runner import terminal
from runner.errors import ConfigError
from runner.store.files import write_text
from runner.store.run import Run

RUN_HELP = "a folder, a name, an id or its start, or `last`"


def add_output_dir(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--output-dir",
        metavar="DIR",
        default="outputs",
        help="where the runs are (default: outputs)",
    )


def split_words(
    arguments: argparse.Namespace, words: Iterable[str]
) -> tuple[Path, list[str], list[str]]:
    """The output folder, the runs named, and the overrides. `output_dir=` works as in `train`."""
    output_dir, names, overrides = arguments.output_dir, [], []
    for word in words:
        if word.startswith("output_dir="):
            output_dir = word.partition("=")[2]
        elif ("=" in word or word.startswith("~tracking.")) and not Path(word).is_dir():
            overrides.append(word)
        else:
            names.append(word)
    return Path(output_dir).expanduser().absolute(), names, overrides


def write_output(file: Path, text: str) -> None:
    try:
        write_text(file.expanduser(), text)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", "it is a folder")
        raise ConfigError(f"Can't write {file}: {reason}. Choose another file.") from None
    terminal.say(f"Wrote {file}")


def conclude(run: Run | None, signal: int | None) -> int:
    """Print how a run ended, and return the exit code for that."""
    from runner.launch.ending import summary

    if run:
        terminal.show(summary(run))
    if signal:
        return 128 + signal
    return 3 if run and run.summary["status"] == "diverged" else 0
