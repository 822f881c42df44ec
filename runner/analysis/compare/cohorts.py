"""Sorts runs into cohorts, within which scores measure the same thing and can be ranked."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from runner.analysis.compare.groups import CONTENT, Result, as_typed, signature
from runner.config import Config
from runner.errors import listed
from runner.terminal import short_path

# The keys that decide which examples a run is scored on, given the content of its data.
_SPLIT: tuple[str, ...] = ("data.val_fraction", "data.split_seed", "data.group", "data.time")
_SPLIT += ("fit.validation_split", "fit.validation_steps")
_DATA = ("task.env", "data", "data.target", "data.weight")
# The settings that may tell the reader which cohort is which, and how many of them are shown.
_SCOPE = ("task", "data.path", *_DATA, *_SPLIT, "data.group_duplicates", "loss", "data.normalize")
_MOST_SHOWN, _LONGEST = 4, 60


@dataclass
class Cohort:
    """`basis` is what its runs' scores depend on. Its keys start with a word for the reader."""

    basis: Config
    results: list[Result]
    scope: str = ""

    @property
    def metric(self) -> str:
        """The metric that it is ranked by."""
        return str(self.basis["metrics"])


def into_cohorts(results: Sequence[Result], metric: str | None) -> list[Cohort]:
    """Largest first. Without a metric, runs go by a main metric that they have in common."""
    cohorts = []
    for on_same_data in _agreeing(results, _examples):
        mains = _main_metrics(on_same_data.results)

        def basis(result: Result, mains: list[str] = mains) -> Config:
            known = (*result.metrics, result.summary.get("metric"))
            own = (name for name in mains if name in known and not _is_compiled(result, name))
            return _examples(result) | _measure(result, metric or next(own, mains[0]))

        cohorts += _agreeing(on_same_data.results, basis)
    cohorts.sort(key=lambda cohort: -len(cohort.results))
    _set_scopes(cohorts)
    return cohorts


def differences(cohorts: Sequence[Cohort]) -> list[str]:
    """The kinds of thing that set the cohorts apart, such as `data` and `splits`."""
    keys = {key: None for cohort in cohorts for key in cohort.basis}
    apart = (k for k in keys if len({signature(c.basis[k]) for c in cohorts if k in c.basis}) > 1)
    return list({key.partition("/")[0]: None for key in apart})


def _agreeing(results: Sequence[Result], basis_of: Callable[[Result], Config]) -> list[Cohort]:
    """A run joins the first cohort that contradicts nothing that is known of it."""
    cohorts: list[Cohort] = []
    for result in results:
        basis = basis_of(result)
        agreeing = (c for c in cohorts if all(c.basis.get(k, v) == v for k, v in basis.items()))
        if not (cohort := next(agreeing, None)):
            cohorts.append(cohort := Cohort({}, []))
        cohort.basis |= basis
        cohort.results.append(result)
    return cohorts


def _examples(result: Result) -> Config:
    """What a run is scored on. The data's content counts, and not its path or who reads it."""
    settings, parts = result.settings, dict(result.summary.get("data") or {})
    parts.pop("demonstrations", None)  # A return means the same, however its policy was learned.
    if settings.get("data") == "csv" and "y_train" in parts:
        # The columns say what a table holds. Which are used, and how, is a setting to compare.
        parts = {part: text for part, text in parts.items() if not part.startswith("x_")}
    basis = {f"data/{key}": settings.get(key) for key in _DATA}
    basis |= {f"data/content/{part}": text for part, text in parts.items()}
    # What `auto` found shows in a table's own splits, which are among the parts.
    basis |= {f"splits/{k}": None if settings.get(k) == "auto" else settings.get(k) for k in _SPLIT}
    basis["splits/grouped"] = result.summary.get("grouped", False)
    if parts:
        basis["splits/given"] = any(part.startswith(("x_val", "y_val")) for part in parts)
    if settings.get("data") == "none" and "task.env" not in settings:
        basis["tasks"] = settings["task"]  # It makes its own problem.
    return basis


def _measure(result: Result, metric: str) -> Config:
    """Accuracy means the same under any task and loss. The loss itself doesn't."""
    split, _, name = metric.partition("/")
    if "loss" not in metric and not (split == "train" and name in result.loss.values()):
        kind = {"metrics/compiled": _is_compiled(result, metric)} if result.metrics else {}
        return {"metrics": metric, **kind}
    basis = {"metrics": metric, "tasks": result.settings["task"], "losses": result.loss}
    if "val/rmse" in result.metrics:  # The loss is that of the scaled targets.
        basis["losses/scale"] = result.settings.get("data.normalize")
    return basis


def _is_compiled(result: Result, metric: str) -> bool:
    """Whether this is a compiled metric that took the name of a score with another meaning."""
    split, _, name = metric.partition("/")
    return f"{split}/runner_{name}" in result.metrics


def _main_metrics(results: Sequence[Result]) -> list[str]:
    """Those that picked the runs' best checkpoints, the most widely comparable first."""
    mains = Counter(filter(None, (result.summary.get("metric") for result in results)))
    recorded = Counter(name for result in results for name in result.metrics)
    order = sorted(mains, key=lambda name: ("loss" in name, -recorded[name], -mains[name]))
    return order or ["val/loss"]


def _set_scopes(cohorts: Sequence[Cohort]) -> None:
    """Name a few settings that tell the cohorts apart, or else their data's digest."""
    shared = [_shared_settings(cohort.results) for cohort in cohorts]
    for cohort, own in zip(cohorts, shared, strict=True):
        keys = [key for key in own if key in _SCOPE or re.match(r"loss\.[a-z]", key)]
        apart = [key for key in keys if any(other.get(key) != own[key] for other in shared)]
        texts = (f"{key}={_shown(key, own[key])}" for key in apart if own[key] is not None)
        short = (text if len(text) <= _LONGEST else f"{text[:24]}…{text[-35:]}" for text in texts)
        cohort.scope = listed(short, _MOST_SHOWN)
    alike = Counter((cohort.metric, cohort.scope) for cohort in cohorts)
    for cohort in cohorts:
        if alike[cohort.metric, cohort.scope] > 1:
            digest = f"{CONTENT}={cohort.results[0].settings[CONTENT]}"
            cohort.scope = listed(filter(None, [cohort.scope, digest]))


def _shown(key: str, value: object) -> str:
    return short_path(Path(str(value))) if key == "data.path" else as_typed(value)


def _shared_settings(results: Sequence[Result]) -> Config:
    first = results[0].settings
    return {k: v for k, v in first.items() if all(r.settings.get(k) == v for r in results)}
