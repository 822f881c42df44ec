"""Stochastic policies: a softmax over discrete actions, and a Gaussian over continuous ones."""

import math
from collections.abc import Callable
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

from runner.gradients.role import Role
from runner.gradients.variables import value_of
from runner.rl.actions import Actions, Discrete


class Categorical(NamedTuple):
    log_chances: tf.Tensor

    def log_prob(self, actions: tf.Tensor) -> tf.Tensor:
        return chosen(self.log_chances, actions)

    def entropy(self) -> tf.Tensor:
        return -tf.reduce_sum(tf.exp(self.log_chances) * self.log_chances, -1)

    def kl(self, other: "Categorical") -> tf.Tensor:
        return tf.reduce_sum(tf.exp(self.log_chances) * (self.log_chances - other.log_chances), -1)


class Gaussian(NamedTuple):
    mean: tf.Tensor
    log_std: tf.Tensor

    def log_prob(self, actions: tf.Tensor) -> tf.Tensor:
        z = (actions - self.mean) * tf.exp(-self.log_std)
        return -tf.reduce_sum(z**2 / 2 + self.log_std + math.log(2 * math.pi) / 2, -1)

    def entropy(self) -> tf.Tensor:
        return tf.reduce_sum(self.log_std + math.log(2 * math.pi * math.e) / 2, -1)

    def kl(self, other: "Gaussian") -> tf.Tensor:
        narrower = self.log_std - other.log_std
        z = (self.mean - other.mean) * tf.exp(-other.log_std)
        return tf.reduce_sum((tf.exp(2 * narrower) + z**2 - 1) / 2 - narrower, -1)


class Policy:
    """`network` gives logits, or means. A Gaussian's spread is learned, and the same everywhere."""

    def __init__(self, network: keras.Model, actions: Actions) -> None:
        self.network = network
        self._log_std = None
        if not isinstance(actions, Discrete):
            with keras.name_scope(network.name):
                self._log_std = keras.Variable(np.zeros(actions.size, "float32"), name="log_std")

    def role(self, *others: keras.Model) -> Role:
        return Role(self.network, *([] if self._log_std is None else [self._log_std]), *others)

    def __call__(self, observations: tf.Tensor, training: bool = False) -> Categorical | Gaussian:
        output = self.network(observations, training=training)
        if self._log_std is None:
            return Categorical(tf.nn.log_softmax(output))
        return Gaussian(output, tf.broadcast_to(self._log_std.value, tf.shape(output)))

    def sampler(self, rng: np.random.Generator) -> Callable[[np.ndarray], np.ndarray]:
        """On the host: from the network's outputs to actions."""
        if self._log_std is None:
            return lambda logits: (logits + rng.gumbel(size=logits.shape)).argmax(-1)
        std = np.exp(value_of(self._log_std.value))
        return lambda means: means + std * rng.standard_normal(means.shape)


def chosen(values: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
    """Each row's value for its action."""
    return tf.reduce_sum(values * tf.one_hot(actions, values.shape[-1]), -1)
