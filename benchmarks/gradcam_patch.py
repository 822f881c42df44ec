"""How much of Grad-CAM's weight falls on a planted patch that decides the class.

python benchmarks/gradcam_patch.py [KEY=VALUE…]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

import runner
from runner.analysis.explain import explain

SEEDS, SIDE, PATCH, NEW = (0, 1, 2), 24, 8, 200
MODELS = ("model=cnn", "model=resnet model.filters=[8]")


def planted(count: int, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Noise, with a patch anywhere in it whose stripes run across or down. That is the class."""
    random = np.random.default_rng(seed)
    x = random.integers(64, 192, (count, SIDE, SIDE, 1), np.uint8)
    y, inside = np.arange(count) % 2, np.zeros((count, SIDE, SIDE), bool)
    stripes = np.tile([0, 255], (PATCH, PATCH // 2))
    for i, (top, left) in enumerate(random.integers(0, SIDE - PATCH + 1, (count, 2))):
        inside[i, top : top + PATCH, left : left + PATCH] = True
        x[i, inside[i], 0] = (stripes if y[i] else stripes.T).ravel()
    return x, np.array(["across", "down"])[y], inside


def main() -> None:
    (x, y, _), (new, truth, inside) = planted(1000, 0), planted(NEW, 1)
    print(f"The patch is {inside.mean():.0%} of a picture.")
    with tempfile.TemporaryDirectory() as folder:
        np.savez(data := Path(folder, "train.npz"), x_train=x, y_train=y)
        np.save(pictures := Path(folder, "new.npy"), new)
        common = ["data=npz", f"data.path={data}", "train.steps=300", f"output_dir={folder}"]
        for model in MODELS:
            for seed in SEEDS:
                words = [*common, "tracking=none", *model.split(), f"seed={seed}", *sys.argv[1:]]
                found = explain(runner.train(words, quiet=True), "last", pictures, NEW, None, None)
                # A blank map counts as having none of its weight on the patch.
                shares = (found.heat * inside).sum((1, 2)) / found.heat.sum((1, 2)).clip(1e-9)
                print(
                    f"{model} seed {seed}: accuracy {np.mean(truth == found.classes):.0%}, "
                    f"{shares.mean():.0%} of the weight on the patch",
                    flush=True,
                )


if __name__ == "__main__":
    main()
