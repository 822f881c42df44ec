"""Runs the GPU tests, then times the runner against streamed `fit`, and prints a table.

    uv run python benchmarks/gpu.py

TEST_DEVICE=cpu runs the same on the CPU, which checks this script where there is no GPU.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import speed

from runner.experiment.runtime import count_gpus
from runner.terminal import table


def main() -> int:
    device, started = os.environ.get("TEST_DEVICE", "gpu"), time.monotonic()
    if device == "gpu" and not count_gpus():
        sys.exit("TensorFlow sees no GPU. Install the gpu extra, and check with nvidia-smi.")
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    tests = [sys.executable, "-m", "pytest", "-q", "-m", "gpu", "-n0", "tests/test_gpu.py"]
    failed = subprocess.run(tests, cwd=Path(__file__).parent.parent).returncode

    rows = [("µs a step", "fit, graph", "fit, XLA", "runner", "speed-up", "not exact", "speed-up")]
    for name in ("mlp", "resnet", "transformer"):
        with tempfile.TemporaryDirectory() as folder:
            data = speed.save_splits(name, folder)
            fits = [speed.fit(name, data, "--stream", "--tuned", m) for m in ("graph", "xla")]
        row, best = [f"{1e6 * one['step']:,.0f}" for one in fits], min(one["step"] for one in fits)
        for exact in ("true", "false"):
            step = speed.ours(name, f"device={device}", f"deterministic={exact}")["step"]
            row += [f"{1e6 * step:,.0f}", f"{best / step:.2f}"]
        rows.append((name, *row))
    print(table(rows))
    print(
        f"The tests {'failed' if failed else 'passed'}. {time.monotonic() - started:.0f} s in all."
    )
    return failed


if __name__ == "__main__":
    sys.exit(main())
