"""`runner init`."""

import argparse
import shlex
from collections.abc import Iterable
from pathlib import Path

from runner import terminal
from runner.errors import ConfigError, listed

_TEMPLATES = Path(__file__).with_name("project")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.add_argument(
        "dir", nargs="?", default=".", metavar="DIR", help="made if needed (default: this folder)"
    )


def run(arguments: argparse.Namespace) -> int:
    """Write the starter project, unless that would overwrite a file."""
    folder = terminal.expanded(arguments.dir)
    files = {
        folder / template.relative_to(_TEMPLATES).with_suffix(""): template.read_text("utf-8")
        for template in sorted(_TEMPLATES.rglob("*.template"))
    }
    # A project may have these already, and works without ours.
    extras = {folder / "README.md", folder / ".gitignore"}
    files[folder / ".gitignore"] = "outputs/\n__pycache__/\n"
    if taken := [file for file in files if file.exists() and file not in extras]:
        raise ConfigError(
            f"Nothing was written, as these exist: {listed(taken)}. Name another folder."
        )
    files = {file: text for file, text in files.items() if not file.exists()}
    try:
        for file, text in files.items():
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text, "utf-8")
    except OSError as error:
        raise ConfigError(
            f"Can't write in {folder}: {error.strerror}. Name another folder."
        ) from None
    move = [] if folder.resolve() == Path.cwd() else [f"cd {shlex.quote(str(folder))}"]
    steps = [*move, terminal.command("train", "experiment=mine")]
    terminal.show("\n".join(["Wrote:", *_indented(files), "Next:", *_indented(steps)]))
    return 0


def _indented(lines: Iterable[object]) -> list[str]:
    return [f"  {line}" for line in lines]
