"""Keeps passwords and tokens out of everything that is stored or shown."""

import re
from typing import Any

HIDDEN = "***"

_KEY = re.compile(
    r"(^|[_-])(password|passwd|secret|(api|access|secret)_?key|(auth|access|api|hf)_token)$|^token$",
    re.IGNORECASE,
)
# Greedy up to the last @, because passwords are often typed without percent-encoding.
_URL_PASSWORD = re.compile(r"(://[^\s:/@]*:)\S+(?=@)")
_URL_QUERY = re.compile(r"([?&](?:password|pwd|token|access_token|secret)=)[^\s&]+", re.IGNORECASE)


def redact_text(text: str) -> str:
    """Hide the passwords of any URLs in `text`."""
    return _URL_QUERY.sub(rf"\1{HIDDEN}", _URL_PASSWORD.sub(rf"\1{HIDDEN}", text))


def redact(value: Any, key: str = "") -> Any:
    """A copy of a config, or of one of its values, with secrets hidden."""
    if isinstance(value, dict):
        return {name: redact(item, str(name)) for name, item in value.items()}
    if isinstance(value, list):
        return [redact(item, key) for item in value]
    if value is not None and not isinstance(value, bool) and _KEY.search(key):
        return HIDDEN
    return redact_text(value) if isinstance(value, str) else value


def redact_override(override: str) -> str:
    key, equals, value = override.partition("=")
    return key + equals + redact(value, key.rpartition(".")[2].lstrip("+")) if equals else key
