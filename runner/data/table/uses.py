"""Which column is for what, by the config's keys."""

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from runner.data.table.cells import Table
from runner.data.table.columns import Column, Type, inferred, typed
from runner.data.table.names import caseless, loose
from runner.data.table.screening import reason_to_leave_out
from runner.errors import ConfigError

_TYPES: dict[str, Type] = {"numbers": "number", "categories": "category", "dates": "date"}
KEYS = ("target", "features", "exclude", "weight", "group", "time", "text", *_TYPES)
_AUTOMATIC = ("group", "time")
_CONFLICTS = (
    *(("target", key) for key in ("features", "exclude", "weight", "dates")),
    *(("exclude", key) for key in ("features", *_TYPES)),
    *(("text", key) for key in ("target", "exclude", "weight", "group", "time", *_TYPES)),
    *(("numbers", "categories"), ("numbers", "dates"), ("categories", "dates")),
)


def names_in(keys: Mapping[str, Any]) -> list[str]:
    """The column names that the keys give."""
    given = (name for key, value in keys.items() for name in _references(key, value))
    return [name for name in given if isinstance(name, str)]


def by_name(column: Column) -> tuple[str, str]:
    """A sort key, so that the order of the file's columns doesn't change the model."""
    return loose(column.name), caseless(column.name)


def _references(key: str, value: Any) -> list[Any]:
    if key in (*_AUTOMATIC, "text") and value == "auto":
        return []
    return [] if value is None else value if isinstance(value, list) else [value]


class ColumnUses:
    """The training table's columns by their use.

    Attributes:
        named: The positions that each key gives.
        automatic: Those of `group` and `time` that are to be found.
        finds_text: Whether columns of free text are to be found.
        types: The types that the keys give, by position.
        candidates: The positions of the columns that may be features.
        parsed: The columns that have been parsed so far, by position.
    """

    def __init__(self, table: Table, keys: Mapping[str, Any]) -> None:
        self.table = table
        self.named = named = {
            key: [*{table.position(v, f"data.{key}"): 0 for v in _references(key, keys.get(key))}]
            for key in KEYS
        }
        self.automatic = [key for key in _AUTOMATIC if keys.get(key, "auto") == "auto"]
        self.finds_text = keys.get("text", "auto") == "auto"
        for first, second in _CONFLICTS:
            for index in set(named[first]) & set(named[second]):
                raise ConfigError(
                    f"Column {table.names[index]!r} is in both data.{first} and data.{second}. "
                    "Take it out of one."
                )
        self.types = {index: kind for key, kind in _TYPES.items() for index in named[key]}
        taken = {index for key in ("target", "exclude", "weight", "group") for index in named[key]}
        rest = [index for index in range(len(table.names)) if index not in taken]
        chosen = rest if keys.get("features") is None else named["features"]
        self.candidates = list(dict.fromkeys([*chosen, *named["text"]]))
        self.parsed = {index: typed(table.cells(index), "text") for index in named["text"]}

    def column(self, index: int) -> Column:
        """A column, as the type that it was given or else seems to have."""
        if index not in self.parsed:
            cells, kind = self.table.cells(index), self.types.get(index)
            self.parsed[index] = typed(cells, kind) if kind else inferred(cells)
        return self.parsed[index]

    def texts(self, rows: np.ndarray) -> list[Column]:
        """The columns that `data.text` names, or else those that hold free text in these rows."""
        if not self.finds_text:
            return [*map(self.column, self.named["text"])]
        untyped = (self.column(index) for index in self.candidates if index not in self.types)
        return [c for c in untyped if reason_to_leave_out(c, rows, "auto") == "free text"]

    def only(self, key: str, kind: Type | None = None) -> Column | None:
        """The one column that a key names, if it names any."""
        for index in self.named[key]:
            return typed(self.table.cells(index), kind) if kind else self.column(index)
        return None

    def readable(self) -> list[Column]:
        """Every column but the targets and weights that can be parsed, and found by its name."""
        found = []
        for index, name in enumerate(self.table.names):
            with contextlib.suppress(ConfigError):
                if self.table.find(name) not in (*self.named["target"], *self.named["weight"]):
                    found.append(self.column(index))
        return sorted(found, key=by_name)
