"""The peer: Keras's `Model.fit` on the runner's network and split. Prints its figures as JSON."""

import argparse
import json
import os
import time

os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")  # As the runner does.

import keras
import numpy as np
import tensorflow as tf
from workloads import WORKLOADS


def stream(arrays: tuple[np.ndarray, ...], batch_size: int) -> tf.data.Dataset:
    """Endless shuffled batches, each gathered at once."""
    x, y = map(tf.constant, arrays)
    rows = tf.data.Dataset.range(len(y)).shuffle(len(y)).repeat().batch(batch_size, True)
    return rows.map(lambda at: (tf.gather(x, at), tf.gather(y, at))).prefetch(tf.data.AUTOTUNE)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("data", help="an .npz file of the splits")
    parser.add_argument("--tuned", choices=["graph", "xla"], help="50 steps per execution")
    parser.add_argument("--stream", action="store_true", help="feed it from tf.data")
    parser.add_argument("--probe", action="store_true", help="time only a few calls")
    parser.add_argument("--times", type=int, default=1, help="multiplies the workload's epochs")
    arguments = parser.parse_args()
    workload = WORKLOADS[arguments.workload]

    data = np.load(arguments.data)
    train, val = ((data[f"x_{split}"], data[f"y_{split}"]) for split in ("train", "val"))
    epochs = arguments.times * workload.epochs
    if arguments.probe:
        train = tuple(part[: 50 * workload.batch_size] for part in train)
        epochs = 10 if workload.model == "mlp" else 2

    keras.utils.set_random_seed(0)
    model = workload.build(train[0].shape[1:])
    tuning = {"steps_per_execution": 50, "jit_compile": arguments.tuned == "xla"}
    model.compile(
        keras.optimizers.Adam(global_clipnorm=1.0),
        keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        metrics=["accuracy"],
        **(tuning if arguments.tuned else {}),
    )
    marks = []
    clock = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: marks.append((time.perf_counter(), int(model.optimizer.iterations)))
    )
    if arguments.stream:
        # Keras has work to do between epochs, so there are few, each of whole calls.
        steps = epochs * len(train[1]) // workload.batch_size
        epochs = min(epochs, 5)
        feed = {"x": stream(train, workload.batch_size), "shuffle": False}
        feed["steps_per_epoch"] = 50 * round(steps / epochs / 50)
    else:
        feed = {"x": train[0], "y": train[1], "batch_size": workload.batch_size}
    model.fit(**feed, epochs=epochs, callbacks=[clock], verbose=0)
    (start, first), (end, last) = marks[0], marks[-1]
    accuracy = (model(val[0]).numpy().argmax(1) == val[1]).mean()
    print(json.dumps({"step": (end - start) / (last - first), "accuracy": accuracy}))


if __name__ == "__main__":
    main()
