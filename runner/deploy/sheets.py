"""Writes columns to a file that a spreadsheet or a program will open."""

import contextlib
import csv
import io
import math
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from runner.data.table.formulas import as_text
from runner.errors import ConfigError
from runner.store.files import replacing

SUFFIXES = (".csv", ".tsv", ".parquet", ".npz", ".png")
# These hold an example's picture or vector as one array, and not as a column for each value.
WHOLE = (".npz", ".png")
_MOST_PICTURES = 1024
_ROWS_AT_ONCE = 2**14


def write(columns: Mapping[str, np.ndarray], path: Path) -> None:
    suffix = path.suffix.lower()
    with written(path) as file:
        if suffix == ".parquet":
            import pyarrow as pa
            import pyarrow.parquet as pq

            pq.write_table(pa.table(dict(columns)), file)
        elif suffix == ".npz":
            _write_arrays(columns, file)
        else:
            text = io.TextIOWrapper(file, "utf-8", "backslashreplace", newline="")
            write_text(columns, text, "\t" if suffix == ".tsv" else ",")
            text.detach()


def write_pictures(columns: Mapping[str, np.ndarray], card: dict[str, Any], path: Path) -> None:
    """A sheet of the pictures that a model made."""
    from PIL import Image

    from runner.data.drawing import grid

    output = next((output for output in card["outputs"] if "black_and_white" in output), None)
    if output is None:
        raise ConfigError("This model makes no pictures. Give --output a .csv or .npz file.")
    pictures = np.nan_to_num(columns[output["name"] or "prediction"])
    if not 0 < len(pictures) <= _MOST_PICTURES:
        raise ConfigError(f"A .png holds 1 to {_MOST_PICTURES:,} pictures. Use a .npz file.")
    black, white = output["black_and_white"] or (pictures.min(), pictures.max())
    sheet = grid((pictures - black) / (white - black or 1), math.ceil(math.sqrt(len(pictures))))
    pixels = np.round(255 * np.clip(sheet, 0, 1)).astype(np.uint8)
    with written(path) as file:
        Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).save(file, "PNG")


def _write_arrays(columns: Mapping[str, np.ndarray], file: IO[bytes]) -> None:
    """As np.savez does, which can't take the name `file`, and would pickle text."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, values in columns.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                np.save(entry, values.astype(str) if values.dtype == object else values)


@contextlib.contextmanager
def written(path: Path) -> Iterator[IO[bytes]]:
    """A file that the user named, which appears whole or not at all."""
    try:
        with replacing(path) as file:
            yield file
    except OSError as error:
        raise ConfigError(f"Can't write {path}: {error.strerror}. Choose another place.") from None


def write_text(columns: Mapping[str, np.ndarray], file: IO[str], separator: str = ",") -> None:
    writer = csv.writer(file, delimiter=separator, lineterminator="\n")
    writer.writerow(map(as_text, columns))
    for start in range(0, len(next(iter(columns.values()))), _ROWS_AT_ONCE):
        parts = (_cells(values[start : start + _ROWS_AT_ONCE]) for values in columns.values())
        writer.writerows(zip(*parts, strict=True))


def _cells(values: np.ndarray) -> list[Any]:
    # As text, a float32 has just the digits that it needs.
    return list(map(as_text, values)) if values.dtype.kind in "UO" else values.astype(str).tolist()
