"""A text file's content as UTF-8 with plain line ends, however it was packed and encoded."""

import codecs
import gzip
import logging
import re
import zlib
from pathlib import Path

from runner.data.table.dialect import MAX_LINE_BYTES, Dialect
from runner.errors import ConfigError

log = logging.getLogger(__name__)

_BLOCK = 2**22
# UTF-32 first: its little-endian mark starts with UTF-16's.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
_OTHER_FORMATS = {
    rb"PK\x03\x04": "a workbook or a zip archive",
    rb"\xd0\xcf\x11\xe0": "an Excel workbook",
    rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|\x1f\x8b": "compressed in a way other than by one gzip",
    rb"PAR1\x15": "Parquet inside gzip",
    rb"%PDF-": "a PDF",
    rb"(?i)\s*<(!doctype|html|\?xml)": "a web page or XML",
    rb'\s*(\[\s*)?\{\s*"': "JSON",
    rb"version https://git-lfs": "a Git LFS pointer whose data was never pulled",
}


def utf8(path: Path, dialect: Dialect, usual: Dialect) -> bytes:
    data = _unpacked(path, dialect.max_megabytes)
    for start, what in _OTHER_FORMATS.items():
        if re.match(start, data[:256]):
            raise ConfigError(f"{path.name} is {what}. Save it as CSV, TSV or Parquet.")
    data = _recoded(data, path.name, dialect.encoding, usual.encoding)
    if len(re.findall(rb"[\x01-\x08\x0e-\x19]", data[:4096])) > 40:
        raise ConfigError(f"{path.name} is not text. Give a CSV, TSV or Parquet file.")
    data = data.removeprefix(codecs.BOM_UTF8).removesuffix(b"\x1a")
    for old, new in ((b"\0", b""), (b"\r\r\n", b"\n"), (b"\r\n", b"\n"), (b"\r", b"\n")):
        data = data.replace(old, new)
    _check_lines(data, path.name)
    return data


def too_large(name: str, megabytes: int) -> ConfigError:
    return ConfigError(
        f"{name} holds more than {megabytes:,} MB once decompressed. "
        "If there is memory for it, raise data.max_megabytes."
    )


def _unpacked(path: Path, megabytes: int) -> bytes:
    limit = megabytes * 2**20
    with path.open("rb") as file:
        if file.peek(2)[:2] != b"\x1f\x8b":  # By content: browsers unzip and keep the name.
            if path.stat().st_size > limit:
                raise too_large(path.name, megabytes)
            return file.read()
        try:
            with gzip.open(file) as stream:
                size = 0
                while block := stream.read(_BLOCK):  # Measured first, so that none of it is kept.
                    if (size := size + len(block)) > limit:
                        raise too_large(path.name, megabytes)
                stream.seek(0)
                return stream.read(size)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise ConfigError(
                f"{path.name} is a damaged gzip file ({error}). Copy it again."
            ) from None


def _recoded(data: bytes, name: str, given: str | None, usual: str | None) -> bytes:
    encoding = next((e for mark, e in _MARKS.items() if data.startswith(mark)), given)
    encoding = encoding or _unmarked_utf16(data[:4096])
    if not encoding:
        if data.isascii():
            return data
        try:
            data.decode()
            return data
        except UnicodeDecodeError as error:
            encoding = usual or _windows(data, error.start, name)
    try:
        return data.decode(encoding).encode()
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise ConfigError(
            f"Line {line:,} of {name} is not {encoding} text. "
            "Save the file as UTF-8, or set data.encoding."
        ) from None


def _unmarked_utf16(start: bytes) -> str | None:
    even, odd = start[::2].count(0), start[1::2].count(0)
    if max(even, odd) > len(start) / 5 and min(even, odd) < max(even, odd) / 4:
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def _windows(data: bytes, first_bad: int, name: str) -> str:
    """Western text has accents here and there. Other scripts' encodings have runs of high bytes."""
    line = data.count(b"\n", 0, first_bad) + 1
    sample = data[max(first_bad - 2**16, 0) : first_bad + 2**16]
    runs = [len(run) for run in re.findall(rb"[\x80-\xff]+", sample)]
    if sum(length for length in runs if length > 2) > sum(runs) / 3:
        raise ConfigError(
            f"{name} is not UTF-8 (see line {line:,}), and doesn't look like Windows-1252. Save "
            "it as UTF-8, or set data.encoding, such as cp1251, shift_jis, gb18030 or cp949."
        )
    if re.search(rb"\xc3[\xa0-\xbc]", sample):  # A small accented letter in UTF-8.
        raise ConfigError(
            f"{name} is partly UTF-8, but line {line:,} is not. "
            "Save all of it as UTF-8, or set data.encoding."
        )
    log.warning("%s is not UTF-8, so it is read as Windows-1252. Else set data.encoding.", name)
    return "cp1252"


def _check_lines(data: bytes, name: str) -> None:
    start = 0
    while len(data) - start > MAX_LINE_BYTES:
        if (end := data.rfind(b"\n", start, start + MAX_LINE_BYTES + 1)) < 0:
            line = data.count(b"\n", 0, start) + 1
            raise ConfigError(
                f"Line {line:,} of {name} is longer than the limit of "
                f"{MAX_LINE_BYTES // 2**20} MB. Save wider data as arrays, for data=npz."
            )
        start = end + 1
