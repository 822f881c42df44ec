"""The keys that `data=csv` adds to those of other sources."""

import re
from typing import Any

from runner.config import rules as r

_SEPARATORS = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "space": " ", "pipe": "|"}
_DECIMALS = {".": "point", ",": "comma"}


def _word(value: Any) -> Any:
    if type(value) not in (str, int, float, bool):
        raise TypeError(value)
    return value


def _words(value: Any) -> Any:
    """Hydra's grammar has no room for `[Mass (g),Sex]`, which therefore arrives as text."""
    if isinstance(value, str) and (inside := re.fullmatch(r"\[(.*)\]", value)):
        return [word.strip().strip("'\"") for word in inside[1].split(",")]
    return [_word(item) for item in value] if isinstance(value, list) else _word(value)


def _separator(value: Any) -> str:
    separator = _SEPARATORS.get(value, value)
    if len(separator) != 1 or not separator.isascii() or separator in '"\r\n\0':
        raise ValueError(value)
    return str(separator)


def _encoding(value: Any) -> str:
    try:
        "a".encode(value)
    except LookupError as error:
        raise ValueError(value) from error
    return str(value)


_COLUMN = r.Rule("a column's name or position", _word) | r.NULL
_COLUMNS = r.Rule("a column's name or position, or a list of them in brackets", _words) | r.NULL
_DECIMAL = r.one_of("point", "comma")

SECTIONS: dict[str, dict[str, r.Rule]] = {
    "data": {
        "val_path": r.PATH | r.NULL,
        "test_path": r.PATH | r.NULL,
        **dict.fromkeys(("target", "features", "exclude"), _COLUMNS),
        **dict.fromkeys(("numbers", "categories", "dates"), _COLUMNS),
        **dict.fromkeys(("weight", "group", "time"), _COLUMN),
        "top_categories": r.whole(1, 1000) | r.NULL,
        "match_case": r.FLAG,
        "header": r.FLAG | r.Rule("the header's line number", r.COUNT.convert),
        "separator": r.Rule("comma, semicolon, tab, space or one character", _separator) | r.NULL,
        "decimal": r.Rule(_DECIMAL.expected, lambda v: _DECIMAL.convert(_DECIMALS.get(v, v)))
        | r.NULL,
        "date_order": r.one_of("dmy", "mdy") | r.NULL,
        "encoding": r.Rule("a text encoding such as cp1252 or shift_jis", _encoding) | r.NULL,
        "missing": r.Rule("a list of words in brackets", _words) | r.NULL,
        "max_megabytes": r.COUNT,
    },
}
