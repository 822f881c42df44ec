"""The values that a swept key takes."""

import glob
import itertools
import math
import os
import random
from dataclasses import dataclass, replace

from hydra.core.override_parser import types
from hydra.errors import HydraException

from runner.config.catalog import Catalog
from runner.config.edit import Editor
from runner.config.overrides import Override, Texts, is_text, parse
from runner.errors import ConfigError, listed

MOST_JOBS = 10_000


@dataclass(frozen=True)
class Choices:
    """One override for each value. A key that isn't swept has one."""

    values: list[Override]

    @property
    def is_ordered(self) -> bool:
        """Whether the values are numbers, so that neighbours can be expected to do alike."""
        return len(self.values) > 2 and all(type(v.value) in (int, float) for v in self.values)


@dataclass(frozen=True)
class Interval:
    """A range that a search draws from: on a `log` scale or not, of `whole` numbers or not."""

    override: Override
    low: float
    high: float
    log: bool
    whole: bool

    def at(self, number: float) -> Override:
        """The override for a number, rounded so that the trial's command is easy to read."""
        narrow = not self.log and self.high - self.low < abs(self.high) / 10
        value = round(number) if self.whole else float(f"{number:.{8 if narrow else 4}g}")
        return self.exactly(value)

    def exactly(self, number: float) -> Override:
        """The override for a number as it is."""
        return _with(self.override, repr(number))

    def as_whole(self) -> "Interval":
        """The whole numbers within it."""
        return replace(self, low=math.ceil(self.low), high=math.floor(self.high), whole=True)

    def ends(self) -> list[Override]:
        """Overrides just inside the ends, so that `interval(0,1)` suits a key that bars both."""
        margin = 0 if self.whole or self.log else (self.high - self.low) / 1000
        return [self.at(self.low + margin), self.at(self.high - margin)]


Axis = Choices | Interval


def axis(override: Override, catalog: Catalog) -> Axis:
    """The values that an override gives its key."""
    value = override.value
    if not override.is_sweep:
        return Choices([override])
    if isinstance(value, types.IntervalSweep):
        return _interval(override, value)
    if "log" in getattr(value, "tags", ()):
        raise ConfigError(
            f"In {override.text}, tag(log,…) needs an interval. "
            "For a grid, use logspace(A,B,COUNT)."
        )
    texts = _globbed(override, catalog) if isinstance(value, types.Glob) else _texts(override)
    if not texts or "" in texts:
        raise ConfigError(f"{override.text} gives no value, or an empty one.")
    if getattr(value, "shuffle", False):
        random.Random(0).shuffle(texts)  # Seeded, so that the same command is the same sweep.
    return Choices([_with(override, text) for text in dict.fromkeys(texts)])


def _interval(override: Override, value: types.IntervalSweep) -> Interval:
    low, high, log = value.start, value.end, "log" in value.tags
    assert low is not None and high is not None
    if not (-math.inf < low < high < math.inf) or (log and low <= 0):
        raise ConfigError(
            f"{override.text} needs finite ends in rising order, and with log both above 0."
        )
    return Interval(override, low, high, log, whole=isinstance(low, int))


def _texts(override: Override) -> list[str]:
    value = override.value
    if isinstance(value, Texts):
        return list(value.texts)
    if isinstance(value, types.ChoiceSweep):
        as_typed = is_text(override.key)
        return [
            item if as_typed and isinstance(item, str) else types.Transformer.str(item)
            for item in value.list
        ]
    try:
        numbers = list(itertools.islice(value.range(), MOST_JOBS + 1))
    except (ValueError, ArithmeticError, HydraException):
        raise ConfigError(f"{override.text} needs finite ends and a step other than 0.") from None
    if len(numbers) > MOST_JOBS:
        raise ConfigError(
            f"{override.text} has over {MOST_JOBS:,} values. Search an interval(A,B) instead."
        )
    # Sums of floats end in digits that nobody typed, as 0.30000000000000004 does.
    return [repr(n if isinstance(n, int) else float(f"{n:.12g}")) for n in numbers]


def _globbed(override: Override, catalog: Catalog) -> list[str]:
    """A group's choices, or for a path the files that match."""
    pattern: types.Glob = override.value
    group = Editor({}, catalog).group_at(override.path)
    if group or override.key == "experiment":
        names = sorted(catalog.files(group or "experiment"))
        if not (found := pattern.filter(names)):
            raise ConfigError(f"{override.text} matches nothing. Choose from: {listed(names, 24)}.")
        return found
    if not override.key.endswith("path"):
        raise ConfigError(f"glob() is for config groups and paths, and {override.key} is neither.")
    patterns = (os.path.expanduser(text) for text in pattern.include)  # noqa: PTH111
    files = sorted(file for text in patterns for file in glob.glob(text))  # noqa: PTH207
    if not (found := replace(pattern, include=["*"]).filter(files)):
        raise ConfigError(f"{override.text} matches no file.")
    return found


def _with(override: Override, text: str) -> Override:
    return parse([f"{override.prefix}{override.key}={text}"])[0]
