"""Data that is made while it is trained on, with new noise in each pass."""

import keras
import numpy as np
import tensorflow as tf

X = np.random.default_rng(0).uniform(size=(120, 4, 4, 1)).astype("float32")
Y = X[:, 0, :3, 0].argmax(1)


def noisy(start):
    x = X[start : start + 8]
    return x + np.random.normal(0, 0.01, x.shape).astype("float32"), Y[start : start + 8]


class Batches(keras.utils.PyDataset):
    num_batches = 12

    def __getitem__(self, index):
        return noisy(8 * index)


def dataset():
    rows = tf.data.Dataset.from_tensor_slices((X[:96], Y[:96])).shuffle(96).batch(8)
    return rows.map(lambda x, y: (x + tf.random.normal(tf.shape(x), 0, 0.01), y))


def generator():
    return (noisy(start) for start in range(0, 96, 8))


def load(form):
    make = {"dataset": dataset, "generator": generator, "PyDataset": Batches}[form]
    return {"train": make(), "val": (X[96:], Y[96:])}
