"""Ranks the configurations of each cohort by their mean score over seeds."""

import enum
import re
from collections import Counter
from collections.abc import Sequence
from statistics import mean

from runner.analysis.compare import groups, statistics
from runner.analysis.compare.cohorts import Cohort
from runner.analysis.compare.groups import Group, Result, as_shown
from runner.errors import ConfigError

_HIGHER = {"accuracy", "r2", "auc", "f1", "precision", "recall", "speed"}
_HIGHER |= {"return", "reward", "diversity", "iou"}
_LOWER = {"loss", "error", "entropy", "perplexity", "mse", "rmse", "mae", "huber", "std"}
_LOWER |= {"frechet", "chamfer", "kl", "reconstruction"}


class Tier(enum.IntEnum):
    """Only within a tier does the mean decide. Surviving seeds would flatter an unstable group."""

    COMPLETE = 0
    UNFINISHED = 1
    UNSTABLE = 2
    UNSCORED = 3


class Row:
    """One configuration. `scores`, by seed, has the runs that its mean is over."""

    def __init__(self, results: Group, keys: Sequence[str], metric: str) -> None:
        self.results = results
        self.settings = {k: results[0].settings[k] for k in keys if k in results[0].settings}
        self.names = ", ".join(filter(None, (result.summary.get("name") for result in results)))
        shown = " ".join(f"{key}={as_shown(value)}" for key, value in self.settings.items())
        self.label = shown or self.names or "all runs"

        scored = {r.seed: score for r in results if (score := r.score(metric)) is not None}
        usable = [r for r in results if r.seed in scored and r.status not in ("diverged", "failed")]
        finished = [result for result in usable if result.status == "finished"]
        self._counted = finished or usable
        self.scores = {result.seed: scored[result.seed] for result in self._counted}
        self.estimate = self.spread(metric)
        self.final = self.spread(metric, "last").mean
        self.seconds = mean(result.summary["seconds"] for result in self._counted or results)
        # The run to repeat is the lowest seed that counted, since the best would be a lucky one.
        self.example = (self._counted or results)[0]

        self.problems = Counter(_problem(r, metric) for r in results if r not in finished)
        self.unstable = (self.problems["diverged"] + self.problems["nan"]) / len(results)
        self.tier = Tier.COMPLETE if finished else Tier.UNFINISHED
        if self.unstable or not usable:
            self.tier = Tier.UNSTABLE if usable else Tier.UNSCORED
        self.difference: statistics.Difference | None = None
        self.tied_with_best = False

    def spread(self, metric: str, when: str = "") -> statistics.Estimate:
        """The estimate of any metric over the runs that count. Empty if one of them lacks it."""
        known = [at for one in self._counted if (at := one.score(metric, when)) is not None]
        return statistics.estimate(known if len(known) == len(self._counted) else [])


class Ranking:
    """A cohort's rows, best first. `keys` are the settings that differ between them.

    `others` are further metrics to show, and `rivals` the other rows of the leader's tier.
    """

    def __init__(self, cohort: Cohort, maximize: bool, others: Sequence[str] = ()) -> None:
        self.metric, self.scope = cohort.metric, cohort.scope
        self.maximize, self.others, self.sign = maximize, others, 1 if maximize else -1
        grouped = groups.by_settings(cohort.results)
        self.keys = groups.distinguishing_keys(grouped)
        self.rows = sorted(
            (Row(group, self.keys, self.metric) for group in grouped),
            key=lambda row: (row.tier, row.unstable, -self.sign * (row.estimate.mean or 0)),
        )
        # A baseline and an overlap belong to the data, but an older run has recorded neither.
        summaries = (result.summary for result in cohort.results)
        self.summary = max(summaries, key=lambda one: ("overlap" in one, bool(one.get("baseline"))))
        self.baseline: float | None = self.summary.get("baseline", {}).get(self.metric)
        self.leader, *rest = self.rows
        self.leader.tied_with_best = bool(self.leader.scores)
        for row in rest:
            if row.scores:
                row.difference = statistics.difference(row.scores, self.leader.scores)
        self.rivals = [row for row in rest if row.scores and row.tier == self.leader.tier]
        gaps = [row.difference for row in self.rivals if row.difference]
        for row, worse in zip(self.rivals, statistics.behind(gaps, maximize=maximize), strict=True):
            row.tied_with_best = not worse
        self.has_winner = bool(self.rivals) and not any(r.tied_with_best for r in self.rivals)

    def no_better_than_guessing(self, row: Row) -> bool:
        """Whether the row's mean is at or behind the score of always guessing the same."""
        if self.baseline is None or row.estimate.mean is None:
            return False
        return self.sign * (row.estimate.mean - self.baseline) < 1e-6


def higher_is_better(metric: str, results: Sequence[Result]) -> bool:
    """From the runs' own main metric, or else from the words in the name, whatever the split."""
    stem = metric.partition("/")[2] or metric
    for result in results:
        if (result.summary.get("metric") or "").partition("/")[2] == stem:
            return bool(result.summary["maximize"])
    words = set(re.split(r"[/_@]", metric))
    if words & (_LOWER | _HIGHER):
        return not words & _LOWER
    raise ConfigError(f"Is a higher {metric} better? Add --maximize or --minimize.")


def _problem(result: Result, metric: str) -> str:
    if result.status != "finished":
        return result.status
    return "nan" if metric in result.metrics else "unscored"
