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
from runner.data.table.names import ALSO_MISSING, MISSING, Names, caseless
from runner.errors import ConfigError, listed, suggest

# What a config may name a column by: its name, or its position.
Reference = str | int | float | bool


@dataclass(frozen=True)
class Table:
    """`lines` says where in the file each row stands. Parquet has no `separator`, and no lines.

    `dialect` is what the user has said of this file. `usual` is how the training file was written,
    which settles what this one leaves open.
    """

    file: str
    names: list[str]
    columns: list[pa.ChunkedArray]
    lines: np.ndarray
    separator: str | None
    dialect: Dialect
    usual: Dialect
    # What the file as a whole has been found to show, by the key of a Dialect.
    shown: dict[str, str | None] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.lines)

    def keeping(self, mask: np.ndarray) -> Self:
        if mask.all():
            return self
        rows = pa.array(mask)
        return replace(self, columns=[c.filter(rows) for c in self.columns], lines=self.lines[mask])

    def where(self, row: int) -> str:
        return f"{'line' if self.separator else 'row'} {self.lines[row]:,} of {self.file}"

    @functools.cached_property
    def _index(self) -> Names:
        return Names(self.names)

    def find(self, name: str) -> int | None:
        matches = self._index.matches(name)
        if len(matches) > 1:
            raise ConfigError(
                f"{self.file} has {len(matches)} columns named {name!r}, at positions "
                f"{listed(matches)}. Rename one."
            )
        return matches[0] if matches else None

    def position(self, reference: Reference, key: str) -> int:
        """A whole number is a position, unless it is a column's name."""
        if (index := self.find(str(reference))) is not None:
            return index
        width = len(self.names)
        if re.fullmatch(r"-?\d{1,9}", str(reference)) and -width <= int(reference) < width:
            return int(reference) % width
        if self.dialect.header is False:
            advice = f"With data.header=false, give a position from 0 to {width - 1}, or -1."
        elif width == 1 and self.separator:
            advice = f"Its one column is {short(self.names[0])}. Set data.separator."
        else:
            advice = suggest(str(reference), self.names)
        raise ConfigError(
            f"{key} names {reference!r}, and {self.file} has no such column. {advice}"
        )

    def cells(self, index: int) -> "Cells":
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
        return np.bincount(self.codes, minlength=len(self.values))

    @functools.cached_property
    def plain(self) -> pa.Array:
        """The values in small letters, with ordinary digits and spaces for any others."""
        if pc.all(pc.string_is_ascii(self.values)).as_py():
            return pc.ascii_lower(self.values)
        return pc.utf8_lower(pc.utf8_normalize(self.values, "NFKC"))

    def missing(self, *, among_text: bool) -> np.ndarray:
        """For each distinct value. `data.missing` replaces the usual words only among text."""
        given = self.table.dialect.missing
        words: Sequence[str] = [caseless(word) for word in given or ()]
        if not among_text:
            words = [*words, *MISSING, *ALSO_MISSING]
        elif given is None:
            words = MISSING
        return mask(pc.is_in(self.plain, pa.array(["", *words], pa.large_string())))

    def first(self, flagged: np.ndarray) -> str:
        """The first cell that holds one of the flagged values, and where it is."""
        row = int(flagged[self.codes].argmax())
        return f"{short(self.values[self.codes[row]].as_py())} on {self.table.where(row)}"


def mask(flags: pa.Array) -> np.ndarray:
    return np.array(flags.fill_null(False))


def short(text: str) -> str:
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
