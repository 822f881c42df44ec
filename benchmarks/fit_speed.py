"""`runner.fit`, with tracking on, against the same call of `Model.fit`. Prints a table.

Each call builds its model anew, so its time includes tracing, compiling and the upload to MLflow.
"""

import argparse
import importlib
import os
import statistics
import tempfile
import time
import warnings

os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")

import keras
import tensorflow as tf
from workloads import WORKLOADS

import runner
from runner.data.prepare import prepare

CASES = ("tiny arrays", "tiny tf.data", "tiny callback", "mlp arrays", "mlp callback")


class LastLoss(keras.callbacks.Callback):
    def on_train_batch_end(self, batch, logs=None):
        self.loss = logs["loss"]


def measure(fit, workload, data, form, epochs):
    """The call's seconds, the seconds of a step after the first epoch, and the last accuracy."""
    white = data.spec.input_scaling.scale[0]
    splits = map(data.splits.get, ("train", "val"))
    train, val = ((split.x.astype("float32") / white, split.y) for split in splits)
    keras.utils.set_random_seed(0)
    model = workload.build(data.spec.input_shape)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(global_clipnorm=1.0), loss, metrics=["accuracy"])
    marks, size = [], workload.batch_size
    hooks = [
        keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: marks.append(time.perf_counter()))
    ]
    hooks += [LastLoss()] if form == "callback" else []
    call = {"x": train[0], "y": train[1], "batch_size": size, "validation_data": val}
    if form == "tf.data":
        first, second = (tf.data.Dataset.from_tensor_slices(split) for split in (train, val))
        call = {"x": first.shuffle(len(train[1])).batch(size).prefetch(tf.data.AUTOTUNE)}
        call |= {"validation_data": second.batch(size), "shuffle": False}
    started = time.perf_counter()
    history = fit(model, **call, epochs=epochs, callbacks=hooks, verbose=0)
    whole, steps = time.perf_counter() - started, int(model.optimizer.iterations) / epochs
    step = (marks[-1] - marks[0]) / (steps * (epochs - 1))
    return whole, step, history.history["val_accuracy"][-1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES, help=f"of: {', '.join(CASES)}")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--length", type=float, default=1, help="times the workload's epochs")
    parser.add_argument("--override", action="append", default=[])
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    times = "`Model.fit` | `runner.fit` | Ratio"
    print(f"| Case | Call: {times} | Step: {times} | Accuracy |")
    print("|---" * 8 + "|")
    with tempfile.TemporaryDirectory() as folder:
        overrides = [f"output_dir={folder}", *arguments.override]
        fits = [keras.Model.fit, lambda *a, **k: runner.fit(*a, **k, overrides=overrides)]
        for number, case in enumerate(arguments.cases):
            name, form = case.split()
            workload = WORKLOADS[name]
            data = prepare(importlib.import_module(f"runner.data.{workload.data}").read())
            for fit in [] if number else fits:  # Libraries load, MLflow among them.
                measure(fit, workload, data, form, 2)
            epochs = round(workload.epochs * arguments.length)
            rounds = [
                [measure(fit, workload, data, form, epochs) for fit in fits]
                for _ in range(arguments.rounds)
            ]
            theirs, ours = (
                [statistics.median(v) for v in zip(*each, strict=True)]
                for each in zip(*rounds, strict=True)
            )
            print(
                f"| {case} | {theirs[0]:.1f} s | {ours[0]:.1f} s | {theirs[0] / ours[0]:.1f}× "
                f"| {theirs[1] * 1e6:,.0f} µs | {ours[1] * 1e6:,.0f} µs "
                f"| {theirs[1] / ours[1]:.1f}× | {theirs[2]:.3f}, {ours[2]:.3f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
