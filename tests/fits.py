"""Small Keras programs, for the tests of `runner.fit`."""

import os
import signal

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import runner

_random = np.random.default_rng(0)
X = _random.normal(size=(48, 4)).astype("float32")
Y = (X[:, :1] - 2 * X[:, 1:2] + 0.1 * _random.normal(size=(48, 1))).astype("float32")


def fit(model, *args, overrides=(), **kwargs):
    """`runner.fit`, silent and untracked."""
    kwargs.setdefault("verbose", 0)
    return runner.fit(model, *args, overrides=["tracking=none", *overrides], **kwargs)


def line(optimizer=None, *hidden, kind=keras.Model, seed=0, **compiling):
    """A compiled regression on four inputs."""
    keras.utils.set_random_seed(seed)
    x = inputs = keras.Input((4,))
    for make in hidden:
        x = make()(x)
    model = kind(inputs, layers.Dense(1)(x))
    model.compile(optimizer or keras.optimizers.SGD(0.05), "mse", **compiling)
    return model


def same_weights(one, other):
    pairs = zip(one.get_weights(), other.get_weights(), strict=True)
    return all(np.array_equal(a, b) for a, b in pairs)


def assert_close(one, other):
    for a, b in zip(one, other, strict=True):
        np.testing.assert_allclose(a, b, atol=1e-5, rtol=1e-5)


class Interrupt(keras.callbacks.Callback):
    """Presses Ctrl-C after the batch or the epoch that `at` names, as ("batch", 7) does."""

    at = None

    def __init__(self):
        super().__init__()
        self.seen = {"batch": 0, "epoch": 0}

    def count(self, what):
        self.seen[what] += 1
        if Interrupt.at == (what, self.seen[what]):
            os.kill(os.getpid(), signal.SIGINT)

    def on_epoch_end(self, epoch, logs=None):
        self.count("epoch")

    def on_train_batch_end(self, batch, logs=None):
        self.count("batch")


def interrupted(program, *moments):
    """Run a program until each moment in turn, and then to its end."""
    try:
        for Interrupt.at in moments:
            with pytest.raises(KeyboardInterrupt):
                program()
    finally:
        Interrupt.at = None
    return program()


class Sam(keras.Model):
    """Moves its weights uphill, and takes the gradient from there (Foret et al. 2021)."""

    def train_step(self, data):
        (x, y), weights = data, self.trainable_weights

        def gradient():
            with tf.GradientTape() as tape:
                loss = self.compute_loss(x, y, self(x, training=True))
            return loss, tape.gradient(loss, weights)

        loss, first = gradient()
        for weight, grad in zip(weights, first, strict=True):
            weight.assign_add(0.05 * grad)
        _, second = gradient()
        for weight, grad in zip(weights, first, strict=True):
            weight.assign_sub(0.05 * grad)
        self.optimizer.apply(second, weights)
        self._loss_tracker.update_state(loss)
        return self.get_metrics_result()


class TwoOptimizers(keras.Model):
    """Fits `y` with one layer, and then what that leaves with another."""

    def __init__(self, first, second):
        super().__init__()
        self.coarse, self.fine = layers.Dense(1, use_bias=False), layers.Dense(1, use_bias=False)
        self.coarse.build((None, 4))
        self.fine.build((None, 4))
        self.compile()
        self.coarse_optimizer, self.fine_optimizer = first, second

    def train_step(self, data):
        x, y = data[:2]
        logs = {}
        for name in ("coarse", "fine"):
            layer = getattr(self, name)
            with tf.GradientTape() as tape:
                logs[name] = tf.reduce_mean((layer(x) - y) ** 2)
            grads = tape.gradient(logs[name], layer.weights)
            getattr(self, f"{name}_optimizer").apply_gradients(
                zip(grads, layer.weights, strict=True)
            )
            y = y - layer(x)
        return logs

    def test_step(self, data):
        x, y = data[:2]
        return {"fine": tf.reduce_mean((self.coarse(x) + self.fine(x) - y) ** 2)}
