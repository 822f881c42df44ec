"""Cuts CSV and its relatives into cells."""

import itertools
import logging
import re
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.csv

from runner.data.table import layout
from runner.data.table.cells import Table, short
from runner.data.table.dialect import Dialect, check_size
from runner.data.table.layout import Layout, Row
from runner.errors import ConfigError

log = logging.getLogger(__name__)

_MAX_LINE_BYTES = 2**20
_CELLS_PER_BATCH = 2**18

Body = tuple[list[pa.ChunkedArray], np.ndarray]


def read(data: bytes, file: str, dialect: Dialect, expected: Sequence[str]) -> Table:
    """The table in UTF-8 text with plain line ends. `expected` names help to find the header."""
    _check_lines(data, file)
    shape = layout.find(data, file, dialect, expected)
    check_size(file, data.count(b"\n") - shape.skip, len(shape.names))
    columns, lines = _regular(data, shape) or _irregular(data, shape, file)
    return Table(file, shape.names, columns, lines, shape.separator, dialect)


def _check_lines(data: bytes, file: str) -> None:
    start = 0
    while len(data) - start > _MAX_LINE_BYTES:
        if (end := data.rfind(b"\n", start, start + _MAX_LINE_BYTES + 1)) < 0:
            line = data.count(b"\n", 0, start) + 1
            raise ConfigError(
                f"Line {line:,} of {file} is longer than the limit of 1 MB. "
                "Save wider data as arrays, for data=npz."
            )
        start = end + 1


def _regular(data: bytes, shape: Layout) -> Body | None:
    """By Arrow, which is several times faster, if each line is one row of the right width."""
    padded_quote = rb'[%b\n] +"' % re.escape(shape.separator.encode())
    names = [str(index) for index in range(len(shape.names))]
    if (b' "' in data and re.search(padded_quote, data)) or shape.separator == " " or not names[1:]:
        return None
    body = b"".join(data.split(b"\n", shape.skip)[shape.skip :]).rstrip(b"\n")
    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer(body),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=2**22),
            pyarrow.csv.ParseOptions(delimiter=shape.separator, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid:
        return None
    lines = np.arange(body.count(b"\n") + 1) + shape.skip + 1
    return (table.columns, lines) if len(table) == len(lines) else None


def _irregular(data: bytes, shape: Layout, file: str) -> Body:
    chunks: list[list[pa.Array]] = [[] for _ in shape.names]
    rows, lines = _full_rows(data, shape, file), []
    while batch := list(itertools.islice(rows, _CELLS_PER_BATCH // len(chunks))):
        lines += [row.line for row in batch]
        columns = zip(*(row.cells for row in batch), strict=True)
        for chunk, cells in zip(chunks, columns, strict=True):
            chunk.append(pa.array(cells, pa.string()))
    return [pa.chunked_array(chunk, pa.string()) for chunk in chunks], np.array(lines, int)


def _full_rows(data: bytes, shape: Layout, file: str) -> Iterator[Row]:
    """Rows of the table's width. Blank lines are not rows, except in a table of one column."""
    width, short_lines = len(shape.names), []
    notes: list[Row] = []  # Lines of one cell, which are a footer if no row follows them.
    for found in layout.rows(data.rstrip(b"\n"), shape.separator, file, shape.skip):
        if found.last_line > found.line:
            _check_quotes(found, shape, file)
        if len(found.cells) <= 1 < width:
            notes += [found] * found.filled
            continue
        for row in (*notes, found):
            if len(row.cells) < width and row.filled:
                short_lines.append(row.line)
            yield row if len(row.cells) == width else _resized(row, shape, file)
        notes.clear()
    if short_lines:
        log.warning(
            f"{file} has {len(short_lines):,} row(s) with too few cells, first on line "
            f"{short_lines[0]:,}. The last cells count as missing."
        )
    if notes:
        log.warning(
            f"The end of {file}, from {short(notes[0].cells[0])} on line {notes[0].line:,}, "
            "is taken for a footer and passed over."
        )


def _resized(row: Row, shape: Layout, file: str) -> Row:
    width = len(shape.names)
    if any(cell.strip() for cell in row.cells[width:]):
        raise ConfigError(
            f"Line {row.line:,} of {file} has {len(row.cells)} cells, and the table has "
            f"{width} columns. Put quotes around any cell that holds {shape.separator!r}, "
            "or set data.separator, or data.header to the header's line number."
        )
    return row._replace(cells=(row.cells + [""] * width)[:width])


def _check_quotes(row: Row, shape: Layout, file: str) -> None:
    """A stray quote swallows the lines after it, which would silently lose their rows."""
    width = len(shape.names)
    swallowed = (line for cell in row.cells for line in cell.split("\n")[1:])
    whole_rows = any(line.count(shape.separator) == width - 1 > 2 for line in swallowed)
    if whole_rows or len(row.cells) != width:
        raise ConfigError(
            f"A quote on line {row.line:,} of {file} is not closed until line "
            f'{row.last_line:,}, if at all. Close it, or write a quote inside a cell as "".'
        )
