"""Sorts runs into groups that differ only in seed, and finds the settings that set groups apart."""

import functools
import hashlib
import json
import logging
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from runner.analysis.wording import metric_without_validation
from runner.config import AUTO_RATE, Config, flatten, key_of
from runner.config.keys import declared
from runner.config.older import with_todays_defaults
from runner.errors import ConfigError
from runner.runs.find import created
from runner.runs.run import Run, Sweep

log = logging.getLogger(__name__)

# A setting that stands for a digest of the data, so that runs on an edited file are no repeats.
CONTENT = "content"
_DIGESTS = (CONTENT, "fit.model_digest")


@dataclass(frozen=True, eq=False)
class Result:
    """A run as it was when it was read. `settings` has its config's dotted keys."""

    run: Run
    summary: dict[str, Any]
    seed: int
    settings: Config

    @property
    def status(self) -> str:
        """As in the summary."""
        return str(self.summary["status"])

    @functools.cached_property
    def metrics(self) -> dict[str, float | None]:
        """Each metric at the best checkpoint if it was measured there, else at the last step."""
        return self.summary["metrics"] | (self.summary["best"] or {}).get("metrics", {})

    @functools.cached_property
    def loss(self) -> Config:
        """The settings of the loss."""
        return {k: v for k, v in self.settings.items() if re.match(r"loss\b|fit\.loss", k)}

    def score(self, metric: str, when: str = "") -> float | None:
        """The value in `metrics`, or else at the `best` checkpoint or `last` step, if finite."""
        record = self.summary if when == "last" else self.summary["best"] or {"metrics": {}}
        value = (record["metrics"] if when else self.metrics).get(metric)
        return float(value) if isinstance(value, int | float) and math.isfinite(value) else None


Group = list[Result]


def read(runs: Iterable[Run]) -> list[Result]:
    """Oldest first. A damaged folder is named and passed over."""
    results, changes = [], functools.cache(_changes)
    for run in {run.dir: run for run in runs}.values():
        try:
            summary, config, changed = run.summary, run.config, changes(run.dir.parent)
        except ConfigError as error:
            log.warning("%s", error)
            continue
        # A job that failed before its first step has recorded none of these.
        summary |= {"overrides": [], "metrics": {}, "best": None, "seconds": 0.0} | summary
        flat = flatten(with_todays_defaults(config, summary["overrides"])) | changed
        settings = {k: v for k, v in flat.items() if not declared(k).incidental}
        if config["task"]["kind"] == "fit":
            del settings["train.steps"]  # It follows from the call.
        if (search := summary.get("rate_search")) and search["rate"] == settings.get(AUTO_RATE):
            settings[AUTO_RATE] = "auto"  # Its seeds are repeats, whatever rates they found.
        if metric := metric_without_validation(summary):
            summary |= {"metric": metric, "maximize": False}
        if fork := config.get("fork"):  # Its past sets it apart from a run of the same settings.
            settings["fork"] = f"{fork['origin']}@{fork['step']}"
        content = signature([summary.get("data"), summary.get("grouped", False)])
        if script := config["script"]:
            # Its data, and what it works out from that, may differ from seed to seed.
            content = signature(summary.get("script", {}).get("code"))
            summary["data"] = summary["data"] and {"script": Path(script).name}
            if run.sweep:
                settings = {k: v for k, v in settings.items() if not k.startswith("fit.")}
        settings[CONTENT] = hashlib.sha256(content.encode()).hexdigest()[:8]
        results.append(Result(run, summary, config.get("seed", 0), settings))
    built = [result for result in results if result.summary.get("data")]
    results = [each if each.summary.get("data") else _as_if_built(each, built) for each in results]
    return sorted(results, key=lambda result: created(result.summary))


def by_settings(results: Iterable[Result]) -> list[Group]:
    """One run for each seed. A repeat is no new evidence: the furthest and newest counts."""
    groups: dict[str, dict[int, Result]] = {}
    for result in results:
        seeds = groups.setdefault(signature(result.settings), {})
        while _is_another_start(result, seeds.get(result.seed, result)):
            result = replace(result, seed=result.seed + 2**64)
        if _progress(result) >= _progress(seeds.get(result.seed, result)):
            seeds[result.seed] = result
    return [[seeds[seed] for seed in sorted(seeds)] for seeds in groups.values()]


def distinguishing_keys(groups: Sequence[Group]) -> list[str]:
    """The keys that differ, less those that only follow from another, such as Adam's `beta_1`."""
    settings = [
        {key: signature(value) for key, value in group[0].settings.items()} for group in groups
    ]
    typed = {key_of(text) for group in groups for r in group for text in r.summary["overrides"]}
    keys = list({key: None for each in settings for key in each})
    differing = [key for key in keys if len({each.get(key) for each in settings}) > 1]

    def follows_from(key: str, others: Sequence[str]) -> bool:
        seen: dict[tuple[str | None, ...], str | None] = {}
        return all(
            seen.setdefault(tuple(map(each.get, others)), each.get(key)) == each.get(key)
            for each in settings
        )

    chosen = [key for key in differing if key not in _DIGESTS and not declared(key).planned]

    def tells(key: str) -> bool:
        if key in typed and len({each[key] for each in settings if key in each}) > 1:
            return True
        above = [other for other in differing if key.startswith(f"{other}.")]
        above += [k for k in differing if key.startswith("fit.") and k.startswith("args.")]
        if key == "fit.model_digest":
            return not follows_from(key, above + [k for k in chosen if k.startswith("fit.")])
        return not follows_from(key, above if key in chosen else chosen)

    return list(filter(tells, differing))


def as_typed(value: Any) -> str:
    """A config value as it would stand in an override."""
    if isinstance(value, list):
        return f"[{','.join(map(as_typed, value))}]"
    return value if isinstance(value, str) else json.dumps(value, default=str)


def as_shown(value: Any) -> str:
    """A search draws numbers with 17 digits. The command that repeats a run keeps them all."""
    return f"{value:.6g}" if isinstance(value, float) else as_typed(value)


def signature(value: Any) -> str:
    """Equal for equal settings, whatever their order, and whether 1 or 1.0 was typed."""
    if isinstance(value, dict):
        return repr(sorted((key, signature(item)) for key, item in value.items()))
    if isinstance(value, list):
        return repr([signature(item) for item in value])
    return repr(int(value) if isinstance(value, float) and value.is_integer() else value)


def _changes(folder: Path) -> Config:
    """What resumes have changed in a sweep.

    Jobs that had ended never took those on, and are still seeds of the same configuration.
    """
    if not (Sweep.holds(folder) and (texts := Sweep(folder).summary.get("changes"))):
        return {}
    from runner.config.overrides import parse
    from runner.config.resume import LENGTHS

    changed: Config = {}
    for change in parse(texts):
        if change.key in LENGTHS:  # Either replaces the other.
            changed |= dict.fromkeys(LENGTHS)
        changed[change.key] = change.value
    return changed


def _as_if_built(job: Result, built: Sequence[Result]) -> Result:
    """A job that failed while it was being built never read its data or fixed its defaults.

    It takes those from the run most like it, so that it counts as a failure of that configuration.
    """

    def source(result: Result) -> Config:
        starts = ("data", "task", "script")
        return {k: v for k, v in result.settings.items() if k.startswith(starts)}

    own = source(job)
    if not (peers := [result for result in built if source(result) == own]):
        return job
    peer = max(peers, key=lambda r: sum(r.settings.get(k) == v for k, v in job.settings.items()))
    fixed = {
        key: value
        for key, value in peer.settings.items()
        if key == CONTENT
        or (declared(key).planned and job.settings.get(key, 0) is None)
        or (key.partition(".")[0] == "loss" and job.settings.get("loss") == "auto")
        or (key == "train.steps" and job.settings.get("train.epochs"))
    }
    summary = job.summary | {key: peer.summary.get(key, False) for key in ("data", "grouped")}
    if job.settings["script"]:  # Only its overrides are known. The rest was for its fit to say.
        typed = [f"{key_of(text)}." for text in job.summary["overrides"]]
        own = {k: v for k, v in job.settings.items() if f"{k}.".startswith(tuple(typed))}
        peer = max(peers, key=lambda r: sum(r.settings.get(k) == v for k, v in own.items()))
        return Result(job.run, summary, job.seed, peer.settings | own)
    return Result(job.run, summary, job.seed, job.settings | fixed)


def _is_another_start(result: Result, other: Result) -> bool:
    """A program may set one seed and then build many models, each with other first weights."""
    weights = {one.summary.get("weights_sha256") for one in (result, other)}
    have_ended = _progress(result)[0] and _progress(other)[0]
    return have_ended and len(weights) > 1 and not result.run.has_command


def _progress(result: Result) -> tuple[bool, int]:
    return result.status in ("finished", "diverged"), result.summary.get("step", 0)
