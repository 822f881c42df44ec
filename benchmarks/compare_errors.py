"""How often `runner compare` is wrong over simulated sweeps: the table in docs/compare.md."""

import argparse

import numpy as np

from runner.analysis.compare.statistics import behind, difference

SIZES = [(2, 2), (2, 5), (4, 3), (16, 3), (16, 5), (48, 5), (200, 5)]


def tied(scores: np.ndarray) -> set[int]:
    """The leader and those tied with it, given a row of scores for each configuration."""
    by_seed = [dict(enumerate(row)) for row in scores.tolist()]
    leader, *rivals = np.argsort(-scores.mean(axis=1)).tolist()
    worse = behind([difference(by_seed[r], by_seed[leader]) for r in rivals], maximize=True)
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
