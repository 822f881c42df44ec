"""How a table is written, and how large it may be."""

import re
from dataclasses import dataclass, fields
from typing import Any

from runner.errors import ConfigError

MAX_COLUMNS = 5_000
MAX_CELLS = 250_000_000


@dataclass(frozen=True)
class Dialect:
    """The config's keys of the same names. What is None is worked out from the file."""

    header: bool | int = True
    separator: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    encoding: str | None = None
    missing: list[str] | None = None
    max_megabytes: int = 1024

    @property
    def markers(self) -> list[float]:
        """The numbers that stand for a missing value, so that −999 finds -999.0 too."""
        return [float(word) for word in self.missing or () if re.fullmatch(r"-?\d+(\.\d*)?", word)]


KEYS = [f"data.{field.name}" for field in fields(Dialect)]


def from_config(keys: dict[str, Any]) -> dict[str, Any]:
    """The config's values as a Dialect takes them."""
    if (words := keys.get("missing")) is None:
        return keys
    return keys | {"missing": list(map(str, words if isinstance(words, list) else [words]))}


def check_size(name: str, rows: int, columns: int) -> None:
    """Refuses a table with too many columns or cells."""
    if columns > MAX_COLUMNS:
        raise ConfigError(
            f"{name} has {columns:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Save wider data as arrays, for data=npz."
        )
    if rows * columns > MAX_CELLS:
        raise ConfigError(
            f"{name} has {rows:,} rows of {columns:,} columns, and the limit is "
            f"{MAX_CELLS:,} cells. Use fewer rows or columns."
        )
