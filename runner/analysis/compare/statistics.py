"""Means over seeds, and which differences between them are more than luck."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

# scipy.stats has the same distribution, and takes twice as long to import.
from scipy.special import stdtr, stdtrit

LEVEL = 0.05

Interval = tuple[float, float]


@dataclass(frozen=True)
class Estimate:
    """A mean with its sample standard deviation and t interval. One value has neither."""

    mean: float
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
    mean = math.fsum(value / len(values) for value in values)
    if len(values) < 2:
        return Estimate(mean)
    std = _std(values)
    return Estimate(mean, std, _interval(mean, std / math.sqrt(len(values)), len(values) - 1))


def difference(rival: Mapping[int, float], leader: Mapping[int, float]) -> Difference:
    """From each one's score by seed: a paired t-test on the seeds they share, or else Welch's."""
    gaps = [rival[seed] - leader[seed] for seed in rival if seed in leader]
    rounding = 1e-6 * max(map(abs, [*rival.values(), *leader.values()]))
    # An accuracy moves in whole examples, so two gaps are often equal by chance. The paired test
    # would take that for certainty.
    if len(gaps) > 2 or (len(gaps) == 2 and _std(gaps) > rounding):
        error = _std(gaps) / math.sqrt(len(gaps))
        return _t_test(estimate(gaps).mean, error, len(gaps) - 1, paired=True)
    samples = [list(rival.values()), list(leader.values())]
    mean = estimate(samples[0]).mean - estimate(samples[1]).mean
    if min(map(len, samples)) < 2:
        return Difference(mean)
    errors = [_std(sample) / math.sqrt(len(sample)) for sample in samples]
    error = math.hypot(*errors)
    shares = [(each / error) ** 2 if error else 0.5 for each in errors]
    freedom = 1 / sum(share**2 / (len(s) - 1) for share, s in zip(shares, samples, strict=True))
    return _t_test(mean, error, freedom, paired=False)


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


def _std(values: Sequence[float]) -> float:
    # Measured from one of the values, so equal values give exactly 0. hypot can't overflow.
    shifted = [value - values[0] for value in values]
    mean = math.fsum(value / len(values) for value in shifted)
    return math.hypot(*(value - mean for value in shifted)) / math.sqrt(len(values) - 1)


def _t_test(mean: float, error: float, freedom: float, *, paired: bool) -> Difference:
    p = 2 * float(stdtr(freedom, -abs(mean) / error)) if error else float(mean == 0)
    return Difference(mean, _interval(mean, error, freedom), p, paired)


def _interval(mean: float, error: float, freedom: float) -> Interval:
    half = float(stdtrit(freedom, 1 - LEVEL / 2)) * error
    return mean - half, mean + half
