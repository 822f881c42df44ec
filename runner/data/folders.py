"""Lists the files of a user's folder."""

import os
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from runner.errors import ConfigError

SPLIT_NAMES = {
    "train": ("train", "training"),
    "val": ("val", "valid", "validation"),
    "test": ("test", "testing"),
}


def split_in(name: str) -> str | None:
    """Return the split that a name speaks of, as `training_set`, `seg_test` and `ValData` do."""
    words = re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())
    words = [re.sub("(set|data)$", "", word) for word in words]
    return next((split for split, names in SPLIT_NAMES.items() if {*names} & {*words}), None)


def class_name(name: str) -> str:
    """Return a file's or folder's name as text that is the same on every system."""
    text = name.encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")
    return unicodedata.normalize("NFC", text)  # macOS spells accents apart.


def walk(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[str]:
    """Yield the visible files under a folder, in an order that every system agrees on."""
    if (real := folder.resolve()) in above:  # A link back up the tree.
        return
    for name, is_folder in entries(folder):
        if is_folder:
            yield from (f"{name}/{rest}" for rest in walk(folder / name, above | {real}))
        else:
            yield name


def entries(folder: Path) -> list[tuple[str, bool]]:
    """Return each visible name in a folder, and whether it is a folder too."""
    try:
        with os.scandir(folder) as found:
            visible = (entry for entry in found if not entry.name.startswith((".", "__MACOSX")))
            return sorted((entry.name, entry.is_dir()) for entry in visible)
    except OSError as error:
        raise ConfigError(f"Can't list {folder}: {error.strerror}.") from None
