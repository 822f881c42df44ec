"""Turns a file's bytes into text."""

import logging
import math

from charset_normalizer import from_bytes

from runner.errors import ConfigError

log = logging.getLogger(__name__)

_UNICODE = ["utf_8", "utf_16", "utf_32"]
# By charset-normalizer's measure, other scripts are more garbled than this as Windows-1252.
_MOST_CHAOS = 0.5


def decode(data: bytes, file: str, encoding: str | None = None, usual: str | None = None) -> str:
    """The text of `data` in `encoding`, without a byte-order mark.

    With no encoding it is Unicode if it can be, and otherwise `usual` or Windows-1252.
    """
    try:
        if encoding:
            return data.decode(encoding).removeprefix("\ufeff")
        known = [*_UNICODE, usual or "cp1252"]
        found = from_bytes(data, threshold=math.inf, cp_isolation=known, preemptive_behaviour=False)
        # The library's own ranking now and then puts Windows-1252 above valid UTF-8.
        for match in sorted(found, key=lambda match: match.encoding not in _UNICODE):
            if match.encoding in _UNICODE or usual:
                return str(match).removeprefix("\ufeff")
            if match.chaos <= _MOST_CHAOS:
                log.warning("%s is read as Windows-1252. If it isn't, set data.encoding.", file)
                return str(match)
    except UnicodeError:
        pass
    raise ConfigError(
        f"{file} is not {encoding or 'UTF-8'} text. Save it as UTF-8, or set data.encoding, such "
        "as cp1252, cp1251, shift_jis, gb18030 or utf-16-le."
    )
