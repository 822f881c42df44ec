"""Reads Parquet. Its values become text, so that a table means the same in either format."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from runner.data.table.cells import Table
from runner.data.table.content import too_large
from runner.data.table.dialect import Dialect, check_size
from runner.errors import ConfigError, listed

log = logging.getLogger(__name__)


def read(path: Path, dialect: Dialect, usual: Dialect) -> Table:
    try:
        with path.open("rb") as file:
            metadata = pq.read_metadata(file)
            check_size(path.name, metadata.num_rows, metadata.num_columns)
            groups = map(metadata.row_group, range(metadata.num_row_groups))
            packed = sum(group.total_byte_size for group in groups)
            # A run of equal values takes no room in the file, and four bytes each in memory.
            decoded = 4 * metadata.num_rows * metadata.num_columns
            if max(packed, decoded) > dialect.max_megabytes * 2**20:
                raise too_large(path.name, dialect.max_megabytes)
            fields = list(metadata.schema.to_arrow_schema())
            names = [field.name for field in fields if _is_plain(field.type)]
            # Repeated text stays a dictionary: spelled out, it could be of any size.
            table = pq.ParquetFile(file, read_dictionary=names).read(names, use_threads=False)
            table.validate(full=True)  # Reading doesn't check that text is UTF-8.
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        reason = " ".join(str(error).split())
        raise ConfigError(f"Can't read {path.name} as Parquet: {reason} Copy it again.") from None
    if others := [field.name for field in fields if not _is_plain(field.type)]:
        log.warning("Left out, as they hold lists, records or bytes: %s.", listed(others))
    columns = [_plain(column) for column in table.columns]
    dialect = replace(dialect, header=True, decimal="point")
    rows = np.arange(len(table))
    return Table(path.name, table.column_names, columns, rows, None, dialect, usual)


def _is_plain(kind: pa.DataType) -> bool:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    opaque = "binary" in str(kind) or isinstance(kind, pa.BaseExtensionType)
    return not (pa.types.is_nested(kind) or opaque)


def _plain(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_timestamp(column.type):  # Without its zone, a time is in UTC.
        return column.cast(pa.timestamp(column.type.unit))
    return column
