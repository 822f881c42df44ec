"""`optimizer.learning_rate=auto` against the best of a seven-point grid, on held-out loss."""

import argparse
import contextlib
import tempfile

import numpy as np
from diagnosis import Trials
from sklearn import datasets

GRIDS = {
    "sgd": (1e-3, 3e-3, 1e-2, 3e-2, 1e-1, 3e-1, 1),
    "adam": (1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 1e-1),
}
TABLES = {
    "clusters": lambda: datasets.make_classification(
        6000, 30, n_informative=12, n_classes=5, random_state=0
    ),
    "moons": lambda: datasets.make_moons(4000, noise=0.2, random_state=0),
    "friedman2": lambda: datasets.make_friedman2(6000, noise=20, random_state=0),
    "sparse": lambda: datasets.make_regression(4000, 60, noise=30, random_state=0),
    "iris": lambda: datasets.load_iris(return_X_y=True),
    "friedman1": lambda: datasets.make_friedman1(8000, noise=1, random_state=0),
    "friedman3": lambda: datasets.make_friedman3(8000, noise=0.05, random_state=0),
    "shells": lambda: datasets.make_gaussian_quantiles(
        n_samples=8000, n_features=6, n_classes=4, random_state=0
    ),
    "hastie": lambda: datasets.make_hastie_10_2(8000, random_state=0),
    "cancer": lambda: datasets.load_breast_cancer(return_X_y=True),
    "diabetes": lambda: datasets.load_diabetes(return_X_y=True),
}


def table(name: str, more: str = "") -> str:
    return f"data=npz data.path={name}.npz {more}"


# The search's constants were chosen on these, and on none of those that are reported.
TUNING = {
    "clusters": table("clusters", "model.hidden=[64,64]"),
    "clusters, deep": table("clusters", "model.hidden=[32,32,32,32] schedule=cosine"),
    "moons": table("moons", "model.hidden=[32,32] model.activation=tanh"),
    "friedman2": table("friedman2", "model.hidden=[64,64]"),
    "friedman2, large batches": table("friedman2", "model.hidden=[32] train.batch_size=256"),
    "sparse": table("sparse", "model.hidden=[64] train.steps=1000"),
    "iris": table("iris", "model.hidden=[16] train.steps=500"),
}
REPORTED = {
    "digits": "",
    "digits, deep, cosine": "model.hidden=[32,32,32,32,32] model.activation=tanh schedule=cosine",
    "digits, VAE": "task=vae",
    "friedman1": table("friedman1", "model.hidden=[64,64]"),
    "friedman1, warm-up": table("friedman1", "model.hidden=[32,32,32] schedule.warmup=300"),
    "friedman3, small batches": table("friedman3", "model.hidden=[32,32] train.batch_size=8"),
    "shells, batch norm": table("shells", "model.hidden=[64,64] model.batch_norm=true"),
    "hastie": table("hastie", "model.hidden=[64]"),
    "cancer": table("cancer", "model.hidden=[32] train.steps=500"),
    "diabetes": table("diabetes", "model.hidden=[32] model.dropout=0.2 train.steps=500"),
}


def write_tables() -> None:
    for name, make in TABLES.items():
        x, y = make()
        np.savez(f"{name}.npz", x_train=x, y_train=y.astype(int) if name == "hastie" else y)


def compare(trials: Trials, problem: str, optimizer: str, seeds: list[int]) -> bool:
    """Whether `auto` is within the best rate's spread over seeds, by the best validation loss."""
    common = (f"optimizer={optimizer}", "checkpoint.metric=val/loss", "log.layers=false")

    def runs(rate: object) -> list[dict]:
        words = (*problem.split(), *common, f"optimizer.learning_rate={rate}")
        return [trials.train("", seed, *words).summary for seed in seeds]

    def losses(summaries: list[dict]) -> np.ndarray:
        sound = (s["status"] == "finished" and s["best"] for s in summaries)
        return np.array([best["metrics"]["val/loss"] if best else np.inf for best in sound])

    grid = {rate: losses(runs(rate)) for rate in GRIDS[optimizer]}
    rate, auto = min(grid, key=lambda rate: grid[rate].mean()), runs("auto")
    best, found = grid[rate], losses(auto)
    is_good = bool(found.mean() - best.mean() <= np.ptp(best))
    cost = max(sum(t["steps"] for t in s["rate_search"]["trials"]) / s["steps"] for s in auto)
    print(
        f"{optimizer}: grid {rate:g} gives {best.mean():.4g}, spread {np.ptp(best):.2g}; auto "
        f"{[s['rate_search']['rate'] for s in auto]} gives {found.mean():.4g} for {cost:.0%} of "
        f"the steps, {np.isinf(found).sum()} diverged: {'as good' if is_good else 'worse'}",
        flush=True,
    )
    return is_good


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--tuning", action="store_true", help="use the other problems")
    arguments = parser.parse_args()
    problems, good = TUNING if arguments.tuning else REPORTED, dict.fromkeys(GRIDS, 0)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        write_tables()
        trials = Trials()
        for name, problem in problems.items():
            print(name)
            for optimizer in GRIDS:
                good[optimizer] += compare(trials, problem, optimizer, arguments.seeds)
    for optimizer, count in good.items():
        print(f"{optimizer}: as good as the grid on {count} of {len(problems)}")


if __name__ == "__main__":
    main()
