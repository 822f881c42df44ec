"""Keeps secrets out of everything that is stored or shown.

A value from the environment is shown as the interpolation that asked for it. A typed one is hidden
if its key names a secret, or if it is a URL's user part or signature.
"""

import re
from typing import Any

HIDDEN = "***"
# In a dictionary of a config: the values that came from the environment, as they were written.
FROM_ENV = "_from_env_"

_KEY = re.compile(
    r"(^|[._-])(password|passwd|passphrase|pwd|secret|auth|authorization|credentials?|cookie"
    r"|(api|access|secret|private|account|license)[_-]?key|(db|user|admin|proxy|smtp)[_-]?pass"
    r"|(auth|access|api|bearer|bot|git\w*|gh|hf|hub|refresh|sas|session|slack|tracking)[_-]?token)$"
    r"|(^|\.)token$",
    re.IGNORECASE,
)
# Greedy up to the last @, because passwords are often typed without percent-encoding. For the
# same reason, one may hold spaces where the URL is a whole value and not part of a sentence.
_USER_IN_TEXT = re.compile(r"(://)([^\s:/]*:\S*|[^\s:/?#]+)(?=@)")
_USER_IN_URL = re.compile(r"\A([\w+]+://)([^\s:/]*:.*)(?=@)", re.DOTALL)
PASSWORD_IN_URL = re.compile(r"\A([\w+]+://[^\s:/]*:)(.+)(?=@)", re.DOTALL)
# What is already hidden is left alone, or the quote that closes it in a command would go too.
_QUERY = re.compile(
    r"([?&;](?:[\w-]*(?:password|pwd|token|secret|api[_-]?key|signature|credential)|sig|key|auth)=)"
    r"(?!\*{3}'(?!\S))([^\s&]+)",
    re.IGNORECASE,
)
# One entry of a dictionary in an override, as in {user:me,password:x}.
_ENTRY = re.compile(r"""(\$\{[^{}]*\})|([\w.-]+)(\s*:\s*)('[^']*'|"[^"]*"|(?:\$\{.*?\}|[^,{}])+)""")
# Nothing may follow it that could be a typed password.
_INTERPOLATION = re.compile(r"\$\{.*\}(?!:(?!x-oauth-basic\Z).)[^{}]*\Z")
_SHORTEST_SECRET = 4

# Each secret or value from the environment that this process has seen, and what stands for it.
_seen: dict[str, str] = {}


def remember(value: object, written: str) -> None:
    """Have `redact_text` show `written` wherever this value turns up."""
    if isinstance(value, str) and len(value) >= _SHORTEST_SECRET:
        _seen[value] = written


def redact_text(text: str) -> str:
    """An error's text, without values from the environment or the secrets of URLs."""
    if _seen:
        longest_first = "|".join(map(re.escape, sorted(_seen, key=len, reverse=True)))
        text = re.sub(longest_first, lambda found: _seen[found[0]], text)
    return redact_urls(text)


def redact_urls(text: str) -> str:
    """Any text, without the user parts and signatures of its URLs."""
    return _QUERY.sub(_hide, _USER_IN_TEXT.sub(_hide, text))


def redact(value: Any, key: str = "") -> Any:
    """A copy of a config, or of one of its values, as it may be stored or shown."""
    if isinstance(value, dict):
        written = value | value.get(FROM_ENV, {})
        return {name: redact(item, str(name)) for name, item in written.items()}
    if isinstance(value, list):
        return [redact(item, key) for item in value]
    if value is not None and not isinstance(value, bool) and _KEY.search(key):
        return value if _INTERPOLATION.search(str(value)) else HIDDEN
    return redact_urls(_USER_IN_URL.sub(_hide, value)) if isinstance(value, str) else value


def is_hidden(value: Any, key: str = "") -> bool:
    """Whether `redact` has taken a secret out of this value. Stars that were typed don't count."""
    if isinstance(value, dict):
        return any(is_hidden(item, str(name)) for name, item in value.items())
    if isinstance(value, list):
        return any(is_hidden(item, key) for item in value)
    if not isinstance(value, str) or HIDDEN not in value:
        return False
    return bool(redact(filled := value.replace(HIDDEN, "x"), key) != filled)


def redact_override(override: str) -> str:
    """A typed `key=value`, as it may be stored or shown."""
    key, equals, value = override.partition("=")
    if not equals:
        return redact(override)
    if value.startswith(("{", "[{")) and not _KEY.search(key):
        value = _ENTRY.sub(lambda e: e[1] or e[2] + e[3] + redact(e[4], e[2]), value)
    bare = value.lstrip("'\"")
    if (shown := redact(bare, key.lstrip("+~"))) == HIDDEN:
        return f"{key}={HIDDEN}"
    return f"{key}={value.removesuffix(bare)}{shown}"


def _hide(found: re.Match[str]) -> str:
    return found[0] if _INTERPOLATION.search(found[2]) else found[1] + HIDDEN
