"""Cuts CSV and its relatives into cells."""

import logging
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from runner.data.table import content, layout
from runner.data.table.cells import Table, short
from runner.data.table.dialect import Dialect, check_size
from runner.data.table.layout import Layout, Record
from runner.errors import ConfigError

log = logging.getLogger(__name__)

_CELLS_PER_BATCH = 2**18

Body = tuple[list[pa.ChunkedArray], np.ndarray]


def read(path: Path, dialect: Dialect, usual: Dialect, expected: Sequence[str]) -> Table:
    data = content.utf8(path, dialect, usual)
    shape = layout.find(data, path.name, dialect, expected)
    check_size(path.name, data.count(b"\n") - shape.skip, shape.width)
    columns, lines = _regular(data, shape) or _irregular(data, shape, path.name)
    names = [name or str(i) for i, name in enumerate(shape.header or [""] * shape.width)]
    return Table(path.name, names, columns, lines, shape.separator, dialect, usual)


def _regular(data: bytes, shape: Layout) -> Body | None:
    """By Arrow, which is several times faster, if each line is one row of the right width."""
    padded_quotes = (
        re.search(rb'[%b\n] +"' % re.escape(shape.separator.encode()), data)
        if b' "' in data
        else None
    )
    if padded_quotes or shape.separator == " " or shape.width == 1:
        return None
    start, end = 0, len(data)
    for _ in range(shape.skip):
        start = data.find(b"\n", start) + 1 or end
    while end > start and data[end - 1] == ord("\n"):
        end -= 1
    names = [str(index) for index in range(shape.width)]
    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer(data)[start:end],
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=2**22),
            pyarrow.csv.ParseOptions(delimiter=shape.separator, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid:
        return None
    if len(table) != data.count(b"\n", start, end) + 1:
        return None
    return table.columns, np.arange(len(table)) + shape.skip + 1


def _irregular(data: bytes, shape: Layout, file: str) -> Body:
    chunks: list[list[pa.Array]] = [[] for _ in range(shape.width)]
    lines = [np.zeros(0, int)]
    for batch in _batches(_rows(data, shape, file), max(_CELLS_PER_BATCH // shape.width, 1)):
        lines.append(np.array([record.line for record in batch]))
        columns = zip(*(record.cells for record in batch), strict=True)
        for chunk, cells in zip(chunks, columns, strict=True):
            chunk.append(pa.array(cells, pa.string()))
    return [pa.chunked_array(chunk, pa.string()) for chunk in chunks], np.concatenate(lines)


def _batches(rows: Iterator[Record], size: int) -> Iterator[list[Record]]:
    while batch := [row for _, row in zip(range(size), rows, strict=False)]:
        yield batch


def _rows(data: bytes, shape: Layout, file: str) -> Iterator[Record]:
    """Rows of the table's width. Blank lines are not rows, except in a table of one column."""
    width = shape.width
    short_rows, first_short = 0, 0
    notes: list[Record] = []  # Lines of one cell, which are a footer if no row follows them.
    for record in layout.records(data.rstrip(b"\n"), shape.separator, file, shape.skip):
        if record.last_line > record.line:
            _check_quotes(record, shape, file)
        if len(record.cells) <= 1 < width:
            if record.filled:
                notes.append(record)
            continue
        for row in (*notes, record) if notes else (record,):
            if len(row.cells) != width:
                if len(row.cells) < width and row.filled:
                    short_rows, first_short = short_rows + 1, first_short or row.line
                row = _fitted(row, shape, file)
            yield row
        notes.clear()
    if short_rows:
        log.warning(
            "%s has %s with too few cells, first on line %s. The last cells count as missing.",
            file,
            "a row" if short_rows == 1 else f"{short_rows:,} rows",
            f"{first_short:,}",
        )
    if notes:
        log.warning(
            "The end of %s, from %s on line %s, is taken for a footer and passed over.",
            file,
            short(notes[0].cells[0]),
            f"{notes[0].line:,}",
        )


def _fitted(record: Record, shape: Layout, file: str) -> Record:
    if any(cell.strip() for cell in record.cells[shape.width :]):
        raise ConfigError(
            f"Line {record.line:,} of {file} has {len(record.cells)} cells, and the table has "
            f"{shape.width} columns. Put quotes around any cell that holds {shape.separator!r}, "
            "or set data.separator, or data.header to the header's line number."
        )
    return record._replace(cells=(record.cells + [""] * shape.width)[: shape.width])


def _check_quotes(record: Record, shape: Layout, file: str) -> None:
    """A stray quote swallows the lines after it, which would silently lose their rows."""
    swallowed = (line for cell in record.cells for line in cell.split("\n")[1:])
    whole_rows = any(line.count(shape.separator) == shape.width - 1 > 2 for line in swallowed)
    if whole_rows or len(record.cells) != shape.width:
        raise ConfigError(
            f"A quote on line {record.line:,} of {file} is not closed until line "
            f'{record.last_line:,}, if at all. Close it, or write a quote inside a cell as "".'
        )
