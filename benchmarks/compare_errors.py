"""How often `runner compare` is wrong over simulated sweeps, for docs/reference/benchmarks.md."""

import argparse

import numpy as np
from scipy import stats

from runner.analysis.compare.statistics import Difference, behind

SIZES = [(2, 2), (2, 5), (4, 3), (16, 3), (16, 5), (48, 5), (200, 5)]


def tied(scores: np.ndarray) -> set[int]:
    """The leader and those tied with it, given a row of scores for each configuration.

    Normal scores on shared seeds always get the paired test, which one call makes for all rivals.
    """
    leader, *rivals = np.argsort(-scores.mean(axis=1)).tolist()
    gaps = scores[rivals] - scores[leader]
    tests = zip(gaps.mean(axis=1), stats.ttest_1samp(gaps, 0, axis=1).pvalue, strict=True)
    worse = behind([Difference(mean, p=p) for mean, p in tests], maximize=True)
    return {leader, *(rival for rival, out in zip(rivals, worse, strict=True) if not out)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sweeps", type=int, default=4000)
    sweeps = parser.parse_args().sweeps
    random = np.random.default_rng(0)
    print("| Configurations | Seeds | False winner | Wrongly behind | Winner 5σ ahead found |")
    print("|---|---|---|---|---|")
    for configurations, seeds in SIZES:
        scores = random.normal(size=(sweeps, configurations, seeds))
        ties = np.array([len(tied(sweep)) for sweep in scores])
        scores[:, 0] += 5
        found = np.mean([tied(sweep) == {0} for sweep in scores])
        rates = np.mean(ties == 1), 1 - ties.mean() / configurations, found
        print(f"| {configurations} | {seeds} | {' | '.join(f'{rate:.1%}' for rate in rates)} |")


if __name__ == "__main__":
    main()
