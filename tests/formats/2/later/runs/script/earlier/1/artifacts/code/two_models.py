import sys

import keras
import numpy as np

import runner

keras.utils.set_random_seed(0)
x = np.arange(80, dtype="float32").reshape(40, 2) % 7 / 4
y = x[:, :1] - 2 * x[:, 1:]
for name in sys.argv[1:] or ("first", "second"):
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(0.05, 0.5), "mse")
    best = keras.callbacks.ModelCheckpoint("best.keras", save_best_only=True)
    given = {"batch_size": 8, "epochs": 4, "validation_split": 0.2, "callbacks": [best]}
    overrides = ["tracking=none", "checkpoint.every=10", "log.layers=false"]
    runner.fit(model, x, y, **given, verbose=0, name=name, overrides=overrides)
