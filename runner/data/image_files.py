"""Reads one image file. Training and prediction share this, so they see the same pixels."""

import contextlib
import hashlib
import re
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from runner.errors import ConfigError

File = IO[bytes] | Path | str

MAX_PIXELS = 120_000_000
SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".webp"),
    *(".tif", ".tiff", ".ppm", ".pgm", ".pbm"),
}
# The content picks the decoder, so a PNG named .jpg is read. Pillow has many more, and some of
# those run other programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF", "PPM")
_ORIENTATION = 0x0112
_LUMA = np.array([[0.299], [0.587], [0.114]], np.float32)

# Its own limit warns a little below ours, and it remarks on metadata that we don't use.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
warnings.filterwarnings("ignore", ".*(EXIF|Metadata|Truncated File)", module="PIL.TiffImagePlugin")


class Header(NamedTuple):
    """An image's size and channels. `bits` is 16 for any depth above 8."""

    height: int
    width: int
    channels: int
    bits: int


def read_image(
    file: File, input_shape: Sequence[int], bits: int = 8, fit: dict[str, Any] | None = None
) -> np.ndarray:
    """Return an image upright, on white, and stretched to (height, width, channels).

    Pixels run from 0 to 255: as uint8, or with `bits=16` as float32, which loses no level.
    `fit` is how a hub model's publisher resizes it instead.
    """
    height, width, channels = input_shape
    with _opened(file) as image:
        if not fit:  # A JPEG decodes several times faster at a reduced scale.
            image.draft(None, (2 * max(height, width),) * 2)
        if bits == 16 and _is_deep(image):
            pixels = _deep_pixels(image, file)
            if pixels.shape[2] != channels:
                pixels = pixels.repeat(3, axis=2) if channels == 3 else pixels @ _LUMA
            planes = [Image.fromarray(pixels[..., i]) for i in range(channels)]
        else:
            ImageOps.exif_transpose(image, in_place=True)
            planes = [_opaque(_eight_bits(image), "L" if channels == 1 else "RGB")]
        resized = [_resized(plane, width, height, **fit or {}) for plane in planes]
        return np.dstack([*map(np.asarray, resized)]).astype(np.float32 if bits == 16 else np.uint8)


def _resized(
    image: Image.Image,
    width: int,
    height: int,
    resample: int = Image.Resampling.BILINEAR,
    crop: float | None = None,
) -> Image.Image:
    """With `crop`, the middle, which takes up that share of the shorter side."""
    if not crop:
        return image.resize((width, height), resample)
    shorter = int(max(width, height) / crop)
    across, down = (int(shorter * side / min(image.size)) for side in image.size)
    left, top = round((across - width) / 2), round((down - height) / 2)
    return image.resize((across, down), resample).crop((left, top, left + width, top + height))


def examine(file: Path) -> tuple[Header, bytes]:
    """Decode all of an image to see that it is whole. Return its upright size, and its SHA-256."""
    if not file.is_file():  # A link to nothing, or a pipe, which would block.
        raise ConfigError(f"Can't read the image {file}: it is not a file. Remove it.")
    with _opened(file) as image, file.open("rb") as content:
        (width, height), mode, deep = image.size, image.mode, _is_deep(image)
        image.draft(None, (1, 1))
        image.load()
        if image.format != "TIFF" and image.getexif().get(_ORIENTATION) in (5, 6, 7, 8):
            width, height = height, width  # Pillow does this itself for a TIFF.
        _eight_bits(image)
        channels = 1 if mode[0] in "1LIF" and mode != "LAB" else 3
        digest = hashlib.file_digest(content, "sha256").digest()
        return Header(height, width, channels, 16 if deep else 8), digest


def is_image(name: str) -> bool:
    """Return whether a file's name ends as that of an image that can be read."""
    return name[name.rfind(".") :].lower() in SUFFIXES


@contextlib.contextmanager
def _opened(file: File) -> Iterator[Image.Image]:
    too_large = f"it has more than {MAX_PIXELS:,} pixels"
    try:
        with Image.open(file, formats=_FORMATS) as image:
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
            f"Can't read the image {file}: {reason}. Replace it or remove it."
        ) from None


def _is_deep(image: Image.Image) -> bool:
    """Only before it is decoded: Pillow opens 16-bit colour as RGB, and shows it in the decoder."""
    return image.mode.startswith(("I", "F")) or any(
        re.search("RGB.?;16[BLN]", str(tile[3])) for tile in getattr(image, "tile", ())
    )


def _deep_pixels(image: Image.Image, file: File) -> np.ndarray:
    """Upright and on white, as float32 from 0 to 255, with a last axis for the channels."""
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith(("I", "F")):
        return _grey_levels(image)[..., None].astype(np.float32)
    # Pillow keeps only each value's high byte. Told the opposite byte order, it keeps the low one.
    with Image.open(file, formats=_FORMATS) as low:
        low.tile = [tile._replace(args=_other_byte_order(tile.args)) for tile in low.tile]
        ImageOps.exif_transpose(low, in_place=True)
        pixels = (256 * np.asarray(image, np.float32) + np.asarray(low)) / 257
    alpha = pixels[..., 3:] / 255 if image.mode == "RGBA" else 1
    return pixels[..., :3] * alpha + 255 * (1 - alpha)


def _other_byte_order(args: Any) -> Any:
    if isinstance(args, tuple):
        return (_other_byte_order(args[0]), *args[1:])
    return args[:-1] + ("L" if args.endswith("B") else "B")


def _grey_levels(image: Image.Image) -> np.ndarray:
    """Pillow's own conversion cuts deeper pixels off at 255, which makes most images white."""
    values, white = np.asarray(image), 1 if image.mode == "F" else 65535
    if not (values.min() >= 0 and values.max() <= white):
        raise ValueError(f"its pixels are not between 0 and {white}")
    return values * (255 / white)


def _eight_bits(image: Image.Image) -> Image.Image:
    if not image.mode.startswith(("I", "F")):
        return image
    return Image.fromarray(np.rint(_grey_levels(image)).astype(np.uint8))


def _opaque(image: Image.Image, mode: str) -> Image.Image:
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == mode else image.convert(mode)
