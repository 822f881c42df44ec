"""Ranks groups of runs, keeping apart those whose scores don't measure the same thing."""

import enum
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from runner.analysis.compare import groups, statistics
from runner.analysis.compare.groups import Group, Result, as_shown, as_typed, signature
from runner.analysis.compare.statistics import Difference, Estimate
from runner.config import Config
from runner.errors import ConfigError, listed, suggest

_HIGHER = {"accuracy", "r2", "auc", "f1", "precision", "recall", "speed"}
_HIGHER |= {"return", "reward", "diversity"}
_LOWER = {"loss", "error", "entropy", "perplexity", "mse", "rmse", "mae", "huber", "std"}
_LOWER |= {"frechet", "chamfer", "kl", "reconstruction"}
# The keys that decide which examples a run is scored on, given the content of its data.
_SPLIT = ("data.val_fraction", "data.split_seed", "data.group", "data.time")
_SOURCE = ("task", "task.env", "data", "data.target", "data.weight", *_SPLIT)


class Tier(enum.IntEnum):
    """Only within a tier does the mean decide. Surviving seeds would flatter an unstable group."""

    COMPLETE = 0
    UNFINISHED = 1
    UNSTABLE = 2
    UNSCORED = 3


@dataclass
class Row:
    """One configuration. `scores`, by seed, has the runs that its mean is over."""

    results: Group
    settings: Config
    scores: dict[int, float]
    tier: Tier
    mishaps: Counter[str]
    estimate: Estimate | None
    final: float | None
    seconds: float
    difference: Difference | None = None
    tied_with_best: bool = False

    @property
    def overrides(self) -> list[str]:
        return [f"{key}={as_typed(value)}" for key, value in self.settings.items()]

    @property
    def names(self) -> str:
        return ", ".join(filter(None, (result.summary.get("name") for result in self.results)))

    @property
    def label(self) -> str:
        shown = " ".join(f"{key}={as_shown(value)}" for key, value in self.settings.items())
        return shown or self.names or "all runs"

    @property
    def example(self) -> Result:
        """The run to repeat: the lowest seed that counted, since the best would be a lucky one."""
        return next((r for r in self.results if r.seed in self.scores), self.results[0])


@dataclass
class Ranking:
    """Rows that can be compared, best first. `scope` says what sets them apart from any others."""

    metric: str
    maximize: bool
    keys: list[str]
    rows: list[Row]
    scope: str = ""


@dataclass
class Comparison:
    rankings: list[Ranking]
    warnings: list[str] = field(default_factory=list)


def compare(
    results: Sequence[Result], metric: str | None = None, maximize: bool | None = None
) -> Comparison:
    """Without a metric, each ranking goes by the one that picked its runs' best checkpoints."""
    known = sorted({name for result in results for name in result.summary["metrics"]})
    if metric and known and metric not in known:
        raise ConfigError(f"None of these runs has the metric {metric}. {suggest(metric, known)}")
    cohorts = _cohorts(results, metric)
    grounds = [ground for ground, _, _ in cohorts]
    apart = [key for key in {k: 0 for g in grounds for k in g} if _varies(grounds, key)]
    # Fingerprints are long, so they are shown only where no key tells the rankings apart.
    shown = [key for key in apart if "[" not in key]
    if len({signature([ground.get(key) for key in shown]) for ground in grounds}) < len(grounds):
        shown = apart
    comparison = Comparison([])
    for ground, name, members in cohorts:
        ranking = _rank(members, name, _direction(name, results) if maximize is None else maximize)
        path = members[0].settings.get("data.path") if any("[" in k for k in apart) else None
        scope = {"data.path": path} | {key: ground.get(key) for key in shown}
        ranking.scope = ", ".join(f"{k}={as_typed(v)}" for k, v in scope.items() if v is not None)
        comparison.rankings.append(ranking)
        comparison.warnings += _cautions(ranking, members)
    if len(cohorts) > 1:
        kinds = {_kind_of_difference(key): None for key in apart}
        comparison.warnings.insert(
            0, f"These runs have different {listed(kinds)}, so they are ranked apart."
        )
    return comparison


def _cohorts(
    results: Sequence[Result], metric: str | None
) -> list[tuple[Config, str, list[Result]]]:
    """Runs whose scores mean the same, with what they have in common and their metric."""
    cohorts = []
    for ground, members in _split([(_test_set(result), result) for result in results]):
        mains = Counter(filter(None, (result.summary.get("metric") for result in members)))
        name = metric or next(iter(dict(mains.most_common(1))), "val/loss")
        # Accuracy means the same under any loss. The loss itself doesn't.
        losses = [(_loss(r) if _is_loss(name, members) else {}, r) for r in members]
        cohorts += [(ground | loss, name, alike) for loss, alike in _split(losses)]
    return sorted(cohorts, key=lambda cohort: -len(cohort[2]))


def _split(pairs: Sequence[tuple[Config, Result]]) -> list[tuple[Config, list[Result]]]:
    parts: dict[str, tuple[Config, list[Result]]] = {}
    for ground, result in pairs:
        parts.setdefault(signature(ground), (ground, []))[1].append(result)
    return list(parts.values())


def _test_set(result: Result) -> Config:
    """What a run is scored on. The data's content counts, not its path."""
    source = {key: result.settings[key] for key in _SOURCE if key in result.settings}
    fingerprint = dict(result.summary.get("data") or {})
    if "task.env" in source:  # A return means the same, however its policy was learned.
        del source["task"]
        fingerprint.pop("demonstrations", None)
    return source | {f"data[{part}]": text for part, text in fingerprint.items()}


def _loss(result: Result) -> Config:
    return {k: v for k, v in result.settings.items() if k.partition(".")[0] == "loss"}


def _is_loss(metric: str, results: Sequence[Result]) -> bool:
    stem = metric.partition("/")[2]
    return "loss" in metric or (
        metric.startswith("train/") and any(stem in _loss(r).values() for r in results)
    )


def _varies(grounds: Sequence[Config], key: str) -> bool:
    return len({signature(ground.get(key)) for ground in grounds}) > 1


def _kind_of_difference(key: str) -> str:
    if key in _SPLIT:
        return "splits"
    return {"task": "tasks", "loss": "losses"}.get(key.partition(".")[0], "data")


def _direction(metric: str, results: Sequence[Result]) -> bool:
    """Whether higher is better. What holds for `val/x` holds for `test/x` and `train/x`."""
    stem = metric.partition("/")[2] or metric
    for result in results:
        if (result.summary.get("metric") or "").partition("/")[2] == stem:
            return bool(result.summary["maximize"])
    words = set(re.split(r"[/_@]", metric))
    if words & (_LOWER | _HIGHER):
        return not words & _LOWER
    raise ConfigError(f"Is a higher {metric} better? Add --maximize or --minimize.")


def _rank(results: Sequence[Result], metric: str, maximize: bool) -> Ranking:
    grouped = groups.by_settings(results)
    keys = groups.telling_keys(grouped)
    sign = -1 if maximize else 1
    rows = sorted(
        (_row(group, keys, metric) for group in grouped),
        key=lambda row: (
            row.tier,
            (row.mishaps["diverged"] + row.mishaps["nan"]) / len(row.results),
            sign * row.estimate.mean if row.estimate else 0,
        ),
    )
    leader, *others = rows
    leader.tied_with_best = bool(leader.scores)
    for row in others:
        if row.scores:
            row.difference = statistics.difference(row.scores, leader.scores)
    rivals = [(row, row.difference) for row in others if row.difference and row.tier == leader.tier]
    worse = statistics.behind([difference for _, difference in rivals], maximize=maximize)
    for (row, _), is_worse in zip(rivals, worse, strict=True):
        row.tied_with_best = not is_worse
    return Ranking(metric, maximize, keys, rows)


def _row(group: Group, keys: Sequence[str], metric: str) -> Row:
    scored = [(r, score) for r in group if (score := r.score(metric)) is not None]
    finished = [(r, score) for r, score in scored if r.status == "finished"]
    counted = finished or [pair for pair in scored if pair[0].status not in ("diverged", "failed")]
    mishaps = Counter(
        result.status
        if result.status != "finished"
        else ("nan" if metric in result.summary["metrics"] else "unscored")
        for result in group
        if result.status != "finished" or result.score(metric) is None
    )
    if not counted:
        tier = Tier.UNSCORED
    elif mishaps["diverged"] or mishaps["nan"]:
        tier = Tier.UNSTABLE
    else:
        tier = Tier.COMPLETE if finished else Tier.UNFINISHED
    finals = [value for result, _ in counted if (value := result.final(metric)) is not None]
    timed = [result for result, _ in counted] or group
    return Row(
        results=group,
        settings={key: group[0].settings[key] for key in keys if key in group[0].settings},
        scores={result.seed: score for result, score in counted},
        tier=tier,
        mishaps=mishaps,
        estimate=statistics.estimate([score for _, score in counted]) if counted else None,
        final=statistics.estimate(finals).mean if finals and len(finals) == len(counted) else None,
        seconds=sum(result.summary["seconds"] for result in timed) / len(timed),
    )


def _cautions(ranking: Ranking, results: Sequence[Result]) -> list[str]:
    cautions = []
    if len(_split([(_loss(result), result) for result in results])) > 1:
        cautions.append(
            f"These runs have different losses. {ranking.metric} compares them fairly, "
            "but their loss values and curves can't be compared."
        )
    if repeats := len(results) - sum(len(row.results) for row in ranking.rows):
        cautions.append(
            f"Left out as repeats of another run's settings and seed: {repeats} of {len(results)}."
        )
    return cautions
