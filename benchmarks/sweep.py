"""Times a sweep of 4 learning rates × 4 thresholds × 3 seeds against a stock Hydra multirun.

    python benchmarks/sweep.py [--rounds 3] [--small]

Both log to a new MLflow store on SQLite, and are timed until the command ends. The runner's cost
for an added job is the difference from a sweep of one rate and one seed, so uploading is in it. The
stock sweep does one thing at a time, so its cost is the time from one job's end to the next's.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

RATES, THRESHOLDS, SEEDS = "3e-4,1e-3,3e-3,1e-2", "0.1,0.5,1,5", "0,1,2"
ENVIRONMENT = {"TF_ENABLE_ONEDNN_OPTS": "1", "MLFLOW_DISABLE_TELEMETRY": "true"}


def timed(folder: str, *arguments: str) -> tuple[float, str]:
    environment = {k: v for k, v in os.environ.items() if k != "MLFLOW_TRACKING_URI"} | ENVIRONMENT
    environment["XDG_CACHE_HOME"] = folder  # Or the runner would find an empty store there.
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(done.stderr)
    return time.perf_counter() - start, done.stdout


def runner(rates: str, seeds: str, workers: str) -> tuple[float, list[float]]:
    """The command's seconds, and each job's best accuracy."""
    axes = f"optimizer.learning_rate={rates}", f"clip.threshold={THRESHOLDS}", f"seed={seeds}"
    fixed = "clip=global_norm", "train.steps=1000", f"sweep.workers={workers}"
    with tempfile.TemporaryDirectory() as folder:
        seconds, _ = timed(folder, "-m", "runner", "train", "-m", *fixed, *axes)
        summaries = [json.loads(f.read_text()) for f in Path(folder).glob("*/*/*/summary.json")]
    return seconds, [summary["best"]["metrics"]["val/accuracy"] for summary in summaries]


def ours(rates: str, seeds: str, workers: str) -> tuple[float, float, float]:
    few_seconds, few = runner("1e-3", "0", workers)
    seconds, scores = runner(rates, seeds, workers)
    return seconds, (seconds - few_seconds) / (len(scores) - len(few)), statistics.mean(scores)


def stock(rates: str, seeds: str) -> tuple[float, float, float]:
    script = str(Path(__file__).with_name("sweep_stock.py").absolute())
    axes = f"learning_rate={rates}", f"threshold={THRESHOLDS}", f"seed={seeds}"
    with tempfile.TemporaryDirectory() as folder:
        seconds, output = timed(folder, script, "-m", *axes)
    jobs = [line.split()[1:] for line in output.splitlines() if line.startswith("job ")]
    ends, scores = ([float(job[i]) for job in jobs] for i in range(2))
    return seconds, (ends[-1] - ends[0]) / (len(jobs) - 1), statistics.mean(scores)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--workers", default="auto")
    parser.add_argument("--small", action="store_true", help="8 jobs, to try the benchmark out")
    arguments = parser.parse_args()
    axes = ("1e-3,1e-2", "0") if arguments.small else (RATES, SEEDS)
    rounds = [(stock(*axes), ours(*axes, arguments.workers)) for _ in range(arguments.rounds)]
    peer, own = (
        [statistics.median(column) for column in zip(*side, strict=True)]
        for side in zip(*rounds, strict=True)
    )
    print(f"{'':12}{'command':>10}{'added job':>12}{'accuracy':>10}")
    for name, (seconds, added, accuracy) in {"stock sweep": peer, "runner": own}.items():
        print(f"{name:12}{seconds:9.1f}s{added:11.3f}s{accuracy:10.4f}")
    print(f"{'ratio':12}{peer[0] / own[0]:9.1f}×{peer[1] / own[1]:11.1f}×")


if __name__ == "__main__":
    main()
