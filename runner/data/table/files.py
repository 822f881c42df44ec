"""Opens a table of any format, and drops the rows that are not data."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from runner.data.table import delimited, parquet
from runner.data.table.cells import Table, mask
from runner.data.table.dialect import Dialect
from runner.errors import ConfigError

log = logging.getLogger(__name__)

_TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt|totaal|totale|合計|合计|итого):?", re.I)


def open_table(
    file: str | Path, dialect: Dialect, expected: Sequence[str], usual: Dialect | None = None
) -> Table:
    """`expected` are column names, which help to find the header."""
    path, usual = Path(file), usual or Dialect()
    if not path.is_file():
        what = "a folder" if path.is_dir() else "not a file" if path.exists() else "not there"
        raise ConfigError(f"{path} is {what}. Give the path of a CSV, TSV or Parquet file.")
    try:
        with path.open("rb") as stream:
            is_parquet = re.match(rb"PAR1[\x00-\x08\x15]", stream.read(5))
        if is_parquet:
            return parquet.read(path, dialect, usual)
        return delimited.read(path, dialect, usual, expected)
    except OSError as error:
        raise ConfigError(f"Can't read {path}: {error.strerror}.") from None


def data_rows(table: Table) -> Table:
    """Without empty rows, repeats of the header, and a spreadsheet's row of totals."""
    if table.separator:
        table = table.keeping(~_rows_equal_to(table, [""] * len(table.names)))
        if (repeats := _rows_equal_to(table, table.names)).any() and table.dialect.header:
            log.warning("The header is repeated on %s.", table.where(int(repeats.argmax())))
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
    for column in table.columns:
        if word := column[-1].as_py().strip():
            return (
                bool(_TOTAL.fullmatch(word)) and pc.sum(pc.equal(column, column[-1])).as_py() == 1
            )
    return False
