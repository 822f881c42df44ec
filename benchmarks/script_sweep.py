"""Times a sweep of an unchanged script against a shell loop over the same script.

    python benchmarks/script_sweep.py [--small]

Both train 2 learning rates × 2 widths × 3 seeds, and are timed until the last command ends. The
runner also logs to a new MLflow store. `--jobs N` runs N of the plain scripts at a time.
"""

import argparse
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SCRIPT = """
import argparse
import keras
from sklearn.datasets import load_digits

parser = argparse.ArgumentParser()
parser.add_argument("--width", type=int, default=64)
parser.add_argument("--rate", type=float, default=1e-3)
parser.add_argument("--seed", type=int)
args = parser.parse_args()
if args.seed is not None:
    keras.utils.set_random_seed(args.seed)

x, y = load_digits(return_X_y=True)
layers = [keras.layers.Dense(args.width, "relu"), keras.layers.Dense(10, "softmax")]
model = keras.Sequential(layers)
model.compile(keras.optimizers.Adam(args.rate), "sparse_categorical_crossentropy", metrics=["acc"])
history = model.fit(x / 16, y, epochs=20, validation_split=0.2, verbose=0)
print(history.history["val_acc"][-1])
"""
ENVIRONMENT = {"TF_ENABLE_ONEDNN_OPTS": "1", "MLFLOW_DISABLE_TELEMETRY": "true"}


def python(folder: str, *arguments: str) -> str:
    environment = {k: v for k, v in os.environ.items() if k != "MLFLOW_TRACKING_URI"} | ENVIRONMENT
    environment["XDG_CACHE_HOME"] = folder  # Or the runner would find an empty store there.
    done = subprocess.run(
        [sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout


def loop(folder: str, axes: list[str], at_once: int) -> list[float]:
    def job(values: tuple[str, ...]) -> float:
        flags = map("--{}={}".format, ("rate", "width", "seed"), values)
        return float(python(folder, "train.py", *flags))

    with ThreadPoolExecutor(at_once) as pool:
        return list(pool.map(job, itertools.product(*(axis.split(",") for axis in axes))))


def sweep(folder: str, axes: list[str]) -> list[float]:
    swept = map("{}={}".format, ("optimizer.learning_rate", "args.width", "seed"), axes)
    python(folder, "-m", "runner", "train", "-m", "script=train.py", *swept)
    files = Path(folder).glob("outputs/*/*/summary.json")
    return [json.loads(file.read_text())["metrics"]["val/acc"] for file in files]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--small", action="store_true", help="2 jobs, to try the benchmark out")
    arguments = parser.parse_args()
    axes = ["1e-3,1e-2", *(("64", "0") if arguments.small else ("64,128", "0,1,2"))]
    sides = {
        "shell loop": lambda at: loop(at, axes, arguments.jobs),
        "runner": lambda at: sweep(at, axes),
    }
    seconds = []
    for name, side in sides.items():
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "train.py").write_text(SCRIPT)
            start = time.perf_counter()
            scores = side(folder)
            seconds.append(time.perf_counter() - start)
        print(f"{name:12}{seconds[-1]:7.1f}s  mean accuracy {statistics.mean(scores):.3f}")
    print(f"{'ratio':12}{seconds[0] / seconds[1]:7.1f}×")


if __name__ == "__main__":
    main()
