"""Peak memory over one epoch of 6,000 and of 60,000 streamed pictures.

uv run python benchmarks/image_memory.py
"""

import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from workloads import RUNNER

from runner.terminal import table

COUNTS = (6_000, 60_000)
SIDE = 64


def write_folder(root: Path, count: int, size: tuple[int, int], suffix: str) -> None:
    """Ten classes of smooth pictures. Most files are links, which saves time and disk."""
    random = np.random.default_rng(0)
    for number in range(count):
        file = root / str(number % 10) / f"picture-{number:06}.{suffix}"
        file.parent.mkdir(parents=True, exist_ok=True)
        if number < 100:
            coarse = random.integers(0, 256, (size[1] // 8, size[0] // 8, 3), dtype=np.uint8)
            Image.fromarray(coarse).resize(size).save(file)
        else:
            file.hardlink_to(file.with_stem(f"picture-{number % 100:06}"))


def peak_megabytes(count: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        write_folder(Path(folder, "pictures"), count, (SIDE, SIDE), "bmp")
        overrides = ["data=images", "data.path=pictures", "train.epochs=1", "train.batch_size=128"]
        command = [*RUNNER, "train", *overrides, "model.hidden=[]", "tracking=none"]
        quiet = subprocess.DEVNULL
        child = subprocess.Popen(command, cwd=folder, stdout=quiet, stderr=quiet)
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"This failed: {' '.join(command)}")
    return usage.ru_maxrss / 1024


def main() -> None:
    peaks = {count: peak_megabytes(count) for count in COUNTS}
    rows = [
        (
            f"{count:,}",
            f"{count * SIDE**2 * 3 / 2**20:.0f}",
            f"{peak:.0f}",
            f"{peak / peaks[COUNTS[0]]:.2f}",
        )
        for count, peak in peaks.items()
    ]
    print(table([("pictures", "pixels, MiB", "peak, MiB", "ratio"), *rows]))


if __name__ == "__main__":
    main()
