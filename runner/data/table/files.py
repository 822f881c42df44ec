"""Opens a table of any format, which its first bytes tell, and drops rows that are not data."""

import csv
import io
import itertools
import json
import logging
import re
import warnings
import zipfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from runner.data.table import delimited, layout
from runner.data.table.cells import Table, mask
from runner.data.table.dialect import Dialect, check_size
from runner.data.table.names import loose
from runner.errors import ConfigError, listed

log = logging.getLogger(__name__)

_FORMATS = "CSV, TSV, Parquet, JSON lines or an .xlsx workbook"
_OTHER_FORMATS = {
    rb"\xd0\xcf\x11\xe0": "an old or encrypted Excel workbook",
    rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|\x1f\x8b": "compressed in a way other than by one gzip",
    rb"(?i)\s*<(!doctype|html|\?xml)": "a web page or XML",
    rb'\s*\[\s*\{\s*"': "a JSON array",
    rb"version https://git-lfs": "a Git LFS pointer whose data was never pulled",
    rb"%PDF-|PAR1\x15|PK\x03\x04": "not text",
}
_TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt|totaal|totale|合計|合计|итого):?", re.I)


def open_table(
    file: str | Path, dialect: Dialect, expected: Sequence[str], usual_encoding: str | None = None
) -> Table:
    """The table in a file. `expected` are column names, which help to find the header."""
    path = Path(file)
    if not path.is_file():
        what = "a folder" if path.is_dir() else "not a file" if path.exists() else "not there"
        raise ConfigError(f"{path} is {what}. Give the path of a table: {_FORMATS}.")
    try:
        with path.open("rb") as stream:
            start = stream.read(5)
        if re.match(rb"PAR1[\x00-\x08\x15]", start):
            return _parquet(path, dialect)
        if start.startswith(b"PK\x03\x04"):
            data, dialect = _workbook(path, dialect, expected), replace(dialect, separator=",")
        else:
            data = _unpacked(path, dialect, "gzip" if start.startswith(b"\x1f\x8b") else None)
            data = _utf8(data, path.name, dialect.encoding, usual_encoding)
    except OSError as error:
        reason = error.strerror or f"it is a damaged gzip file ({error}). Copy it again"
        raise ConfigError(f"Can't read {path}: {reason}.") from None
    # Under a comment or a code fence too, so that the error names that line.
    if re.match(rb'\s*(?:(?://|#|```).*\n)*\{\s*"', data):
        return _json_lines(data, path.name, dialect)
    return delimited.read(data, path.name, dialect, expected)


def data_rows(table: Table) -> Table:
    """The table without empty rows, repeats of the header, and a last row of totals."""
    if table.separator:
        table = table.keeping(~_rows_equal_to(table, [""] * len(table.names)))
        if (repeats := _rows_equal_to(table, table.names)).any() and table.dialect.header:
            first = table.where(int(repeats.argmax()))
            log.warning("Left out %d repeat(s) of the header, first on %s.", repeats.sum(), first)
            table = table.keeping(~repeats)
        if len(table) > 1 and _ends_in_totals(table):
            log.warning("The totals on %s are left out.", table.where(-1))
            table = table.keeping(np.arange(len(table)) < len(table) - 1)
    if not len(table):
        raise ConfigError(f"{table.file} has column names but no rows. Export it again.")
    return table


def _rows_equal_to(table: Table, cells: Sequence[str]) -> np.ndarray:
    same = np.ones(len(table), bool)
    for column, cell in zip(table.columns, cells, strict=True):
        if same.any():
            same &= mask(pc.equal(pc.utf8_trim_whitespace(column), pa.scalar(cell)))
    return same


def _ends_in_totals(table: Table) -> bool:
    """Its first filled cell says so, with a word that no other row has there."""
    column = next(column for column in table.columns if column[-1].as_py().strip())
    is_total = _TOTAL.fullmatch(column[-1].as_py().strip())
    return bool(is_total) and pc.sum(pc.equal(column, column[-1])).as_py() == 1


def _check_bytes(path: Path, size: int, dialect: Dialect) -> None:
    if size > dialect.max_megabytes * 2**20:
        raise ConfigError(
            f"{path.name} holds more than {dialect.max_megabytes:,} MB once decompressed. "
            "If there is memory for it, raise data.max_megabytes."
        )


def _unpacked(path: Path, dialect: Dialect, compression: str | None) -> bytes:
    size = 0
    with pa.input_stream(path.open("rb"), compression) as stream:
        while block := stream.read(2**22):  # Measured first, so that none of it is kept.
            _check_bytes(path, size := size + len(block), dialect)
    with pa.input_stream(path.open("rb"), compression) as stream:
        return bytes(stream.read(size))


def _utf8(data: bytes, file: str, encoding: str | None, usual: str | None) -> bytes:
    """The text as UTF-8, with plain line ends."""
    from runner.data.charsets import decode  # A served model carries this file, and needs none.

    for start, what in _OTHER_FORMATS.items():
        if re.match(start, data[:256]):
            raise ConfigError(f"{file} is {what}. Save it as {_FORMATS}.")
    data = decode(data, file, encoding, usual).encode(errors="replace").removesuffix(b"\x1a")
    if len(re.findall(rb"[\x01-\x08\x0e-\x19]", data[:4096])) > 40:
        raise ConfigError(f"{file} is not text. Give {_FORMATS}.")
    for old, new in ((b"\0", b""), (b"\r\r\n", b"\n"), (b"\r\n", b"\n"), (b"\r", b"\n")):
        data = data.replace(old, new)
    return data


def _workbook(path: Path, dialect: Dialect, expected: Sequence[str]) -> bytes:
    """As CSV, the first visible sheet with the most expected names. Formulas give their values."""
    import openpyxl

    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            _check_bytes(path, sum(i.file_size for i in zipfile.ZipFile(file).infolist()), dialect)
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            hits = {}
            for sheet in (sheet for sheet in book.worksheets if sheet.sheet_state == "visible"):
                sheet.reset_dimensions()  # Some programs state them wrongly.
                top = itertools.chain(*itertools.islice(sheet.values, layout.HEADER_WITHIN))
                cells = [str(cell) for cell in top if cell is not None]
                hits[sheet] = layout.count_names(cells, {*map(loose, expected)}), bool(cells)
            sheet = max(hits, key=hits.__getitem__)
            rows = list(sheet.values)
    except ConfigError:
        raise
    except Exception as error:  # A damaged archive raises many kinds.
        raise ConfigError(
            f"{path.name} is a zip archive, but no whole workbook ({error}). Save it as {_FORMATS}."
        ) from None
    if sum(filled for _, filled in hits.values()) > 1:
        log.warning("%s has several sheets. Only %r is read.", path.name, sheet.title)
    check_size(path.name, len(rows), max(map(len, rows), default=0))
    return _as_csv(rows)


def _as_csv(rows: Sequence[Sequence[object]]) -> bytes:
    """A sheet's rows, one on each line, from the first column that has a value."""
    filled = {index for row in rows for index, cell in enumerate(row) if cell is not None}
    first, last, text = min(filled, default=0), max(filled, default=0), io.StringIO()
    for row in rows:
        cells = ["" if cell is None else " ".join(str(cell).splitlines()) for cell in row]
        cells = (cells + [""] * (last + 1))[first : last + 1]
        # A lone cell stays a line of its own, so that it may be a title or a footer.
        is_note = len(cells) > 2 and not any(cells[1:])
        csv.writer(text, lineterminator="\n").writerow(cells[:1] if is_note else cells)
    return text.getvalue().encode()


def _json_lines(data: bytes, file: str, dialect: Dialect) -> Table:
    """Numbers keep their spelling, and a key that a line lacks is a gap."""
    records, parse = {}, json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str).decode
    for number, line in enumerate(data.split(b"\n"), 1):
        try:
            if line.strip():
                records[number] = {**parse(line.decode())}
        except (ValueError, TypeError, RecursionError):
            raise ConfigError(
                f"Line {number:,} of {file} is not a whole JSON object. Write one on each line."
            ) from None
    names = dict.fromkeys(itertools.chain(*records.values()))
    check_size(file, len(records), len(names))
    columns = {name: [record.get(name) for record in records.values()] for name in names}
    nested = [name for name in names if any(isinstance(v, list | dict) for v in columns[name])]
    _warn_of_nested(nested)
    plain = {name: cells for name, cells in columns.items() if name not in nested}
    dialect = replace(dialect, header=True, decimal=dialect.decimal or "point")
    return replace(from_text(file, plain, dialect), lines=np.array([*records]))


def from_text(file: str, columns: dict[str, list[object]], dialect: Dialect) -> Table:
    """A table of the given cells, each of which is None or is read as its text."""

    def text(cell: object) -> bytes:
        cell = json.dumps(cell) if isinstance(cell, bool) else cell
        return b"" if cell is None else str(cell).encode(errors="replace")

    arrays = [pa.chunked_array([[*map(text, cells)]], pa.string()) for cells in columns.values()]
    lines = np.arange(len(arrays[0]) if arrays else 0)
    return Table(file, [text(name).decode() for name in columns], arrays, lines, None, dialect)


def _parquet(path: Path, dialect: Dialect) -> Table:
    try:
        with path.open("rb") as file:
            metadata = pq.read_metadata(file)
            check_size(path.name, metadata.num_rows, metadata.num_columns)
            groups = map(metadata.row_group, range(metadata.num_row_groups))
            _check_bytes(path, sum(group.total_byte_size for group in groups), dialect)
            # A run of equal values takes no room in the file, and four bytes each in memory.
            _check_bytes(path, 4 * metadata.num_rows * metadata.num_columns, dialect)
            fields = list(metadata.schema.to_arrow_schema())
            names = [field.name for field in fields if _is_plain(field.type)]
            # Repeated text stays a dictionary: spelled out, it could be of any size.
            table = pq.ParquetFile(file, read_dictionary=names).read(names, use_threads=False)
            table.validate(full=True)  # Reading doesn't check that text is UTF-8.
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        reason = " ".join(str(error).split())
        raise ConfigError(f"Can't read {path.name} as Parquet: {reason} Copy it again.") from None
    _warn_of_nested([field.name for field in fields if not _is_plain(field.type)])
    # Without its zone, a time is in UTC.
    columns = [
        column.cast(pa.timestamp(column.type.unit))
        if pa.types.is_timestamp(column.type)
        else column
        for column in table.columns
    ]
    dialect = replace(dialect, header=True, decimal="point")
    return Table(path.name, table.column_names, columns, np.arange(len(table)), None, dialect)


def _is_plain(kind: pa.DataType) -> bool:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    opaque = "binary" in str(kind) or isinstance(kind, pa.BaseExtensionType)
    return not (pa.types.is_nested(kind) or opaque)


def _warn_of_nested(names: Sequence[str]) -> None:
    if names:
        log.warning("Left out, as they hold lists, records or bytes: %s.", listed(names))
