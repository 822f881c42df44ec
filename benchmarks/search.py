"""Compares `search=tpe` with pruning against a grid of 11 learning rates by 4 thresholds on digits.

    python benchmarks/search.py

It counts steps and not seconds. With one worker a search repeats exactly on one machine.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

COMMON = ["clip=global_norm", "tracking=none"]
GRID = ["optimizer.learning_rate=logspace(1e-5,1,11)", "clip.threshold=0.01,0.1,1,10"]
SEARCH = [
    "optimizer.learning_rate=tag(log,interval(1e-5,1))",
    "clip.threshold=tag(log,interval(0.01,10))",
    "search=tpe",
    "search.prune=true",
    "sweep.workers=1",
]


def sweep(*overrides: str) -> tuple[float, int, int, int]:
    """The best accuracy, and the counts of steps, jobs and pruned jobs."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "runner", "train", "-m", *COMMON, *overrides]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stderr)
        runs = [json.loads(file.read_text()) for file in Path(folder).glob("*/*/*/summary.json")]
    best = max(
        run["best"]["metrics"]["val/accuracy"] for run in runs if run["status"] == "finished"
    )
    pruned = sum(run["status"] == "pruned" for run in runs)
    return best, sum(run["step"] for run in runs), len(runs), pruned


def main() -> None:
    results = {"grid": sweep(*GRID)}
    results |= {f"tpe, seed {seed}": sweep(*SEARCH, f"search.seed={seed}") for seed in range(3)}
    grid_best, grid_steps, *_ = results["grid"]
    print(f"{'':12}{'accuracy':>9}{'vs grid':>9}{'steps':>8}{'of grid':>9}{'jobs':>6}{'pruned':>8}")
    for name, (best, steps, jobs, pruned) in results.items():
        print(
            f"{name:12}{best:9.4f}{best - grid_best:+9.4f}{steps:8,}{steps / grid_steps:9.0%}"
            f"{jobs:6}{pruned:8}"
        )


if __name__ == "__main__":
    main()
