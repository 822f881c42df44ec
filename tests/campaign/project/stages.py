"""Two models and three fits. As `script=` it calls `Model.fit`; given overrides, `runner.fit`."""

import argparse
import functools
import json
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import callbacks, layers

parser = argparse.ArgumentParser()
parser.add_argument("--times", type=int)
parser.add_argument("overrides", nargs="*")
given = parser.parse_intermixed_args()


def fit_of(model, suffix):
    if not given.overrides:
        return functools.partial(model.fit, verbose=0)
    import runner

    overrides = [text + suffix * text.startswith("name=") for text in given.overrides]
    return functools.partial(runner.fit, model, verbose=0, overrides=overrides)


keras.backend.clear_session(free_memory=False)
keras.utils.set_random_seed(0)
x = np.random.normal(size=(60 * given.times, 4)).astype("float32")
y = x[:, :1] - 2 * x[:, 1:2]
best = callbacks.ModelCheckpoint("best.weights.h5", save_best_only=True, save_weights_only=True)

first = keras.Sequential([keras.Input((4,)), layers.Dropout(0.1), layers.Dense(1)])
first.compile("sgd", "mse")
fit = fit_of(first, "-first")
history = fit(x, y, batch_size=4, epochs=2, validation_split=0.2, callbacks=[best]).history
first.load_weights("best.weights.h5")

# The second learns what the first has left, through a frozen layer, and then from a stream.
y -= first(x).numpy()
second = keras.Sequential([keras.Input((4,)), layers.Dense(4, trainable=False), layers.Dense(1)])
second.compile("adam", "mse")
fit = fit_of(second, "")
best = callbacks.ModelCheckpoint("best.weights.h5", save_best_only=True, save_weights_only=True)
fit(x, y, batch_size=4, validation_split=0.2, callbacks=[best])
rows = tf.data.Dataset.from_tensor_slices((x, y)).shuffle(len(x), seed=1).batch(5)
history |= fit(rows, epochs=2, callbacks=[callbacks.ReduceLROnPlateau("loss", 0.5, 0)]).history

Path("report.json").write_text(json.dumps([history, second(x[:4]).numpy().tolist()]))
