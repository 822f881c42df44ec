"""Finds a text table's separator and header, under whatever stands above them."""

import contextlib
import csv
import io
import itertools
import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from runner.data.table.cells import short
from runner.data.table.dialect import Dialect
from runner.data.table.names import loose
from runner.errors import ConfigError

log = logging.getLogger(__name__)

# On a tie the earlier wins: a comma also splits decimal commas evenly.
_SEPARATORS = "\t;|,"
_SAMPLE_ROWS = 200
_SAMPLE_BYTES = 2**22
HEADER_WITHIN = 100
_NUMBER = re.compile(r"[-+. ]*\d[-+\d.,eE ]*|")


class Row(NamedTuple):
    """A row, and the first and last lines that it stands on, counting from 1."""

    line: int
    last_line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        """How many cells are not blank."""
        return sum(bool(cell.strip()) for cell in self.cells)


@dataclass(frozen=True)
class Layout:
    """The data begins after `skip` lines. A column without a name has its position for one."""

    separator: str
    names: list[str]
    skip: int


def rows(data: bytes, separator: str, file: str, skip: int = 0) -> Iterator[Row]:
    """The rows of UTF-8 text, after its first `skip` lines."""
    lines = io.TextIOWrapper(io.BytesIO(data), "utf-8", "replace", newline="\n")
    source: Iterator[str] = itertools.islice(lines, skip, None)
    if separator == " ":
        source = (line.strip() + "\n" for line in source)
    reader = csv.reader(source, delimiter=separator, skipinitialspace=True)
    last = skip
    try:
        for cells in reader:
            first, last = last + 1, skip + reader.line_num
            yield Row(first, last, cells)
    except csv.Error:
        raise ConfigError(
            f"A cell on line {last + 1:,} of {file} is longer than the limit of "
            f"{csv.field_size_limit():,} characters. Close the quote that opens it, or shorten it."
        ) from None


def find(data: bytes, file: str, dialect: Dialect, expected: Sequence[str]) -> Layout:
    """The layout of UTF-8 text. `expected` are names that the header should hold."""
    declared = re.match(rb'"?sep=([ -~\t])"?[^\n\w]*\n', data)  # Excel's way to name the separator.
    separators = dialect.separator or (declared[1].decode() if declared else _SEPARATORS)
    skip = int(bool(declared)) if isinstance(dialect.header, bool) else dialect.header - 1
    start, wanted = data[:_SAMPLE_BYTES], {loose(name) for name in expected}
    samples = {s: _sample(start, s, file, skip) for s in separators}
    separator = max(samples, key=lambda s: _fit(samples[s], wanted))
    if not (sample := samples[separator]):
        next(rows(start, separator, file, skip), None)  # An overlong cell may be the cause.
        below = f" from line {skip + 1} on" if skip else ""
        raise ConfigError(f"{file} is empty{below}. Give a table with a header and rows.")

    width = _usual_width(sample)
    first = sample[0]
    if dialect.header is False:
        first = next(row for row in sample if len(row.cells) >= width)
    elif dialect.header is True:
        first = _header(sample, width, wanted)
    if first is not sample[0]:
        log.warning(
            "The table in %s starts on line %d. What stands above it, from %s on, is passed over.",
            file,
            first.line,
            short(next(cell for cell in sample[0].cells if cell.strip())),
        )
    if dialect.header is False:
        return Layout(separator, [str(index) for index in range(width)], first.line - 1)
    if dialect.header is True and not count_names(first.cells, wanted):
        _refuse_data_as_header(first, sample, file)
    names = [" ".join(cell.split()) or str(index) for index, cell in enumerate(first.cells)]
    return Layout(separator, names, first.last_line)


def _sample(start: bytes, separator: str, file: str, skip: int) -> list[Row]:
    found: list[Row] = []
    # With the wrong separator a whole line is one cell, which may be too long.
    with contextlib.suppress(ConfigError):
        filled = (row for row in rows(start, separator, file, skip) if row.filled)
        found.extend(itertools.islice(filled, _SAMPLE_ROWS))
    return found


def _usual_width(sample: list[Row]) -> int:
    widths = Counter(len(row.cells) for row in sample)
    return max(widths, key=lambda width: (widths[width], width), default=0)


def _fit(sample: list[Row], wanted: set[str]) -> tuple[int, int]:
    """How many expected names this separator uncovers, then how many rows it splits alike."""
    width = _usual_width(sample)
    hits = max((count_names(row.cells, wanted) for row in sample[:HEADER_WITHIN]), default=0)
    return hits, sum(len(row.cells) == width > 1 for row in sample)


def count_names(cells: Sequence[str], wanted: set[str]) -> int:
    """How many of the `wanted` names, each in its loose form, are among the cells."""
    # Rows of numbers are most of what is searched, and are not worth normalising.
    words = (cell for cell in cells if cell in wanted or not _NUMBER.fullmatch(cell))
    return len(wanted & set(map(loose, words))) if wanted else 0


def _header(sample: list[Row], width: int, wanted: set[str]) -> Row:
    """The first well-filled row that has the most expected names."""
    top = sample[:HEADER_WITHIN]
    half = min(max(row.filled for row in top), width) / 2

    def merit(row: Row) -> tuple[int, bool]:
        names = count_names(row.cells, wanted) * (row.filled > half or len(row.cells) >= width)
        return names, len(row.cells) >= width - 1 and row.filled > half

    return max(top, key=merit)


def _refuse_data_as_header(header: Row, sample: list[Row], file: str) -> None:
    """A cell is data if it is a number, or comes again in its column."""
    cells = [cell.strip() for cell in header.cells]
    others = (row.cells for row in sample if row.cells != header.cells)
    values = {(index, cell.strip()) for row in others for index, cell in enumerate(row)}
    data = [
        cell
        for index, cell in enumerate(cells)
        if re.fullmatch(r"-?\d*[.,]?\d+([eE][-+]?\d+)?", cell) or (cell and (index, cell) in values)
    ]
    counts_up = data == [str(i) for i in range(len(data))]  # As pandas names columns.
    if len(data) >= len(cells) / 2 and not counts_up:
        raise ConfigError(
            f"Line {header.line} of {file} looks like data, not column names: it holds "
            f"{short(data[0])}. Set data.header=false if the file has no header, or "
            f"data.header={header.line} if that line is it."
        )
