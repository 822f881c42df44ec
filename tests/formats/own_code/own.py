import keras
import numpy as np
from keras import layers

X = (np.arange(48.0).reshape(16, 3) * 37 % 23 + 40).astype(np.float32)
STEPS = X[..., None] * (np.arange(3) <= np.arange(16)[:, None] % 3)[..., None]


def classes():
    return X, np.arange(16) % 2


def weighted():
    return *classes(), np.where(np.arange(16) % 5, 1.0, 20.0)


def padded():
    return STEPS, 2 * STEPS + 100


def seeded(shape, outputs):
    body = layers.SpectralNormalization(layers.Dense(4)), layers.Dropout(0.5, seed=3)
    return keras.Sequential([keras.Input(shape), *body, layers.Dense(outputs)])


def compiled(shape, outputs):
    head = layers.Dense(outputs, "softmax")
    model = keras.Sequential([keras.Input(shape), layers.Rescaling(0.5), head])
    model.compile("sgd", "hinge")
    return model


def masked(shape, outputs):
    x = keras.Input(shape)
    return keras.Model(x, layers.Dense(1)(layers.Masking()(x)))


def divided(shape, outputs):
    x = keras.Input(shape)
    return keras.Model(x, layers.Dense(outputs)(layers.Dense(4, trainable=False)(x / 4)))
