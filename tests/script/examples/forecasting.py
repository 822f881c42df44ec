"""A forecast from an endless generator, with a Sequence to validate on and a scheduled rate."""

import math
import sys

import keras
import matplotlib.pyplot as plt
import numpy as np

series = np.sin(np.arange(800) / 5) + np.random.normal(0, 0.05, 800)


def windows(starts):
    return np.stack([series[i : i + 12] for i in starts])[..., None], series[starts + 12]


def batches():
    while True:
        yield windows(np.random.randint(0, 600, 32))


class Future(keras.utils.Sequence):
    def __len__(self):
        return math.ceil(170 / 32)

    def __getitem__(self, index):
        return windows(np.arange(612 + 32 * index, min(644 + 32 * index, 782)))


class LossHistory(keras.callbacks.Callback):
    def on_train_begin(self, logs):
        self.losses = []

    def on_batch_end(self, batch, logs):
        self.losses.append(logs["loss"])


def visualize(losses):
    _, axes = plt.subplots()
    axes.plot(losses)
    plt.pause(0.1)
    plt.close()


def main():
    inputs = keras.layers.Input((12, 1))
    model = keras.Model(inputs, keras.layers.Dense(1)(keras.layers.SimpleRNN(16)(inputs)))
    model.compile(keras.optimizers.Adam(1e-2, clipnorm=1.0), "mse", metrics=["mae"])
    slower = keras.callbacks.LearningRateScheduler(
        lambda epoch, rate: rate * 0.8 if epoch else rate
    )
    record = LossHistory()
    history = model.fit(
        batches(),
        steps_per_epoch=20,
        epochs=5,
        validation_data=Future(),
        callbacks=[slower, record],
    )
    visualize(record.losses)
    print("Result:", history.history["val_mae"][-1])
    return 0 if len(record.losses) == 100 else 1


sys.exit(main())
