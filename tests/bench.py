"""An updater on free variables, for tests that feed it gradients of their choice."""

import functools
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from runner.config.plan import planned
from runner.experiment.updater import UpdaterBuilder
from runner.gradients.batch import Batch
from runner.gradients.random import key_for
from runner.gradients.replicas import Replicas
from runner.gradients.role import Role, seed_states
from support import request


def batch_of(data, weight=None):
    data = tf.nest.map_structure(lambda array: tf.constant(array, tf.float32), data)
    size = tf.nest.flatten(data)[0].shape[0]
    weight = tf.ones(size) if weight is None else tf.constant(weight, tf.float32)
    return Batch(data, weight, tf.range(size))


@functools.cache
def _config(overrides, own_folder):
    """Composed once, and for a test that has a conf/ of its own once more."""
    return planned(request("optimizer=sgd", "optimizer.learning_rate=1", *overrides).config, None)


class Bench:
    """SGD at rate 1 unless overridden, so that a weight moves by exactly its clipped gradient."""

    def __init__(self, weights, *overrides, replicas=None):
        if not isinstance(weights, Role):
            named = (
                weights if isinstance(weights, dict) else dict(zip("abcd", weights, strict=False))
            )
            weights = Role(*(keras.Variable(np.float32(v), name=k) for k, v in named.items()))
        self.role = weights
        builder = UpdaterBuilder(
            "model", self.role, _config(overrides, Path("conf").exists() and Path.cwd())
        )
        self.updater = builder.build(seed_states([self.role]), replicas or Replicas())
        self.step = 0

    @property
    def weights(self):
        return [weight.numpy() for weight in self.role.weights.values()]

    def update(self, loss, batch):
        """One step, and its row of the trace."""
        step = tf.constant(self.step, tf.int64)
        self.updater.update(loss, batch, step, key_for(0, step))
        self.step += 1
        return {name: float(value) for name, value in self.updater.step_metrics.drain().items()}

    def push(self, *grads, loss=0.0):
        """One step with these gradients. Returns how far each weight moved down."""

        @tf.custom_gradient
        def planted(*params):
            return tf.constant(loss), lambda up: [up * np.float32(grad) for grad in grads]

        before = self.weights
        params = [weight.value for weight in self.role.weights.values()]
        self.row = self.update(
            lambda *_: {"planted": planted(*map(tf.identity, params))}, batch_of(np.zeros(1))
        )
        return [old - new for old, new in zip(before, self.weights, strict=True)]


def clipped(grads, *overrides):
    """What the configured chain makes of these gradients."""
    return Bench([np.zeros_like(grad) for grad in grads], *overrides).push(*grads)


def assert_all_close(actual, expected, rtol=1e-6, atol=1e-7):
    for one, other in zip(actual, expected, strict=True):
        np.testing.assert_allclose(one, other, rtol=rtol, atol=atol)


def norm(arrays):
    return np.sqrt(sum(np.sum(np.square(array, dtype=np.float64)) for array in arrays))


def small_data(examples=50, weighted=False):
    """Three classes of four features, in `small.npz`. Returns the overrides that read it."""
    random = np.random.default_rng(0)
    y = np.arange(examples) % 3
    x = (random.normal(size=(examples, 4)) + np.eye(4)[y] * 2).astype(np.float32)
    extra = {"w_train": random.uniform(0.1, 3, examples)} if weighted else {}
    np.savez("small.npz", x_train=x, y_train=y, x_val=x[:12] + 0.1, y_val=y[:12], **extra)
    return ["data=npz", "data.path=small.npz"]
