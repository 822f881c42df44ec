"""Holds the gradient noise scale of `diagnose --step` against its closed form.

For squared error on d inputs of N(0, 1) and a bias, with noise σ and an error e in the weights, of
which c is the bias's: |G|² = 4|e|² and tr Σ = 4((d + 2)|e|² + (d + 1)σ² − 2c²).
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from runner.analysis.step.analyse import analyse_step
from runner.config.compose import Composer
from runner.config.overrides import parse
from runner.execute import fit
from runner.experiment.build import ProgramCache
from runner.experiment.start import start

ROWS, INPUTS, SLOPE = 100_000, 8, 0.3
LINEAR = (
    "data=npz data.normalize=false data.val_fraction=0 model.hidden=[] optimizer=sgd "
    "train.steps=1 compile=graph threads=1 tracking=none"
)


def estimate_and_truth(cache: ProgramCache, file: Path, noise: float, seed: int) -> list[float]:
    own = [f"data.path={file}", f"output_dir={file.parent}", f"seed={seed}"]
    with start(Composer().request(parse([*LINEAR.split(), *own])), cache) as opened:
        run = fit(opened)
    assert run
    # The bias starts at 0, which is its true value.
    error = float(np.sum((run.checkpoints.read(0).state["model/weights/head/kernel"] - SLOPE) ** 2))
    found = analyse_step(run, 1, cache=cache).noise["model"].value
    return [found or np.inf, INPUTS + 2 + (INPUTS + 1) * noise**2 / error]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    seeds, cache = parser.parse_args().seeds, ProgramCache()
    print("σ    true scale    median error  largest error")
    for noise in (0.5, 2.0, 6.0):
        with tempfile.TemporaryDirectory() as folder:
            random, file = np.random.default_rng(1), Path(folder, f"line-{noise}.npz")
            x = random.normal(size=(ROWS, INPUTS))
            np.savez(file, x_train=x, y_train=SLOPE * x.sum(1) + noise * random.normal(size=ROWS))
            pairs = [estimate_and_truth(cache, file, noise, seed) for seed in range(seeds)]
        found, truth = np.transpose(pairs)
        errors, span = np.abs(found / truth - 1), f"{truth.min():.0f} to {truth.max():.0f}"
        print(f"{noise:<5}{span:<14}{np.median(errors):<14.1%}{errors.max():.1%}", flush=True)


if __name__ == "__main__":
    main()
