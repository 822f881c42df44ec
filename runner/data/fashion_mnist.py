"""Fashion-MNIST (Xiao, Rasul and Vollgraf 2017), from IDX files."""

import gzip
import math
import struct
import zlib
from pathlib import Path

import numpy as np

from runner.data.dataset import Source, Split
from runner.errors import ConfigError

DEBIAN = Path("/usr/share/datasets/fashion-mnist")
MAX_BYTES = 2**30


def read(path: str | None = None) -> Source:
    """Read the IDX files in `path`, or else Debian's, or else Keras's download."""
    if path is None and not DEBIAN.is_dir():
        return _download()
    folder = Path(path) if path else DEBIAN
    train, test = (
        Split.of(_idx(folder, f"{name}-images", 3)[..., None], _idx(folder, f"{name}-labels", 1))
        for name in ("train", "t10k")
    )
    return Source(train, test=test, white=255)


def _idx(folder: Path, stem: str, rank: int) -> np.ndarray:
    """An IDX file: two zero bytes, a type code, the rank, each axis's length, then the values."""
    names = [f"{stem}{dash}idx{rank}-ubyte{zipped}" for dash in "-." for zipped in (".gz", "")]
    file = next((folder / name for name in names if (folder / name).is_file()), None)
    if file is None:
        raise ConfigError(
            f"There is no {folder / names[0]}. Set data.path to the folder of the four IDX files."
        )
    try:
        with file.open("rb") as stored:
            zipped = stored.peek(2)[:2] == b"\x1f\x8b"  # Browsers unzip, and keep the name.
            content = gzip.GzipFile(fileobj=stored) if zipped else stored
            magic, *shape = struct.unpack(f">{1 + rank}I", content.read(4 * (1 + rank)))
            # No more than the header announces, so that a damaged file can't fill the memory.
            size = math.prod(shape) if math.prod(shape) <= MAX_BYTES else 0
            values = np.frombuffer(content.read(size + 1), np.uint8)
        if magic != 0x800 + rank or len(values) != math.prod(shape):
            raise ValueError("its header doesn't describe its contents")
    except (OSError, EOFError, ValueError, struct.error, zlib.error) as error:
        raise ConfigError(f"{file} is not a whole IDX file: {error}. Get it again.") from None
    return values.reshape(shape)


def _download() -> Source:
    import keras

    try:
        (x_train, y_train), (x_test, y_test) = keras.datasets.fashion_mnist.load_data()
    except Exception as error:  # Keras raises a bare Exception when a download fails.
        raise ConfigError(
            f"Can't download Fashion-MNIST ({error}). Set data.path to a folder of its IDX files."
        ) from None
    train, test = Split.of(x_train[..., None], y_train), Split.of(x_test[..., None], y_test)
    return Source(train, test=test, white=255)
