"""The memory of `runner.fit` between 20,000 and 200,000 steps of an endless dataset."""

import resource
import tempfile
from pathlib import Path

import keras
import tensorflow as tf
from sklearn.datasets import load_digits

import runner


def main() -> None:
    x, y = load_digits(return_X_y=True)
    dataset = tf.data.Dataset.from_tensor_slices((x.astype("float32") / 16, y)).batch(32, True)
    dataset = dataset.cache().repeat().map(lambda x, y: (x + tf.random.normal(x.shape, 0, 0.1), y))
    model = keras.Sequential([keras.layers.Dense(64, "relu"), keras.layers.Dense(10, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy")
    sizes = []

    def note(epoch: int, _: object) -> None:
        sizes.append(int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize())
        steps, size = 20_000 * (epoch + 1), sizes[-1]
        print(f"{steps:,} steps: {size / 2**20:.0f} MiB, {size / sizes[0]:.3f}×")

    with tempfile.TemporaryDirectory() as folder:
        length = {"steps_per_epoch": 20_000, "epochs": 10, "shuffle": False, "verbose": 0}
        hooks = [keras.callbacks.LambdaCallback(on_epoch_end=note)]
        runner.fit(model, dataset, **length, callbacks=hooks, overrides=[f"output_dir={folder}"])


if __name__ == "__main__":
    main()
