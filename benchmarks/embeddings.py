"""A step's time with 1,000,000 embedding rows over that with 10,000, under `clip=global_norm`.

python benchmarks/embeddings.py [--rows 1000000] [--compile xla]
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from runner.config.compose import Composer
from runner.config.overrides import parse
from runner.experiment.build import ProgramCache

SMALL, STEPS = 10_000, 1000
MODEL = """
import keras

def build(input_shape, outputs, rows):
    return keras.Sequential([
        keras.Input(input_shape, dtype="int32"),
        keras.layers.Embedding(rows, 32),
        keras.layers.GlobalAveragePooling1D(),
        keras.layers.Dense(outputs),
    ])
"""


def prepared(folder, rows, *overrides):
    ids = np.random.default_rng(0).integers(0, rows, (20_000, 8))
    np.savez(folder / "ids.npz", x_train=ids, y_train=ids[:, 0] % 2)
    (folder / "net.py").write_text(MODEL)
    words = [
        *("data=npz", f"data.path={folder}/ids.npz", "train.batch_size=128", "clip=global_norm"),
        *(
            "model=file",
            f"model.path={folder}/net.py",
            f"+model.rows={rows}",
            "clip.threshold=0.01",
        ),
    ]
    return ProgramCache().prepare(Composer().request(parse([*words, *overrides])).config).loop


def run(loop, steps):
    """Seconds for a step, in chunks about as long as a run's."""
    started, step = time.perf_counter(), 0
    while step < steps:
        inputs, until = loop.collect(step)
        loop.run(inputs, step, count := min(until, steps) - step)
        step += count
    return (time.perf_counter() - started) / steps


def compare_with_dense(folder, mode):
    """Exit with an error unless SGD's update of rows gives the table that its dense update does."""
    # A penalty makes the gradient dense, and this one is too small to change it.
    dense = ["penalties=[l1]", "penalties.l1.weight=1e-45"]
    tables, by_rows = [], []
    for more in ([], dense):
        loop = prepared(folder, SMALL, mode, "optimizer=sgd", "optimizer.learning_rate=1", *more)
        first = loop.task.model.get_weights()[0]
        run(loop, 200)
        tables.append(loop.task.model.get_weights()[0])
        by_rows.append(bool(loop.updaters["model"].optimizers.groups["default"].updated_by_rows))
    moved, apart = abs(tables[1] - first).max(), abs(tables[0] - tables[1]).max()
    print(f"SGD moved weights by up to {moved:.1e}, to within {apart:.1e} of the dense update's")
    if by_rows != [True, False] or apart != 0 or not moved > 0:
        sys.exit("The comparison with the dense update failed.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--compile", default="xla", choices=("xla", "graph"))
    arguments = parser.parse_args()
    mode = f"compile={arguments.compile}"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for choice in (["optimizer=sgd"], ["optimizer=adam", "optimizer.lazy=true"]):
            loops = [prepared(folder, rows, mode, *choice) for rows in (SMALL, arguments.rows)]
            small, large = np.min([[run(loop, STEPS) for loop in loops] for _ in range(3)], axis=0)
            print(
                f"{' '.join(choice)}: {small * 1e3:.3f} and {large * 1e3:.3f} ms a step, ", end=""
            )
            print(f"ratio {large / small:.2f}")

        compare_with_dense(folder, mode)


if __name__ == "__main__":
    main()
