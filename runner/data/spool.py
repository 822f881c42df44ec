"""Collects rows as they arrive: in memory while they are few, then in a temporary file."""

import math
import os
import shutil
import tempfile
import weakref

import numpy as np

from runner.data.lazy import LazyArray
from runner.errors import ConfigError

IN_MEMORY_BYTES = 2**27
_SPARE_DISK_BYTES = 2**29


class Spool:
    """A growing array. Its file has no name, so it goes when the process does."""

    def __init__(self, like: np.ndarray) -> None:
        self._shape, self._dtype = like.shape[1:] or (1,), like.dtype
        self._row_bytes = math.prod(self._shape) * like.dtype.itemsize
        self._file = tempfile.SpooledTemporaryFile(IN_MEMORY_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._rows = 0

    def add(self, rows: np.ndarray) -> None:
        """Append rows."""
        self._rows += len(rows)
        folder = tempfile.gettempdir()
        if self._on_disk and shutil.disk_usage(folder).free < _SPARE_DISK_BYTES + rows.nbytes:
            raise ConfigError(
                f"{folder} is nearly full after {self._rows:,} examples of the dataset. If it has "
                "an end, set TMPDIR to a folder with room for all of it. If not, add .take(N)."
            )
        self._file.write(rows.tobytes())

    def finished(self) -> np.ndarray | LazyArray:
        """Return all the rows: as an array if they are few, or else still on disk."""
        self._file.seek(0)
        if self._on_disk:
            return LazyArray(self._read, np.arange(self._rows), self._shape, self._dtype)
        return np.frombuffer(self._file.read(), self._dtype).reshape(self._rows, *self._shape)

    @property
    def _on_disk(self) -> bool:
        return self._rows * self._row_bytes > IN_MEMORY_BYTES

    def _read(self, places: np.ndarray) -> np.ndarray:
        # Not a memory map, whose pages would count as the process's own memory.
        size, file = self._row_bytes, self._file.fileno()
        content = b"".join(os.pread(file, size, place * size) for place in places.tolist())
        return np.frombuffer(content, self._dtype).reshape(len(places), *self._shape)
