"""The keys that `data=csv` adds to those of other sources."""

import re
from typing import Any

from runner.config import rules as r
from runner.config.keys.key import Key, Keys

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


def _or_auto(rule: r.Rule) -> r.Rule:
    expected = f"auto, none, or {rule.expected}"
    return r.Rule(expected, lambda value: rule.convert(None if value == "none" else value))


_COLUMN = r.Rule("a column's name or position", _word) | r.NULL
_COLUMNS = r.Rule("a column's name or position, or a list of them in brackets", _words) | r.NULL
_DECIMAL = r.one_of("point", "comma")

KEYS: Keys = {
    "target": Key(_COLUMNS, "The column to predict, or a list of numeric ones."),
    "features": Key(_COLUMNS, "The columns to learn from. By default all others."),
    "exclude": Key(_COLUMNS, "Columns to ignore. They aren't parsed, so they may hold anything."),
    "weight": Key(_COLUMN, "A weight of 0 or more for each row, in training and in scores."),
    "group": Key(
        _or_auto(_COLUMN),
        "Rows that share its value stay on one side, and it is not a feature. `auto` finds a "
        "column with many values, each on a few rows that share their target. `none` keeps no "
        "rows together, not even copies.",
        older_default=None,
    ),
    "time": Key(
        _or_auto(_COLUMN),
        "Holds out the latest rows. Rows of one moment stay together. `auto` finds a date by "
        "which the rows are in order, and `none` doesn't look for one.",
        older_default=None,
    ),
    "text": Key(
        _or_auto(_COLUMNS),
        "Columns to learn from by their words. `auto` finds those with free text, and `none` "
        "leaves them out.",
        older=None,
    ),
    "numbers": Key(_COLUMNS, "Columns to read as numbers, whatever is inferred."),
    "categories": Key(_COLUMNS, "Columns to read as categories."),
    "dates": Key(_COLUMNS, "Columns to read as dates."),
    "top_categories": Key(
        r.COUNT | r.NULL, "Keeps this many of a column's commonest. By default all, as far as 1 GB."
    ),
    "match_case": Key(
        r.FLAG | r.one_of("auto"),
        "Whether `Yes`, `yes` and `yes.` are different categories. `auto` merges them, but keeps "
        "codes such as `AA` and `Aa` apart, and asks if a target often has both spellings.",
        older_default=False,
    ),
    "header": Key(
        r.FLAG | r.Rule("the header's line number", r.COUNT.convert),
        "`true` finds it within the first 100 rows, and `false` reads a file without one.",
    ),
    "separator": Key(
        r.Rule("comma, semicolon, tab, space or one character", _separator) | r.NULL,
        "Comma, semicolon, tab and bar are found without it.",
    ),
    "decimal": Key(
        r.Rule(_DECIMAL.expected, lambda v: _DECIMAL.convert(_DECIMALS.get(v, v))) | r.NULL,
        "The decimal mark. By default from the column's values, then from the other columns.",
    ),
    "date_order": Key(
        r.one_of("dmy", "mdy", "ymd") | r.NULL, "By default the order that the dates show."
    ),
    "encoding": Key(
        r.Rule("a text encoding such as cp1252 or shift_jis", _encoding) | r.NULL,
        "By default UTF-8, UTF-16 or UTF-32, and else Windows-1252 with a notice.",
        resumable=True,
    ),
    "missing": Key(r.Rule("a list of words in brackets", _words) | r.NULL, "What means no value."),
    "max_megabytes": Key(r.COUNT, "The largest table that is read.", resumable=True),
}
