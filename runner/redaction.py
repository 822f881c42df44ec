"""Keeps passwords and tokens out of everything that is stored or shown."""

import re
from typing import Any

HIDDEN = "***"

_KEY = re.compile(
    r"(^|[._-])(password|passwd|secret|(api|access|secret|private)[_-]?key"
    r"|(auth|access|api|bearer|hf|tracking)[_-]token)$|(^|\.)token$",
    re.IGNORECASE,
)
# Greedy up to the last @, because passwords are often typed without percent-encoding. For the
# same reason, one may hold spaces where the URL is a whole value and not part of a sentence.
_PASSWORD_IN_TEXT = re.compile(r"(://[^\s:/]*:)\S+(?=@)")
PASSWORD_IN_URL = re.compile(r"\A([\w+]+://[^\s:/]*:)(.+)(?=@)", re.DOTALL)
# What is already hidden is left alone, or the quote that closes it in a command would go too.
_QUERY = re.compile(
    r"([?&;]\w*(?:password|pwd|token|secret|api_?key)=)(?!\*{3}'(?!\S))[^\s&]+", re.IGNORECASE
)
# One entry of a dictionary in an override, as in {user:me,password:x}.
_ENTRY = re.compile(r"""([\w.-]+)(\s*:\s*)('[^']*'|"[^"]*"|[^,{}]+)""")


def redact_text(text: str) -> str:
    """Hide the passwords of any URLs in `text`."""
    return _QUERY.sub(rf"\1{HIDDEN}", _PASSWORD_IN_TEXT.sub(rf"\1{HIDDEN}", text))


def redact(value: Any, key: str = "") -> Any:
    """A copy of a config, or of one of its values, with secrets hidden."""
    if isinstance(value, dict):
        return {name: redact(item, str(name)) for name, item in value.items()}
    if isinstance(value, list):
        return [redact(item, key) for item in value]
    if value is not None and not isinstance(value, bool) and _KEY.search(key):
        return HIDDEN
    if isinstance(value, str):
        return redact_text(PASSWORD_IN_URL.sub(rf"\1{HIDDEN}", value))
    return value


def redact_override(override: str) -> str:
    key, equals, value = override.partition("=")
    if not equals:
        return redact(override)
    if _KEY.search(key.lstrip("+~")):
        return f"{key}={HIDDEN}"
    if value.startswith("{"):
        value = _ENTRY.sub(lambda entry: entry[1] + entry[2] + redact(entry[3], entry[1]), value)
    bare = value.lstrip("'\"")
    return f"{key}={value.removesuffix(bare)}{redact(bare)}"
