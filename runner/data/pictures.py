"""Reads one picture file. Training and prediction share this, so they see the same pixels."""

import contextlib
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from runner.errors import ConfigError

MAX_PIXELS = 120_000_000
SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".webp"),
    *(".tif", ".tiff", ".ppm", ".pgm", ".pbm"),
}
# The content picks the decoder, so a PNG named .jpg is read. Pillow has many more, and some of
# those run other programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF", "PPM")
_ORIENTATION = 0x0112

# Its own limit warns a little below ours, and it remarks on metadata that we don't use.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
warnings.filterwarnings("ignore", ".*(EXIF|Metadata|Truncated File)", module="PIL.TiffImagePlugin")


def read_picture(file: Path | str, input_shape: Sequence[int]) -> np.ndarray:
    """Upright, on white, and stretched to (height, width, channels), as uint8."""
    height, width, channels = input_shape
    with _opened(file, file) as image:
        # A JPEG decodes several times faster at a reduced scale.
        image.draft(None, (2 * max(height, width),) * 2)
        ImageOps.exif_transpose(image, in_place=True)
        plain = _opaque(_eight_bits(image), "L" if channels == 1 else "RGB")
        resized = plain.resize((width, height), Image.Resampling.BILINEAR)
        return np.asarray(resized, np.uint8).reshape(height, width, channels)


def examine(content: IO[bytes], file: Path) -> tuple[int, int, int]:
    """Decode all of a picture to see that it is whole. Returns its upright shape."""
    with _opened(content, file) as image:
        (width, height), mode = image.size, image.mode
        image.draft(None, (1, 1))
        image.load()
        if image.format != "TIFF" and image.getexif().get(_ORIENTATION) in (5, 6, 7, 8):
            width, height = height, width  # Pillow does this itself for a TIFF.
        _eight_bits(image)
        return height, width, 1 if mode[0] in "1LIF" and mode != "LAB" else 3


def is_picture(name: str) -> bool:
    return name[name.rfind(".") :].lower() in SUFFIXES


@contextlib.contextmanager
def _opened(content: IO[bytes] | Path | str, file: Path | str) -> Iterator[Image.Image]:
    too_large = f"it has more than {MAX_PIXELS:,} pixels"
    try:
        with Image.open(content, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise ValueError(too_large)
            yield image
    except Exception as error:  # Pillow's decoders raise many kinds.
        reason = getattr(error, "strerror", None) or str(error) or type(error).__name__
        if isinstance(error, UnidentifiedImageError):
            reason = "it is empty, damaged or of another format"
        elif isinstance(error, Image.DecompressionBombError):
            reason = too_large
        raise ConfigError(
            f"Can't read the picture {file}: {reason}. Replace it or remove it."
        ) from None


def _eight_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion cuts deeper pixels off at 255, which makes most pictures white."""
    if not image.mode.startswith(("I", "F")):
        return image
    values, white = np.asarray(image), 1 if image.mode == "F" else 65535
    if not (values.min() >= 0 and values.max() <= white):
        raise ValueError(f"its pixels are not between 0 and {white}")
    return Image.fromarray(np.rint(values * (255 / white)).astype(np.uint8))


def _opaque(image: Image.Image, mode: str) -> Image.Image:
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == mode else image.convert(mode)
