"""An ordinary Keras script, with faults that `rescue.py` can switch on."""

import argparse

import keras
import numpy as np
import tensorflow as tf
from keras import layers

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", default="dense", choices=["dense", "rnn"])
parser.add_argument("--optimizer", default="adam")
parser.add_argument("--rate", type=float, default=3e-3)
parser.add_argument("--fault", default="none")
parser.add_argument("--stream", default="no")
args = parser.parse_args()

random = np.random.default_rng(0)
if args.model == "rnn":  # The sum of two marked values.
    values, marks = random.random((6000, 20)), np.zeros((6000, 20))
    for start in (0, 10):
        marks[np.arange(6000), start + random.integers(10, size=6000)] = 1
    x, y = np.stack([values, marks], -1), ((values * marks).sum(1) - 1) * 6**0.5
    hidden = [layers.SimpleRNN(32, "relu", recurrent_initializer="identity", unroll=True)]
else:
    x = random.normal(size=(6000, 8))
    y = x[:, 0] * x[:, 1] + np.sin(2 * x[:, 2]) + 0.5 * x[:, 3] + 0.1 * random.normal(size=6000)
    y /= y.std()
    hidden = [layers.Dense(64, "relu"), layers.Dense(64, "relu")]
x, y = x.astype("float32"), y.astype("float32")[:, None]
held_out, x, y = (x[5000:], y[5000:]), x[:5000], y[:5000]

callbacks = []
if args.fault == "row":
    y[3000] = 1e5
elif args.fault == "burst":  # Twenty batches in another unit.
    x[3200:3840] *= 100
elif args.fault == "gap":  # More than the guard's patience.
    x[1000:4500] = np.nan
elif args.fault == "jump":
    callbacks = [keras.callbacks.LearningRateScheduler(lambda e: args.rate * (300 if e > 5 else 1))]

model = keras.Sequential([keras.Input(x.shape[1:]), *hidden, layers.Dense(1)])
optimizer = {"class_name": args.optimizer, "config": {"learning_rate": args.rate}}
model.compile(keras.optimizers.get(optimizer), "mse")
data = (tf.data.Dataset.from_tensor_slices((x, y)).batch(32),) if args.stream == "yes" else (x, y)
model.fit(*data, epochs=13, shuffle=False, validation_data=held_out, callbacks=callbacks, verbose=0)
