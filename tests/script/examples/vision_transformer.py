"""A small vision transformer: argparse, augmentation, a schedule, and best weights read back."""

import argparse
import os
import tempfile

import keras
import shapes
from keras import layers, ops


class Patches(layers.Layer):
    def build(self, shape):
        self.project, self.position = layers.Dense(16), layers.Embedding(9, 16)

    def call(self, images):
        patches = ops.reshape(ops.image.extract_patches(images, size=4), (-1, 9, 16))
        return self.project(patches) + self.position(ops.arange(9))


class WarmUp(keras.optimizers.schedules.LearningRateSchedule):
    def __init__(self, rate, steps):
        self.rate, self.steps = rate, steps

    def __call__(self, step):
        return self.rate * ops.minimum(1.0, ops.cast(step + 1, "float32") / self.steps)


def create_model(x_train):
    augment = keras.Sequential([layers.Normalization(), layers.RandomFlip("horizontal")])
    augment.layers[0].adapt(x_train)
    inputs = keras.Input((12, 12, 1))
    x = Patches()(augment(inputs))
    normed = layers.LayerNormalization(epsilon=1e-6)(x)
    x = x + layers.MultiHeadAttention(num_heads=2, key_dim=8, dropout=0.1)(normed, normed)
    x = layers.Dense(32, activation=keras.activations.gelu)(layers.Flatten()(x))
    return keras.Model(inputs, layers.Dense(3)(x))


def run_experiment(options):
    (x_train, y_train), (x_test, y_test) = shapes.load_data()
    x_train, x_test = x_train[..., None], x_test[..., None]
    model = create_model(x_train)
    model.compile(
        optimizer=keras.optimizers.AdamW(WarmUp(options.rate, 10), weight_decay=1e-4),
        loss=keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        metrics=[
            keras.metrics.SparseCategoricalAccuracy(name="accuracy"),
            keras.metrics.SparseTopKCategoricalAccuracy(2, name="top-2-accuracy"),
        ],
    )
    path = os.path.join(tempfile.gettempdir(), "checkpoint.weights.h5")
    best = keras.callbacks.ModelCheckpoint(
        path, monitor="val_accuracy", save_best_only=True, save_weights_only=True
    )
    model.fit(x=x_train, y=y_train, epochs=options.epochs, validation_split=0.1, callbacks=[best])
    model.load_weights(path)
    print("Result:", model.evaluate(x_test, y_test)[1])


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--rate", type=float, default=5e-3)
    parser.add_argument("--epochs", type=int, default=10)
    run_experiment(parser.parse_args())
