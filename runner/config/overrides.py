"""Reads `key=value` arguments, in Hydra's grammar but with paths and patterns typed as they are."""

import functools
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from hydra.core.override_parser import types
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from runner.errors import ConfigError
from runner.redaction import redact_override

_SHAPE = re.compile(r"(?P<prefix>\+\+|\+|~)?(?P<key>[\w$][\w$./@-]*)(=(?P<value>.*))?", re.DOTALL)
# Values that Hydra would misread: `007` is a name, `[ab]` a pattern, `data(1).npz` a file.
_TEXT_KEY = re.compile(
    r"name|output_dir|tracking\.(uri|experiment|tags\..+)|(.+\.)?(match|exclude|no_decay|\w*path)"
)


@dataclass(frozen=True)
class Override:
    """One argument. `prefix` is Hydra's: `+` adds a key and `~` removes one."""

    text: str
    prefix: str
    key: str
    value: Any

    @property
    def path(self) -> tuple[str, ...]:
        if self.key.startswith("tracking.tags."):  # A tag's own name may hold dots.
            return tuple(self.key.split(".", 2))
        return tuple(self.key.split("."))

    @property
    def is_sweep(self) -> bool:
        return isinstance(self.value, types.Sweep | types.Glob)


def parse(arguments: Iterable[str], *, sweep: bool = False) -> list[Override]:
    """With `sweep`, a value may be one of Hydra's sweep objects."""
    if isinstance(arguments, str):
        raise ConfigError(f"Give overrides as a list, such as {arguments.split()}.")
    return [_parse(text, sweep) for text in arguments]


def _parse(text: str, sweep: bool) -> Override:
    shape = _SHAPE.fullmatch(text)
    if not shape or (shape["value"] is None and shape["prefix"] != "~"):
        raise ConfigError(
            f"Can't read the argument {redact_override(text)!r}. "
            "Write key=value, such as optimizer=adam, with no spaces around the =."
        )
    prefix, key, typed = shape["prefix"] or "", shape["key"], shape["value"]
    if typed is None or typed == "null":
        return Override(text, prefix, key, None)
    if _TEXT_KEY.fullmatch(key) and key != "data.exclude" and typed[:1] not in "'\"":
        several = sweep and "," in typed and key != "name"
        return Override(
            text, prefix, key, types.ChoiceSweep(list=[*typed.split(",")]) if several else typed
        )
    try:
        value = _plain(parser().parse_override(f"key={typed}").value())
    except HydraException as error:
        if re.match(r"(range|choice|interval|glob|tag|sort|shuffle|logspace)\(", typed):
            raise ConfigError(f"Can't read {text}: {str(error).splitlines()[0]}") from None
        value = typed  # Outside the grammar, so it is text. The key's type decides if that will do.
    override = Override(text, prefix, key, value)
    if override.is_sweep and not sweep:
        raise ConfigError(
            f"{redact_override(text)} gives several values. Add -m to sweep over them, "
            f"or write '{key}=[…]' for a list."
        )
    return override


@functools.cache
def parser() -> OverridesParser:
    return OverridesParser.create()


def _plain(value: Any) -> Any:
    if isinstance(value, types.QuotedString):
        return value.text
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if isinstance(value, dict):
        return {_plain(key): _plain(item) for key, item in value.items()}
    return value
