"""Writes predictions to a file that a spreadsheet or a program will open."""

import contextlib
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
# These hold an example's image or vector as one array, and not as a column for each value.
SHAPED_SUFFIXES = (".npz", ".png")
_MAX_IMAGES = 1024


def write(columns: Mapping[str, np.ndarray], path: Path) -> None:
    """Write the columns in the format that the path's suffix names."""
    suffix = path.suffix.lower()
    with opened(path) as file:
        if suffix == ".parquet":
            import pyarrow as pa
            import pyarrow.parquet as pq

            pq.write_table(pa.table(dict(columns)), file)
        elif suffix == ".npz":
            _write_arrays(columns, file)
        else:
            write_csv(columns, file, "\t" if suffix == ".tsv" else ",")


def write_csv(columns: Mapping[str, np.ndarray], file: IO[Any], separator: str = ",") -> None:
    """Write the columns as CSV, in which no text is a formula to a spreadsheet."""
    import pandas as pd

    cells = {
        name: pd.Series(map(as_text, values), dtype=object) if values.dtype.kind in "UO" else values
        for name, values in columns.items()
    }
    pd.DataFrame(cells).to_csv(
        file,
        sep=separator,
        na_rep="nan",
        header=list(map(as_text, columns)),
        index=False,
        lineterminator="\n",
        errors="backslashreplace",
    )


def write_images(columns: Mapping[str, np.ndarray], manifest: dict[str, Any], path: Path) -> None:
    """Write the images that a model made, in a grid, as a PNG."""
    from PIL import Image

    from runner.data.drawing import grid

    output = next((output for output in manifest["outputs"] if "black_and_white" in output), None)
    if output is None:
        raise ConfigError("This model makes no images. Give --output a .csv or .npz file.")
    images = np.nan_to_num(columns[output["name"] or "prediction"])
    if not 0 < len(images) <= _MAX_IMAGES:
        raise ConfigError(f"A .png holds 1 to {_MAX_IMAGES:,} images. Use a .npz file.")
    black, white = output["black_and_white"] or (images.min(), images.max())
    sheet = grid((images - black) / (white - black or 1), math.ceil(math.sqrt(len(images))))
    pixels = np.round(255 * np.clip(sheet, 0, 1)).astype(np.uint8)
    with opened(path) as file:
        Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).save(file, "PNG")


@contextlib.contextmanager
def opened(path: Path) -> Iterator[IO[bytes]]:
    """Open a file that the user named for writing. It appears whole or not at all."""
    try:
        with replacing(path) as file:
            yield file
    except OSError as error:
        raise ConfigError(f"Can't write {path}: {error.strerror}. Choose another place.") from None


def _write_arrays(columns: Mapping[str, np.ndarray], file: IO[bytes]) -> None:
    """As np.savez does, which can't take the name `file`, and would pickle text."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, values in columns.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                np.save(entry, values.astype(str) if values.dtype == object else values)
