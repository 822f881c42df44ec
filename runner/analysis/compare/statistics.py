"""Means over seeds, and which differences between them are more than luck."""

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import mean, stdev

from scipy import stats

LEVEL = 0.05

Interval = tuple[float, float]


@dataclass(frozen=True)
class Estimate:
    """A mean with its sample standard deviation and t interval. One value has neither."""

    mean: float | None = None
    std: float | None = None
    interval: Interval | None = None


@dataclass(frozen=True)
class Difference:
    """A rival's mean less the leader's. `p` is two-sided, or None with too few seeds."""

    mean: float
    interval: Interval | None = None
    p: float | None = None
    paired: bool = False


def estimate(values: Sequence[float]) -> Estimate:
    """As much of an estimate as there are values for."""
    if len(values) < 2:
        return Estimate(values[0] if values else None)
    middle, std = mean(values), stdev(values)
    half = float(stats.t.isf(LEVEL / 2, len(values) - 1)) * std / math.sqrt(len(values))
    return Estimate(middle, std, (middle - half, middle + half))


def difference(rival: Mapping[int, float], leader: Mapping[int, float]) -> Difference:
    """From each one's score by seed: a paired t-test on the seeds they share, or else Welch's."""
    gaps = [rival[seed] - leader[seed] for seed in rival if seed in leader]
    samples = list(rival.values()), list(leader.values())
    rounding = 1e-6 * max(map(abs, samples[0] + samples[1]))
    # An accuracy moves in whole examples, so two gaps are often equal by chance. The paired test
    # would take that for certainty.
    paired = len(gaps) > 2 or (len(gaps) == 2 and stdev(gaps) > rounding)
    gap = mean(gaps) if paired else mean(samples[0]) - mean(samples[1])
    if min(map(len, samples)) < 2:
        return Difference(gap)
    with warnings.catch_warnings(action="ignore"):  # Of scores that no seed changes.
        test = stats.ttest_1samp(gaps, 0) if paired else stats.ttest_ind(*samples, equal_var=False)
        low, high = (
            gap if math.isnan(x) else float(x) for x in test.confidence_interval(1 - LEVEL)
        )
    return Difference(
        gap, (low, high), 1 if math.isnan(test.pvalue) else float(test.pvalue), paired
    )


def behind(differences: Sequence[Difference], *, maximize: bool) -> list[bool]:
    """Which rivals the seeds show to be worse than the leader, by Hochberg's step-up rule.

    The leader stands alone only if it beats every rival at the two-sided level. That needs no
    further correction, though the leader was picked for being ahead: each added rival is one more
    test that it has to pass.
    """
    sign = 1 if maximize else -1
    ps = [d.p if d.p is not None and sign * d.mean < 0 else 1.0 for d in differences]
    largest_first = enumerate(sorted(ps, reverse=True), start=1)
    bar = next((p for place, p in largest_first if p <= LEVEL / place), -1.0)
    return [p <= bar for p in ps]
