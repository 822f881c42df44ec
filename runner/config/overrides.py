"""Reads `key=value` arguments, in Hydra's grammar but with paths and patterns typed as they are."""

import functools
import math
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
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
    r"|script|args\..+"
)
# A script's argument is text, unless Python writes that number just as it was typed.
_PLAIN_NUMBER = re.compile(r"0|-?[1-9]\d{0,8}|-?([1-9]\d{0,5}\.|0\.(?!0000))\d{0,8}[1-9]")
_SWEEP_FUNCTION = re.compile(r"(range|choice|interval|glob|tag|sort|shuffle|logspace)\(")
# These say where a sweep is kept, so they have one value, commas and all.
_NEVER_SPLIT = ("name", "output_dir", "tracking.")
_MOST_POINTS = 10_000


@dataclass
class Texts(types.Sweep):
    """A sweep over values that are outside Hydra's grammar, each as it was typed."""

    texts: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Override:
    """One argument. `prefix` is Hydra's: `+` adds a key and `~` removes one."""

    text: str
    prefix: str
    key: str
    value: Any = field(hash=False)

    @property
    def path(self) -> tuple[str, ...]:
        """The parts of the dotted key."""
        for start in ("tracking.tags.", "args."):  # The names in these may hold dots.
            if self.key.startswith(start):
                return tuple(self.key.split(".", start.count(".")))
        return tuple(self.key.split("."))

    @property
    def is_hydras(self) -> bool:
        """Whether it sets Hydra's own config, and not ours."""
        return self.key.startswith(("hydra.", "hydra/"))

    @property
    def is_sweep(self) -> bool:
        """Whether it gives several values."""
        return isinstance(self.value, types.Sweep | types.Glob)


def parse(arguments: Iterable[str], *, sweep: bool = False) -> list[Override]:
    """Read typed arguments. With `sweep`, a value may be one of Hydra's sweep objects."""
    if isinstance(arguments, str):
        raise ConfigError(f"Give overrides as a list, such as {arguments.split()}.")
    return [_parse(text, sweep) for text in arguments]


def _parse(text: str, sweep: bool) -> Override:
    shape = _SHAPE.fullmatch(text)
    if text.endswith(".py") and "=" not in text:
        raise ConfigError(f"Can't read the argument {text!r}. Did you mean script={text}?")
    if not shape or (shape["value"] is None and shape["prefix"] != "~"):
        raise ConfigError(
            f"Can't read the argument {redact_override(text)!r}. "
            "Write key=value, such as optimizer=adam, with no spaces around the =."
        )
    prefix, key, typed = shape["prefix"] or "", shape["key"], shape["value"]
    if typed is None or typed == "null":
        return Override(text, prefix, key, None)
    may_sweep = sweep and not key.startswith(_NEVER_SPLIT)
    is_function = bool(_SWEEP_FUNCTION.match(typed))
    as_typed = is_text(key) and not (key.startswith("args.") and _PLAIN_NUMBER.fullmatch(typed))
    if as_typed and typed[:1] not in "'\"" and not (may_sweep and is_function):
        return Override(text, prefix, key, _split(typed) if may_sweep else typed)
    try:
        value = _plain(parser().parse_override(f"key={typed}").value())
    except (ValueError, RecursionError):
        raise ConfigError(f"The value of {key} is too long, or nested too deeply.") from None
    except HydraException as error:
        if is_function:
            raise ConfigError(f"Can't read {text}: {str(error).splitlines()[0]}") from None
        # Outside the grammar, so it is text. The key's type decides if that will do.
        value = _split(typed) if may_sweep else typed
    override = Override(text, prefix, key, value)
    if override.is_sweep and not sweep:
        raise ConfigError(
            f"{redact_override(text)} gives several values. Add -m to sweep over them, "
            f"or write '{key}=[…]' for a list."
        )
    return override


def is_text(key: str) -> bool:
    """Whether the key's value is taken as it is typed."""
    return bool(_TEXT_KEY.fullmatch(key)) and key != "data.exclude"


@functools.cache
def parser() -> OverridesParser:
    """Hydra's parser of overrides, with `logspace` added."""
    hydras = OverridesParser.create()
    hydras.functions.register("logspace", _logspace)
    return hydras


def _logspace(start: int | float, stop: int | float, count: int) -> types.ChoiceSweep:
    """`count` values at equal ratios, both ends included, to four significant digits."""
    if not (0 < start < math.inf and 0 < stop < math.inf and 2 <= count <= _MOST_POINTS):
        raise ValueError(
            f"give the first and last values, both above 0, and a count from 2 to {_MOST_POINTS}, "
            "as in logspace(1e-5,1,11)"
        )
    inner = (start * (stop / start) ** (i / (count - 1)) for i in range(1, count - 1))
    return types.ChoiceSweep(list=[start, *(float(f"{x:.4g}") for x in inner), stop])


def _split(typed: str) -> Texts | str:
    """At commas outside brackets, as in the pattern `a{1,2}`. A file's own name stays whole."""
    texts, depth = [""], 0
    for character in typed:
        depth += (character in "([{") - (character in ")]}")
        if character == "," and depth == 0:
            texts.append("")
        else:
            texts[-1] += character
    is_file = os.path.exists(os.path.expanduser(typed))  # noqa: PTH110, PTH111 (Path's can raise.)
    return typed if len(texts) == 1 or is_file else Texts(texts=texts)


def _plain(value: Any) -> Any:
    if isinstance(value, types.QuotedString):
        return value.text
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if isinstance(value, dict):
        return {_plain(key): _plain(item) for key, item in value.items()}
    return value
