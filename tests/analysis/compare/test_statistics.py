import math
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from runner.analysis.compare.statistics import LEVEL, Difference, behind, difference, estimate

SAMPLES = st.tuples(st.integers(0, 1000), st.integers(2, 12), st.integers(2, 12))


def draw(seed, *sizes):
    random = np.random.default_rng(seed)
    return [random.normal(random.normal(), random.uniform(0.1, 3), size) for size in sizes]


def winners(sweeps):
    """For each sweep, with a row of scores for each configuration: the row that wins, or None."""
    leaders = sweeps.mean(axis=2).argmax(axis=1)
    gaps = sweeps - sweeps[np.arange(len(sweeps)), leaders][:, None]
    with warnings.catch_warnings(action="ignore"):
        # One call for all, which is what `difference` gives for three shared seeds or more.
        ps = np.nan_to_num(stats.ttest_1samp(gaps, 0, axis=2).pvalue, nan=1)
    for scores, leader, means, p in zip(sweeps, leaders, gaps.mean(axis=2), ps, strict=True):
        found = [Difference(mean, p=each) for mean, each in zip(means, p, strict=True)]
        del found[leader]
        if scores.shape == (2, 2):
            found = [difference(*(dict(enumerate(scores[row])) for row in (1 - leader, leader)))]
        yield leader if all(behind(found, maximize=True)) else None


@given(SAMPLES)
def test_the_mean_spread_and_interval_match_scipy(sample):
    values, _ = draw(*sample)
    found = estimate(values.tolist())
    assert (found.mean, found.std) == pytest.approx((stats.tmean(values), stats.tstd(values)))
    assert found.interval == pytest.approx(stats.ttest_1samp(values, 0).confidence_interval())


@given(SAMPLES)
def test_shared_seeds_give_scipys_paired_test_on_those_seeds(sample):
    rival, leader = draw(*sample)
    shared = min(len(rival), len(leader))
    expected = stats.ttest_rel(rival[:shared], leader[:shared])
    found = difference(dict(reversed(list(enumerate(rival)))), dict(enumerate(leader)))
    assert found.paired
    assert found.p == pytest.approx(expected.pvalue)
    assert found.interval == pytest.approx(expected.confidence_interval())


@given(SAMPLES)
def test_different_seeds_give_scipys_welch_test(sample):
    rival, leader = draw(*sample)
    expected = stats.ttest_ind(rival, leader, equal_var=False)
    found = difference(dict(enumerate(rival)), dict(enumerate(leader, start=100)))
    assert not found.paired
    assert found.p == pytest.approx(expected.pvalue)
    assert found.interval == pytest.approx(expected.confidence_interval())


def test_one_seed_proves_nothing():
    found = difference({0: 0.1}, {0: 0.9, 1: 0.9})
    assert (found.mean, found.p) == (pytest.approx(-0.8), None)
    assert behind([found], maximize=True) == [False]


def test_two_equal_gaps_are_not_taken_for_certainty():
    accuracy = lambda right: float(np.float32(right / 359))  # noqa: E731
    found = difference({0: accuracy(349), 1: accuracy(351)}, {0: accuracy(350), 1: accuracy(352)})
    assert found.p > 0.5


def test_scores_that_no_seed_changes_are_tied_only_if_equal():
    same, other = dict.fromkeys(range(3), 0.1), dict.fromkeys(range(3), 0.7)
    assert (difference(same, same).p, difference(same, other).p) == (1, 0)
    assert estimate([0.1] * 3).std == 0


def test_huge_losses_do_not_overflow():
    assert estimate([1e200, 3e200]).std == pytest.approx(math.sqrt(2) * 1e200)


@pytest.mark.parametrize(
    ("ps", "expected"),
    [
        ([0.04, 0.03, 0.05], [True, True, True]),
        ([0.3, 0.03, 0.016], [False, False, True]),
        ([0.3, 0.024, 0.02], [False, True, True]),
    ],
)
def test_the_bar_rises_with_each_rival_that_stays_tied(ps, expected):
    assert behind([Difference(-1, p=p) for p in ps], maximize=True) == expected
    assert behind([Difference(-1, p=p) for p in ps], maximize=False) == [False] * 3


@pytest.mark.parametrize("counted", [False, True], ids=["normal", "whole-examples"])
@pytest.mark.parametrize(("configurations", "seeds"), [(2, 2), (2, 5), (3, 3), (10, 3), (50, 5)])
def test_identical_configurations_rarely_have_a_winner(configurations, seeds, counted):
    random, sweeps = np.random.default_rng(0), 1000
    shape = sweeps, configurations, seeds
    scores = random.normal(size=shape) * 1.5 + random.normal(size=(sweeps, 1, seeds))
    scores = (350 + (scores.round() if counted else scores)) / 359
    # With two configurations the rate is the level itself, so allow for the simulation's noise.
    allowed = stats.binom.ppf(0.99, sweeps, LEVEL) if configurations == 2 else sweeps * LEVEL
    assert sum(row is not None for row in winners(scores)) <= allowed


@pytest.mark.parametrize("configurations", [2, 16, 100])
def test_five_seeds_find_a_winner_five_deviations_ahead(configurations):
    scores = np.random.default_rng(0).normal(size=(300, configurations, 5))
    scores[:, 1] += 5
    assert np.mean([row == 1 for row in winners(scores)]) >= 0.9
