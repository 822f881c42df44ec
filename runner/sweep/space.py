"""A sweep as it was typed: its settings, its axes and the checked config of each job."""

import contextlib
import hashlib
import itertools
import json
import math
import random
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from runner.config import SWEEP_SECTIONS, Config, key_of, overridden
from runner.config.compose import Composer, RunConfig
from runner.config.keys import declared
from runner.config.older import without_older
from runner.config.overrides import Override, parse
from runner.config.resume import as_meant, identity, with_secrets
from runner.errors import ConfigError, listed
from runner.redaction import redact_override
from runner.store import FORMAT
from runner.sweep.axes import MOST_JOBS, Axis, Choices, Interval, axis

_MOST_CORNERS = 128


class Space:
    """What a sweep's jobs may be. Relative paths in `overrides` start from `project`."""

    def __init__(
        self,
        composer: Composer,
        overrides: Sequence[Override],
        search: Config,
        project: Path,
        stored_format: int = FORMAT,
    ) -> None:
        self._format = stored_format
        self._composer, self._project = composer, project
        self._metric = search.get("metric")
        self.is_grid = search["kind"] == "grid"
        self.name: str | None = None
        own = [item for item in overrides if not item.is_hydras]
        own = [item for item in own if item.path[0] not in SWEEP_SECTIONS]
        self._named = [item for item in own if item.key == "name"]
        with contextlib.chdir(project):
            last = {item.key: item for item in own if item.key != "name"}
            self.axes: dict[str, Axis] = {k: axis(v, composer.catalog) for k, v in last.items()}
        self.seeds: list[int] = []
        if not self.is_grid and "seed" in self.axes:
            # The best seed says nothing about a setting, so seeds are repeated and not searched.
            if isinstance(seeds := self.axes["seed"], Interval):
                raise ConfigError("Seeds are repeated, not searched. List them, as in seed=0,1,2.")
            self.seeds = [item.value for item in seeds.values]
            self.axes["seed"] = Choices(seeds.values[:1])
        for key, item in self.axes.items():
            if isinstance(item, Interval) and not item.whole and self._takes_no_fraction(item):
                self.axes[key] = item.as_whole()

    def request(self, overrides: Iterable[Override], *, drop: bool = True) -> RunConfig:
        """One job. Its overrides repeat it alone, so the sweep's name is not among them."""
        overrides = list(overrides)
        if self._metric:
            metric = parse([f"checkpoint.metric={self._metric}"])
            if any(o.key == "checkpoint.metric" and o.value != self._metric for o in overrides):
                raise ConfigError(
                    "search.metric picks the best checkpoint too. Drop checkpoint.metric."
                )
            overrides = [o for o in overrides if o.key != "checkpoint.metric"] + metric
        with contextlib.chdir(self._project):
            request = as_meant(self._composer.request(overrides, drop=drop), self._format)
        if request.config["strategy"]["kind"] == "multi_worker":
            raise ConfigError(
                "A sweep gives each job one process, so it can't use strategy=multi_worker. "
                "Use strategy=mirrored, or sweep.engine=ray for several machines."
            )
        if preset_name := request.config["name"]:
            self.name = preset_name
            return RunConfig(request.config | {"name": None}, [*request.overrides, "name=null"])
        return request

    def with_seed(self, request: RunConfig, seed: int) -> RunConfig:
        """A job with another seed. It is composed anew, since other keys may refer to the seed."""
        again = self.request(parse(overridden(request.overrides, [f"seed={seed}"])))
        return RunConfig(with_secrets(again.config, request.config), again.overrides)

    def repeats(self, requests: Iterable[RunConfig], seeds: Sequence[int]) -> list[RunConfig]:
        """Each distinct config among these, once for each seed."""
        distinct = {tuple(overridden(each.overrides, ["seed=0"])): each for each in requests}
        return [self.with_seed(request, seed) for request in distinct.values() for seed in seeds]

    def describe(self) -> Iterator[tuple[str, str]]:
        """Each swept key with its values, in words."""
        for key, item in self.axes.items():
            if isinstance(item, Interval):
                yield key, f"{item.low:g} to {item.high:g}" + ", on a log scale" * item.log
            elif len(item.values) > 1:
                yield key, listed(redact_override(v.text).partition("=")[2] for v in item.values)

    def checked_requests(self) -> list[RunConfig]:
        """Every job of a grid. For a search, jobs at the corners of its space."""
        combinations = self._grid() if self.is_grid else self._corners()
        requests = [self.request(combination) for combination in combinations]
        used = {key_of(text) for r in requests for text in r.overrides}
        if unused := self.axes.keys() - used:
            # No job has the key, so it is a mistake. Without `drop`, the composer says which.
            kept = set(requests[0].overrides)
            self.request(
                (o for o in combinations[0] if o.key in unused or redact_override(o.text) in kept),
                drop=False,
            )
        for seed in self.seeds:
            self.with_seed(requests[0], seed)
        if self._named:
            named = self._composer.request([*combinations[0], *self._named], drop=True)
            self.name = named.config["name"]
        unique: dict[str, RunConfig] = {}
        for request in requests:
            unique.setdefault(identity(request.config), request)
        return list(unique.values())

    def identity(self, requests: Iterable[RunConfig], search: Config) -> str:
        """Equal for two commands that ask for the same sweep, whatever it runs on."""
        jobs = sorted(identity(request.config) for request in requests)
        method = {
            key: value for key, value in without_older(search, "search").items() if key != "trials"
        }
        # A search's requests are only the corners of its space.
        inside = sorted(
            redact_override(one.text)
            for item in (() if self.is_grid else self.axes.values())
            if isinstance(item, Interval) or len(item.values) > 1
            for one in ([item.override] if isinstance(item, Interval) else item.values)
        )
        asked = json.dumps([jobs, method, self.seeds, inside])
        return hashlib.sha256(asked.encode()).hexdigest()[:16]

    def _takes_no_fraction(self, interval: Interval) -> bool:
        """Hydra makes floats of an interval's ends, so only the key can say that it is a count."""
        others = [item.values[0] for item in self.axes.values() if isinstance(item, Choices)]

        def takes(number: float) -> bool:
            try:
                self.request([*others, interval.exactly(number)])
            except ConfigError:
                return False
            return True

        first = math.ceil(interval.low)
        return first + 1 <= interval.high and takes(first + 1) and not takes(first + 0.5)

    def _grid(self) -> list[tuple[Override, ...]]:
        values = []
        for item in self.axes.values():
            if isinstance(item, Interval):
                raise ConfigError(
                    f"A grid can't list {item.override.text}. Add search=tpe or search=random, or "
                    "use range(A,B,STEP) or logspace(A,B,COUNT)."
                )
            values.append(item.values)
        if (count := math.prod(map(len, values))) > MOST_JOBS:
            raise ConfigError(
                f"That is {count:,} jobs, and a sweep takes {MOST_JOBS:,}. "
                "Sweep fewer values, or add search=tpe."
            )
        return list(itertools.product(*values))

    def _corners(self) -> list[tuple[Override, ...]]:
        values = [_extremes(item) for item in self.axes.values()]
        if all(len(each) == 1 for each in values):
            raise ConfigError(
                "There is nothing to search. Add a key with several values, such as "
                "'optimizer.learning_rate=tag(log,interval(1e-5,1))'."
            )
        if math.prod(map(len, values)) <= _MOST_CORNERS:
            return list(itertools.product(*values))
        # Too many to check them all, so each value is checked in some company.
        count, draw = max(_MOST_CORNERS, *map(len, values)), random.Random(0)
        columns = [list(itertools.islice(itertools.cycle(each), count)) for each in values]
        return list(zip(*(draw.sample(column, count) for column in columns), strict=True))


def refuse_swept_settings(overrides: Iterable[Override]) -> None:
    """Refuse several values for a key that holds for the whole sweep."""
    for item in overrides:
        whole_sweeps = item.path[0] in SWEEP_SECTIONS or item.key == "name"
        whole_sweeps |= not declared(item.key).identifies
        if item.is_sweep and (whole_sweeps or item.is_hydras):
            raise ConfigError(f"{item.key} holds for the whole sweep, so it takes one value.")


def _extremes(item: Axis) -> list[Override]:
    if isinstance(item, Interval):
        return item.ends()
    if item.is_ordered:
        return [pick(item.values, key=lambda o: o.value) for pick in (min, max)]
    return item.values
