"""Lists the files of a user's folder."""

import os
from collections.abc import Iterator
from pathlib import Path

from runner.errors import ConfigError


def walk(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[str]:
    """The files under a folder that aren't hidden, in an order that every system agrees on."""
    if (real := folder.resolve()) in above:  # A link back up the tree.
        return
    for name, is_folder in entries(folder):
        if is_folder:
            yield from (f"{name}/{rest}" for rest in walk(folder / name, above | {real}))
        else:
            yield name


def entries(folder: Path) -> list[tuple[str, bool]]:
    """Each visible name in a folder, and whether it is a folder too."""
    try:
        with os.scandir(folder) as found:
            visible = (entry for entry in found if not entry.name.startswith((".", "__MACOSX")))
            return sorted((entry.name, entry.is_dir()) for entry in visible)
    except OSError as error:
        raise ConfigError(f"Can't list {folder}: {error.strerror}.") from None
