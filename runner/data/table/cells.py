"""A table of text. Each column is parsed through its distinct values, which are often few."""

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from runner.data.table.dialect import Dialect
from runner.data.table.names import ALSO_MISSING, MISSING, caseless, loose
from runner.errors import ConfigError, listed, suggest

_SPELLINGS = (str.strip, caseless, loose)


@dataclass(frozen=True)
class Table:
    """Named columns of text, as read from a file.

    Attributes:
        lines: Where in the file each row stands.
        separator: None for Parquet and JSON.
        dialect: What the user has said of this file.
        usual: How the training file was written, which settles what this one leaves open.
        year_first: Whether 19-11-02 may be in 2019. Not for models that were trained without that.
        shown: What the file as a whole has been found to show, by the key of a Dialect.
    """

    file: str
    names: list[str]
    columns: list[pa.ChunkedArray]
    lines: np.ndarray
    separator: str | None
    dialect: Dialect
    usual: Dialect = field(default_factory=Dialect)
    year_first: bool = True
    shown: dict[str, str | None] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.lines)

    def keeping(self, rows: np.ndarray) -> Self:
        """The rows for which the mask is true."""
        if rows.all():
            return self
        return replace(self, columns=[c.filter(rows) for c in self.columns], lines=self.lines[rows])

    def where(self, row: int) -> str:
        """A row's place, for a message."""
        return f"{'line' if self.separator else 'row'} {self.lines[row]:,} of {self.file}"

    @functools.cached_property
    def _positions(self) -> dict[tuple[object, str], list[int]]:
        positions: dict[tuple[object, str], list[int]] = {}
        for index, name in enumerate(self.names):
            for spell in _SPELLINGS:
                positions.setdefault((spell, spell(name)), []).append(index)
        return positions

    def find(self, name: str) -> int | None:
        """The position of the column with this name, or else of the only one spelled like it."""
        found = (self._positions.get((spell, spell(name))) for spell in _SPELLINGS)
        matches = next(filter(None, found), [])
        if len(matches) > 1:
            raise ConfigError(
                f"{self.file} has {len(matches)} columns named {name!r}, at positions "
                f"{listed(matches)}. Rename one."
            )
        return matches[0] if matches else None

    def position(self, reference: object, key: str) -> int:
        """The position of the column that a config's `key` gives by name or by position."""
        text, width = str(reference), len(self.names)
        if (index := self.find(text)) is not None:
            return index
        if re.fullmatch(r"-?\d{1,9}", text) and -width <= int(text) < width:
            return int(text) % width
        if self.dialect.header is False:
            advice = f"With data.header=false, give a position from 0 to {width - 1}, or -1."
        elif width == 1 and self.separator:
            advice = f"Its one column is {short(self.names[0])}. Set data.separator."
        else:
            advice = suggest(text, self.names)
        raise ConfigError(
            f"{key} names {reference!r}, and {self.file} has no such column. {advice}"
        )

    def cells(self, index: int) -> "Cells":
        """One column, without the spaces around its values."""
        codes, values = _distinct(self.columns[index])
        trimmed = pc.utf8_trim_whitespace(values.fill_null(""))
        if not trimmed.equals(values):
            merged, trimmed = _distinct(pa.chunked_array([trimmed]))
            codes = merged[codes]
        return Cells(self, self.names[index], codes, trimmed)


@dataclass(frozen=True)
class Cells:
    """One column: row i holds `values[codes[i]]`."""

    table: Table
    name: str
    codes: np.ndarray
    values: pa.Array

    @functools.cached_property
    def counts(self) -> np.ndarray:
        """How many rows hold each value."""
        return np.bincount(self.codes, minlength=len(self.values))

    @functools.cached_property
    def plain(self) -> pa.Array:
        """The values in small letters, with ordinary digits and spaces for any others."""
        if pc.all(pc.string_is_ascii(self.values)).as_py():
            return pc.ascii_lower(self.values)
        return pc.utf8_lower(pc.utf8_normalize(self.values, "NFKC"))

    def missing(self, *, among_text: bool = False) -> np.ndarray:
        """Whether each value is a gap. `data.missing` replaces the usual words only among text."""
        given = self.table.dialect.missing
        words: Sequence[str] = [caseless(word) for word in given or ()]
        if not among_text:
            words = [*words, *MISSING, *ALSO_MISSING]
        elif given is None:
            words = MISSING
        return mask(pc.is_in(self.plain, pa.array(["", *words], pa.large_string())))

    def sample(self, size: int = 2_000) -> pa.Array:
        """Up to `size` filled cells in their plain form, evenly spaced."""
        codes = self.codes[~self.missing()[self.codes]]
        return self.plain.take(codes[:: len(codes) // size + 1])

    def at(self, row: int) -> str:
        """A row's cell and its place, for a message."""
        return f"{short(self.values[self.codes[row]].as_py())} on {self.table.where(row)}"

    def first(self, values: np.ndarray) -> str:
        """The first cell that holds one of the values in this mask, and its place."""
        return self.at(int(values[self.codes].argmax()))


def mask(booleans: pa.Array) -> np.ndarray:
    """Arrow's booleans as NumPy's, with false for null."""
    return np.array(booleans.fill_null(False))


def matches(text: pa.Array, pattern: str) -> np.ndarray:
    """Whether the regular expression is found in each text."""
    return mask(pc.match_substring_regex(text, pattern))


def short(text: str) -> str:
    """The text in quotes, cut to fit in a message."""
    return repr(text if len(text) <= 60 else text[:59] + "…")


def _distinct(column: pa.ChunkedArray) -> tuple[np.ndarray, pa.Array]:
    if not len(column):  # PyArrow 18 can't combine the chunks of a dictionary that has none.
        return np.zeros(0, np.int32), pa.array([], pa.large_string())
    if not pa.types.is_dictionary(column.type):
        column = pc.dictionary_encode(column.cast(pa.large_string()))
    whole = column.combine_chunks()
    values = whole.dictionary.cast(pa.large_string())
    if whole.null_count:
        values = pa.concat_arrays([values, pa.nulls(1, values.type)])
    return whole.indices.cast(pa.int32()).fill_null(len(values) - 1).to_numpy(), values
