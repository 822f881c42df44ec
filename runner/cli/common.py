"""What several commands share."""

import argparse
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from runner import terminal
from runner.errors import ConfigError, listed
from runner.runs.find import folder_keeping
from runner.store.files import write_text
from runner.tracking.store import STORE_FILE

if TYPE_CHECKING:
    from runner.config.compose import RunConfig
    from runner.execute import Opening

RUN_HELP = "a folder, a name, an id or its start, or `last`"


def add_output_dir(parser: argparse.ArgumentParser) -> None:
    """Add the flag `--output-dir`."""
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
        # Path's own test raises for a word that is too long to be a file's name.
        elif ("=" in word or word.startswith("~tracking.")) and not os.path.isdir(word):  # noqa: PTH112
            overrides.append(word)
        else:
            names.append(word)
    return terminal.expanded(output_dir).absolute(), names, overrides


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


def fit_and_report(opening: "Opening") -> int:
    """Train the run that `opening` opens, print how it ended, and return the exit code."""
    from runner.console.ending import summary
    from runner.execute import in_foreground

    run, signal = in_foreground(opening)
    if run:
        terminal.show(summary(run))
    if signal:
        return 128 + signal
    record = run.summary if run else {}
    return 3 if record.get("status") == "diverged" else 1 if record.get("model_error") else 0


def script_and_report(request: "RunConfig", folder: Path | None = None) -> int:
    """The same for a script, whose own output is all that goes to standard output."""
    from runner.console.ending import summary
    from runner.script.foreground import restart_with_fixed_hashes, train_script

    restart_with_fixed_hashes()
    session, code = train_script(request, folder)
    if (top := session.top).holds(top.dir):
        for run in top.earlier():
            terminal.say(f"Earlier run: {terminal.short_path(run.dir)}, {run.summary['status']}")
        terminal.say(summary(top))
    elif code:
        switches = [k for k, v in request.config["args"].items() if v in ("true", "false")]
        hint = (
            f" A flag that takes no value goes in argv: 'argv=[--{switches[0]}]'."
            if switches
            else ""
        )
        terminal.say(f"error: The script exited with {code} before it trained anything.{hint}")
    return code
