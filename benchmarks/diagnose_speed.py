"""Times `runner diagnose` on a long real run against importing TensorFlow, and sizes its page."""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

RUNNER = [sys.executable, "-P", "-m", "runner"]


def seconds(*command: str) -> float:
    start = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        # The network is small to make the run quickly. The trace is the same for any network.
        settings = [f"train.steps={arguments.steps}", "model.hidden=[16,16]", "clip=global_norm"]
        seconds(*RUNNER, "train", *settings, "name=long", f"output_dir={folder}")
        diagnose, page = [*RUNNER, "diagnose", f"{folder}/long"], Path(folder, "page.html")
        commands = {
            "import tensorflow": [sys.executable, "-c", "import tensorflow"],
            f"diagnose, {arguments.steps:,} steps": diagnose,
            "with --html, and its upload to MLflow": [*diagnose, "--html", str(page)],
        }
        times = [[seconds(*each) for each in commands.values()] for _ in range(arguments.rounds)]
        medians = [statistics.median(column) for column in zip(*times, strict=True)]
        for name, median in zip(commands, medians, strict=True):
            print(f"{name}: {median:.2f} s, {median / medians[0]:.2f} times the import")
        print(f"page: {page.stat().st_size / 1e6:.2f} MB")


if __name__ == "__main__":
    main()
