"""The types of config values. A rule returns the value in its standard form, or rejects it."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from runner.config import is_option
from runner.terminal import expanded

FLOAT32_MAX = 3.4e38
FLOAT32_MIN = 1.2e-38


@dataclass(frozen=True)
class Rule:
    """The values that a key takes.

    `convert` returns a value in its standard form, and raises ValueError or TypeError for one that
    isn't `expected`. `is_open` is false for numbers and choices, which can't be secrets.
    """

    expected: str
    convert: Callable[[Any], Any]
    is_open: bool = True

    def __or__(self, other: "Rule") -> "Rule":
        def either(value: Any) -> Any:
            try:
                return self.convert(value)
            except (ValueError, TypeError):
                return other.convert(value)

        return Rule(f"{self.expected}, or {other.expected}", either, self.is_open or other.is_open)


def _require(condition: bool, value: Any) -> Any:
    if not condition:
        raise ValueError(value)
    return value


def number(expected: str, test: Callable[[float], bool] = lambda _: True) -> Rule:
    """A rule for numbers that float32 can hold and that pass `test`."""

    def convert(value: Any) -> float:
        _require(type(value) in (int, float) and abs(value) <= FLOAT32_MAX, value)
        # Smaller numbers become 0 on the device, so they are judged as 0.
        return _require(test(value if abs(value) >= FLOAT32_MIN else 0), float(value))

    return Rule(expected, convert, is_open=False)


def whole(minimum: int, maximum: int = 2**31 - 1) -> Rule:
    """A rule for whole numbers in a range, both ends included."""

    def convert(value: Any) -> int:
        _require(type(value) in (int, float) and minimum <= value <= maximum, value)
        return _require(value == int(value), int(value))  # 1e6 is a fine number of steps.

    limit = f" to {maximum:,}" if maximum < 2**31 - 1 else " up"
    return Rule(f"a whole number from {minimum}{limit}", convert, is_open=False)


def one_of(*words: str | int) -> Rule:
    """A rule for one of these words or whole numbers."""

    def convert(value: Any) -> Any:
        return _require(type(value) in (str, int) and value in words, value)

    return Rule(" or ".join(map(str, words)), convert, is_open=False)


def matching(expected: str, pattern: str, *, is_open: bool = True) -> Rule:
    """A rule for text that a regular expression matches in full."""
    return Rule(expected, lambda v: _require(bool(re.fullmatch(pattern, v)), v), is_open)


def list_of(item: Rule) -> Rule:
    """A rule for a list whose entries each obey `item`."""

    def convert(value: Any) -> list[Any]:
        return [item.convert(entry) for entry in _require(isinstance(value, list), value)]

    return Rule(f"a list in brackets, each {item.expected}", convert, item.is_open)


def mapping_to(item: Rule) -> Rule:
    """A rule for a dictionary whose values each obey `item`."""

    def convert(value: Any) -> dict[str, Any]:
        entries = _require(isinstance(value, dict), value)
        return {str(k): item.convert(v) if is_option(str(k)) else v for k, v in entries.items()}

    return Rule(f"a mapping whose values are {item.expected}", convert)


def _text(value: Any) -> str:
    return _require(type(value) in (str, int, float) and value != "", str(value))


def _path(value: Any) -> str:
    """A URL, which a user's own code may read, stays as it is."""
    text = _text(value)
    return text if re.match(r"[\w+]+://", text) else str(expanded(text).absolute())


def _pattern(value: Any) -> str:
    try:
        return re.compile(_text(value)).pattern
    except re.error as error:
        raise ValueError(value) from error


def _duration(value: Any) -> float:
    if isinstance(value, str):
        if re.fullmatch(r"\d+:\d\d:\d\d", value):
            value = "{}h{}m{}s".format(*value.split(":"))
        _require(bool(re.fullmatch(r"(\d+(\.\d+)?[dhms])+", value)), value)
        units = {"d": 86400, "h": 3600, "m": 60, "s": 1}
        value = math.fsum(float(n) * units[u] for n, u in re.findall(r"([\d.]+)(\w)", value))
    return float(POSITIVE.convert(value))


def _component(value: Any) -> dict[str, Any]:
    return _require(isinstance(value, dict) and isinstance(value.get("_target_"), str), value)


ANY = Rule("any value", lambda value: value)
NULL = Rule("null", lambda value: _require(value is None, value), is_open=False)
FLAG = Rule("true or false", lambda value: _require(isinstance(value, bool), value), is_open=False)
TEXT = Rule("text", _text)
NAME = Rule("a name", _text, is_open=False)
COMPONENT = Rule("a mapping with a _target_", _component)
PATH = Rule("a path", _path)
PATTERN = Rule("a regular expression", _pattern)
DURATION = Rule("seconds, or a time such as 90s, 1h30m or 01:30:00", _duration, is_open=False)
NUMBER = number("a finite number")
POSITIVE = number("a finite number above 0", lambda x: x > 0)
NON_NEGATIVE = number("a finite number, 0 or more", lambda x: x >= 0)
NON_POSITIVE = number("a finite number, 0 or less", lambda x: x <= 0)
FRACTION = number("a number from 0 to 1", lambda x: 0 <= x <= 1)
BELOW_ONE = number("a number from 0 to below 1", lambda x: 0 <= x < 1)
INSIDE_UNIT = number("a number above 0 and below 1", lambda x: 0 < x < 1)
COUNT = whole(1)
