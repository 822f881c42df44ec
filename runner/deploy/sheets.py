"""Writes columns to a file that a spreadsheet or a program will open."""

import csv
import io
import re
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from runner.errors import ConfigError
from runner.store.files import replacing

SUFFIXES = (".csv", ".tsv", ".parquet")
_ROWS_AT_ONCE = 2**14
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r]")
_HARMLESS = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|[-+]")


def write(columns: Mapping[str, np.ndarray], path: Path) -> None:
    suffix = path.suffix.lower()
    try:
        with replacing(path) as file:
            if suffix == ".parquet":
                import pyarrow as pa
                import pyarrow.parquet as pq

                pq.write_table(pa.table(dict(columns)), file)
            else:
                text = io.TextIOWrapper(file, "utf-8", "backslashreplace", newline="")
                write_text(columns, text, "\t" if suffix == ".tsv" else ",")
                text.detach()
    except OSError as error:
        raise ConfigError(f"Can't write {path}: {error.strerror}. Choose another place.") from None


def write_text(columns: Mapping[str, np.ndarray], file: IO[str], separator: str = ",") -> None:
    writer = csv.writer(file, delimiter=separator, lineterminator="\n")
    writer.writerow(map(_as_text, columns))
    for start in range(0, len(next(iter(columns.values()))), _ROWS_AT_ONCE):
        parts = (_cells(values[start : start + _ROWS_AT_ONCE]) for values in columns.values())
        writer.writerows(zip(*parts, strict=True))


def _cells(values: np.ndarray) -> list[Any]:
    # As text, a float32 has just the digits that it needs.
    return list(map(_as_text, values)) if values.dtype.kind in "UO" else values.astype(str).tolist()


def _as_text(cell: str) -> str:
    """With an apostrophe in front, where a spreadsheet would run it as a formula."""
    return f"'{cell}" if _FORMULA.match(cell) and not _HARMLESS.fullmatch(cell) else str(cell)
