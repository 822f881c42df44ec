import dataclasses

import keras
import numpy as np

import runner


@dataclasses.dataclass
class Snapshot:
    model: keras.Model


class Average(keras.callbacks.Callback):
    def __init__(self):
        super().__init__()
        self.kept = []

    def on_epoch_end(self, epoch, logs=None):
        self.kept.append(Snapshot(keras.models.clone_model(self.model)))
        self.kept[-1].model.set_weights(self.model.get_weights())
        each = zip(*(one.model.get_weights() for one in self.kept), strict=True)
        self.model.set_weights([np.mean(weights, 0) for weights in each])
        self.model.layers[1].negative_slope += 0.2


keras.utils.set_random_seed(0)
x = np.arange(80, dtype="float32").reshape(40, 2) % 7 / 4
layers = [keras.layers.Normalization(), keras.layers.LeakyReLU(0.1), keras.layers.Dense(1)]
layers[0].adapt(x)
model = keras.Sequential([keras.Input((2,)), *layers])
model.compile(keras.optimizers.SGD(0.05), "mse")
given = {"batch_size": 16, "epochs": 4, "callbacks": [Average()], "verbose": 0}
overrides = ["tracking=none", "checkpoint.every=7", "log.layers=false"]
runner.fit(model, x, x[:, :1] - 2 * x[:, 1:], **given, name="collects", overrides=overrides)
