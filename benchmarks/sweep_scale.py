"""Shows whether time per job and memory stay flat over a long sweep, tracking included.

    python benchmarks/sweep_scale.py [--jobs 480] [--sizes]

Jobs differ in seed, or with --sizes in model size, so that each one has to be compiled.
"""

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections import defaultdict

import psutil

PARTS = 4


def sample(parent: psutil.Process, peaks: dict[str, float], workers: set[int]) -> None:
    with contextlib.suppress(psutil.Error):
        for process in (parent, *parent.children()):
            kind = {"runner.sweep.worker": "worker", "runner.tracking.service": "uploader"}.get(
                " ".join(process.cmdline()[-1:]), "parent"
            )
            peaks[kind] = max(peaks[kind], process.memory_info().rss / 2**20)
            workers.update([process.pid] if kind == "worker" else [])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--jobs", type=int, default=480)
    parser.add_argument("--sizes", action="store_true")
    parser.add_argument("overrides", nargs="*")
    arguments = parser.parse_args()
    count = arguments.jobs
    # Large and small models are mixed, so that every part of the sweep has the same work to do.
    sizes = [f"[{48 + job % 24},{48 + job // 24 * 7 % 101}]" for job in range(count)]
    axis = f"model.hidden={','.join(sizes)}" if arguments.sizes else f"seed=range({count})"
    words = ["train", "-m", "clip=global_norm", "train.steps=1000", axis, *arguments.overrides]
    environment = {k: v for k, v in os.environ.items() if k != "MLFLOW_TRACKING_URI"}

    ends: list[float] = []
    peaks: list[dict[str, float]] = [defaultdict(float) for _ in range(PARTS)]
    workers: set[int] = set()
    with tempfile.TemporaryDirectory() as folder:
        sweep = subprocess.Popen(
            [sys.executable, "-m", "runner", *words],
            cwd=folder,
            env=environment,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        )

        def listen() -> None:
            for line in sweep.stderr or ():
                if line.startswith("["):
                    ends.append(time.perf_counter())
                elif not line.startswith(("sweep", "jobs", "workers")):
                    print(line, end="", file=sys.stderr)

        threading.Thread(target=listen, daemon=True).start()
        parent = psutil.Process(sweep.pid)
        while sweep.poll() is None:
            if len(ends) < count:
                sample(parent, peaks[len(ends) * PARTS // count], workers)
            time.sleep(0.2)
        tail = time.perf_counter() - ends[-1] if ends else 0
    if sweep.returncode:
        sys.exit(sweep.returncode)

    print("jobs       s/job  vs first  peak MB: worker  parent  uploader")
    paces = []
    for part, peak in enumerate(peaks):
        first, last = max(part * count // PARTS - 1, 0), (part + 1) * count // PARTS - 1
        paces.append((ends[last] - ends[first]) / (last - first))
        print(
            f"to {last + 1:<6}{paces[-1]:7.3f}{paces[-1] / paces[0]:9.2f}×"
            f"{peak['worker']:17.0f}{peak['parent']:8.0f}{peak['uploader']:10.0f}"
        )
    print(f"{len(workers)} worker processes in all; {tail:.1f}s from the last job to the exit")


if __name__ == "__main__":
    main()
