"""Pictures read per second, beside `keras.utils.image_dataset_from_directory`.

uv run python benchmarks/image_speed.py
"""

import tempfile
import time
from pathlib import Path

from image_memory import write_folder

from runner.data import images
from runner.experiment.runtime import import_tensorflow
from runner.terminal import table

BATCH = 64
ROUNDS = 3
# Pictures, their size on disk, their format, and the side that they are resized to.
FOLDERS = [
    (6400, (32, 32), "png", 32),
    (1280, (500, 375), "jpg", 64),
    (192, (2000, 1500), "jpg", 224),
]


def rates(folder: str, count: int, side: int) -> tuple[float, float]:
    import keras

    from runner import Batches

    split = images.read(folder, size=side).train
    dataset = keras.utils.image_dataset_from_directory(
        folder, image_size=(side, side), batch_size=BATCH, verbose=False
    )
    ours, theirs = [], []
    for seed in range(ROUNDS):
        batches, step = Batches(split, BATCH), 0
        start = time.perf_counter()
        while step < batches.steps_per_epoch:
            _, step = batches.collect(step, seed)
        ours.append(step * BATCH / (time.perf_counter() - start))
        del batches  # It would go on reading ahead.
        start = time.perf_counter()
        for _ in dataset:
            pass
        theirs.append(count / (time.perf_counter() - start))
    return max(ours), max(theirs)


def main() -> None:
    import_tensorflow()
    rows = [("pictures", "runner, per second", "Keras, per second", "ratio")]
    for count, size, suffix, side in FOLDERS:
        with tempfile.TemporaryDirectory() as folder:
            write_folder(Path(folder), count, size, suffix)
            ours, theirs = rates(folder, count, side)
        what = f"{size[0]}×{size[1]} {suffix} to {side}"
        rows.append((what, f"{ours:,.0f}", f"{theirs:,.0f}", f"{ours / theirs:.2f}"))
    print(table(rows))


if __name__ == "__main__":
    main()
