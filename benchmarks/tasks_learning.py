"""Checks that the tasks learn with their defaults, each against a judge from outside the runner.

python benchmarks/tasks_learning.py [CHECK…] [--seeds 0 1 2]
"""

import argparse
import tempfile
import time

import numpy as np
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.neighbors import NearestNeighbors
from sklearn.svm import SVC

import runner
from runner.data.prepare import hold_out

DIGITS = load_digits()
HELD_OUT = hold_out(DIGITS.target, 0.2, 0)


def generated(run: runner.Run) -> np.ndarray:
    model = runner.load(run)
    noise = np.random.default_rng(0).normal(size=(5000, model.input.shape[1]))
    return model(noise).numpy().reshape(len(noise), -1)


def best(run: runner.Run) -> str:
    return ", ".join(f"{k} {v:.4g}" for k, v in run.summary["best"]["metrics"].items())


def test_loss(run: runner.Run) -> str:
    return f"test/loss {run.summary['best']['metrics']['test/loss']:.2f}"


def modes(run: runner.Run) -> str:
    """A sample belongs to a mode if it lies within three of its standard deviations."""
    points = generated(run) @ [1, 1j]
    gaps = np.abs(points[:, None] - 2 * np.exp(2j * np.pi * np.arange(8) / 8))
    shares = (gaps < 3 * 0.05).mean(axis=0)
    return f"{shares.sum():.0%} in a mode, the rarest holds {shares.min():.1%}; {best(run)}"


def classes(run: runner.Run) -> str:
    found = SVC().fit(DIGITS.data, DIGITS.target).predict(generated(run))
    return (
        f"the rarest class holds {np.bincount(found, minlength=10).min() / 5000:.1%}; {best(run)}"
    )


def recall(run: runner.Run) -> str:
    def of(points: np.ndarray) -> float:
        nearest = NearestNeighbors(n_neighbors=1).fit(points).kneighbors()[1][:, 0]
        return np.mean(DIGITS.target[HELD_OUT][nearest] == DIGITS.target[HELD_OUT])

    # The last checkpoint, since the best one was chosen on these very digits.
    ours = runner.load(run, "last")(DIGITS.images[HELD_OUT, :, :, None]).numpy()
    pca = PCA(ours.shape[1]).fit(DIGITS.data[~HELD_OUT]).transform(DIGITS.data[HELD_OUT])
    return f"recall@1 {of(ours):.3f}, PCA {of(pca):.3f}"


def fall(run: runner.Run) -> str:
    words = [*run.summary["overrides"], "train.steps=0"]
    first = runner.train(words, quiet=True).summary["metrics"]["val/chamfer"]
    last = run.summary["metrics"]["val/chamfer"]
    return f"val/chamfer {first:.3g} to {last:.3g}, {first / last:.0f}×"


CHECKS = {
    "vae": ("task=vae", best),
    "fashion_vae": ("experiment=fashion_vae", test_loss),
    "gan": ("task=gan", classes),
    "gan_ring": ("experiment=gan_ring", modes),
    "wgan": ("experiment=wgan", classes),
    "wgan_gp": ("experiment=wgan_gp", classes),
    "triplet": ("task=triplet", recall),
    "point_fit": ("task=point_fit", fall),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("words", nargs="*", help="checks, and overrides for all of them")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    arguments = parser.parse_args()
    overrides = [word for word in arguments.words if "=" in word]
    with tempfile.TemporaryDirectory() as folder:
        for name in [word for word in arguments.words if "=" not in word] or CHECKS:
            choice, judge = CHECKS[name]
            for seed in arguments.seeds:
                start = time.perf_counter()
                words = [choice, f"seed={seed}", "tracking=none", f"output_dir={folder}"]
                run = runner.train([*words, *overrides], quiet=True)
                seconds = time.perf_counter() - start
                print(f"{name} seed {seed}, {seconds:.0f} s: {judge(run)}", flush=True)


if __name__ == "__main__":
    main()
