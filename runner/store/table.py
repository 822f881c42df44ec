"""A table that grows on disk, in bounded memory, without ever holding a half-written file."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from runner.errors import ConfigError
from runner.store.files import replacing

SEGMENT_ROWS = 32_768


class ParquetLog:
    """A folder of Parquet files. Each holds SEGMENT_ROWS rows but the last, which is rewritten."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._sealed = 0
        self._tail: list[pa.Table] = []
        self._tail_rows = 0
        self._unsaved = False

    def __len__(self) -> int:
        """The rows that this writer has kept or appended."""
        return self._sealed * SEGMENT_ROWS + self._tail_rows

    def read(self, start: int = 0, columns: Sequence[str] | None = None) -> pa.Table | None:
        """The saved rows from `start` on, or None if there is no file for them."""
        first, offset = divmod(start, SEGMENT_ROWS)
        segments = [self._read(segment, columns) for segment in range(first, self._segments())]
        return _joined(segments).slice(offset) if segments else None

    def arrays(self, start: int = 0, columns: Sequence[str] | None = None) -> dict[str, np.ndarray]:
        """The same rows, of columns of numbers, as NumPy arrays. Empty if there are none."""
        rows = self.read(start, columns)
        return {name: to_numpy(rows[name]) for name in rows.column_names} if rows else {}

    def saved_rows(self) -> int:
        """The number of rows on disk. Only the last file is read."""
        segments = self._segments()
        return (segments - 1) * SEGMENT_ROWS + len(self._read(segments - 1)) if segments else 0

    def append(self, columns: Mapping[str, Any]) -> None:
        """Add rows, given as columns. They are saved by `flush`, or once a file is full."""
        self._tail.append(pa.table(columns))
        self._tail_rows += len(self._tail[-1])
        self._unsaved = True
        if self._tail_rows >= SEGMENT_ROWS:
            self.flush()

    def flush(self) -> None:
        """Save the rows that were appended."""
        if not self._unsaved:
            return
        tail = _joined(self._tail).combine_chunks()
        while len(tail):
            with replacing(self._file(self._sealed)) as file:
                text = [field.name for field in tail.schema if pa.types.is_string(field.type)]
                rows = tail.slice(0, SEGMENT_ROWS)
                pq.write_table(rows, file, use_dictionary=text, write_page_checksum=True)
            if len(tail) < SEGMENT_ROWS:
                break
            tail, self._sealed = tail.slice(SEGMENT_ROWS), self._sealed + 1
        self._tail, self._tail_rows, self._unsaved = [tail], len(tail), False

    def check(self, rows: int, start: int = 0) -> None:
        """Make sure, changing nothing, that the rows from `start` up to `rows` can all be read."""
        for segment in range(start // SEGMENT_ROWS, math.ceil(rows / SEGMENT_ROWS)):
            if len(self._read(segment)) < min(rows - segment * SEGMENT_ROWS, SEGMENT_ROWS):
                raise ConfigError(f"{self._file(segment)} has lost rows. Restore it from a copy.")

    def truncate(self, rows: int) -> None:
        """Keep the first `rows` saved rows, and go on writing after them."""
        self._sealed, self._tail_rows = divmod(rows, SEGMENT_ROWS)
        self._tail = [self._read(self._sealed).slice(0, self._tail_rows)] if self._tail_rows else []
        first_unwanted = self._sealed + bool(self._tail)
        for segment in reversed(range(first_unwanted, self._segments())):
            self._file(segment).unlink(missing_ok=True)
        self._unsaved = bool(self._tail)
        self.flush()

    def _segments(self) -> int:
        """By the last file's number, so that one that is lost before it is missed."""
        names = (file.stem for file in self._folder.glob(f"{'[0-9]' * 6}.parquet"))
        return max((int(name) + 1 for name in names), default=0)

    def _file(self, segment: int) -> Path:
        return self._folder / f"{segment:06d}.parquet"

    def _read(self, segment: int, columns: Sequence[str] | None = None) -> pa.Table:
        try:
            with self._file(segment).open("rb") as file:
                saved = pq.ParquetFile(file, page_checksum_verification=True)
                return saved.read(columns, use_threads=False)
        except (OSError, pa.ArrowException, UnicodeDecodeError) as error:
            reason = " ".join(str(error).split()).rstrip(".")
            raise ConfigError(
                f"Can't read {self._file(segment)}: {reason}. Restore it from a copy."
            ) from None


def to_numpy(column: pa.ChunkedArray) -> np.ndarray:
    """A column of numbers, through DLPack, because Arrow's own conversion imports pandas."""
    if column.null_count:
        column = column.fill_null(np.nan)
    values = np.concatenate([np.from_dlpack(chunk) for chunk in column.chunks if len(chunk)])
    return values.astype(np.float64) if values.dtype.kind == "f" else values


def _joined(tables: list[pa.Table]) -> pa.Table:
    """A fork may record other metrics than its origin did. Where one is lacking, it is null."""
    return pa.concat_tables(tables, promote_options="default")
