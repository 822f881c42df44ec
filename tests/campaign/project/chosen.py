"""One fit, of what its arguments choose. Given overrides, it calls `runner.fit` itself."""

import argparse
import functools

import keras
import numpy as np
import tensorflow as tf
from keras import callbacks, layers

parser = argparse.ArgumentParser()
for name in ("layer", "optimizer", "data", "callback", "step"):
    parser.add_argument(f"--{name}")
parser.add_argument("overrides", nargs="*")
given = parser.parse_intermixed_args()

keras.utils.set_random_seed(0)
x = np.random.randint(5, size=(30, 4))
y = x[:, 0] % 3


class OwnStep(keras.Sequential):
    def train_step(self, data):
        with tf.GradientTape() as tape:
            loss = self.compute_loss(data[0], data[1], self(data[0], training=True))
            scaled = self.optimizer.scale_loss(loss)
        self.optimizer.apply(tape.gradient(scaled, self.trainable_weights), self.trainable_weights)
        return {"loss": loss}


class Batches(keras.utils.PyDataset):
    num_batches = 4

    def __getitem__(self, index):
        return x[8 * index :][:8], y[8 * index :][:8]


layer = {
    "dropout": lambda: layers.Dropout(0.2),
    "batch_norm": layers.BatchNormalization,
    "frozen": lambda: layers.Dense(3, trainable=False),
    "adapters": lambda: layers.Dense(3, lora_rank=2),
    "convolution": lambda: layers.Conv1D(3, 2),
}[given.layer]()
optimizer = {
    "sgd": lambda: keras.optimizers.SGD(0.01, 0.9),
    "clipping": lambda: keras.optimizers.Adam(global_clipnorm=1),
    "averaging": lambda: keras.optimizers.AdamW(use_ema=True),
    "accumulating": lambda: keras.optimizers.RMSprop(gradient_accumulation_steps=2),
    "scaling": lambda: keras.optimizers.LossScaleOptimizer(keras.optimizers.Adam(), 8.0),
}[given.optimizer]()
data = {
    "arrays": lambda: {"x": x, "y": y, "batch_size": 8},
    "weighted": lambda: {"x": x, "y": y, "batch_size": 8, "class_weight": {0: 1, 1: 2, 2: 3}},
    "dataset": lambda: {"x": tf.data.Dataset.from_tensor_slices((x, y)).shuffle(30).batch(8)},
    "generator": lambda: {"x": (Batches()[i % 3] for i in range(99)), "steps_per_epoch": 4},
    "PyDataset": lambda: {"x": Batches()},
}[given.data]()
callback = {
    "none": callbacks.Callback,
    "stopping": lambda: callbacks.EarlyStopping(restore_best_weights=True),
    "plateau": lambda: callbacks.ReduceLROnPlateau(patience=0),
    "saving": lambda: callbacks.ModelCheckpoint("best.keras", save_best_only=True),
    "batches": callbacks.TerminateOnNaN,
}[given.callback]()

kind = OwnStep if given.step == "own" else keras.Sequential
model = kind([keras.Input((4,)), layers.Embedding(5, 3), layer, layers.Flatten(), layers.Dense(3)])
model.compile(
    optimizer,
    keras.losses.SparseCategoricalCrossentropy(from_logits=True),
    steps_per_execution=2 if given.step == "paired" else 1,
)
fit = model.fit
if given.overrides:
    import runner

    fit = functools.partial(runner.fit, model, overrides=given.overrides)
fit(**data, epochs=2, validation_data=(x, y), callbacks=[callback], verbose=0)
