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
    """A distribution over discrete actions for each observation."""

    log_probs: tf.Tensor

    def log_prob(self, actions: tf.Tensor) -> tf.Tensor:
        """log π(a|s)."""
        return chosen(self.log_probs, actions)

    def entropy(self) -> tf.Tensor:
        """The entropy in nats."""
        return -tf.reduce_sum(tf.exp(self.log_probs) * self.log_probs, -1)

    def kl(self, other: "Categorical") -> tf.Tensor:
        """KL(self ‖ other)."""
        return tf.reduce_sum(tf.exp(self.log_probs) * (self.log_probs - other.log_probs), -1)


class Gaussian(NamedTuple):
    """A diagonal normal distribution over actions for each observation."""

    mean: tf.Tensor
    log_std: tf.Tensor

    def log_prob(self, actions: tf.Tensor) -> tf.Tensor:
        """log π(a|s)."""
        z = (actions - self.mean) * tf.exp(-self.log_std)
        return -tf.reduce_sum(z**2 / 2 + self.log_std + math.log(2 * math.pi) / 2, -1)

    def entropy(self) -> tf.Tensor:
        """The entropy in nats."""
        return tf.reduce_sum(self.log_std + math.log(2 * math.pi * math.e) / 2, -1)

    def kl(self, other: "Gaussian") -> tf.Tensor:
        """KL(self ‖ other)."""
        log_ratio = self.log_std - other.log_std
        z = (self.mean - other.mean) * tf.exp(-other.log_std)
        return tf.reduce_sum((tf.exp(2 * log_ratio) + z**2 - 1) / 2 - log_ratio, -1)


class Policy:
    """π(a|s), from logits or means, which are the first of a network's outputs.

    A Gaussian's deviation is a learned constant.
    """

    def __init__(self, network: keras.Model, actions: Actions) -> None:
        self.network, self._size = network, actions.size
        self._log_std = None
        if not isinstance(actions, Discrete):
            with keras.name_scope(network.name):
                self._log_std = keras.Variable(np.zeros(actions.size, "float32"), name="log_std")

    def role(self, *others: keras.Model) -> Role:
        """A role of the policy's variables, and those of any other networks."""
        return Role(self.network, *([] if self._log_std is None else [self._log_std]), *others)

    def __call__(self, observations: tf.Tensor, training: bool = False) -> Categorical | Gaussian:
        """The distribution of actions for each observation."""
        return self.given(self.network(observations, training=training))

    def given(self, output: tf.Tensor) -> Categorical | Gaussian:
        """The same, from the network's outputs."""
        output = output[:, : self._size] if output.shape[1] > self._size else output
        if self._log_std is None:
            return Categorical(tf.nn.log_softmax(output))
        return Gaussian(output, tf.broadcast_to(self._log_std.value, tf.shape(output)))

    def sampler(self, rng: np.random.Generator) -> Callable[[np.ndarray], np.ndarray]:
        """A NumPy function that draws actions, given the network's outputs."""
        if self._log_std is None:
            return lambda logits: (logits + rng.gumbel(size=logits.shape)).argmax(-1)
        std = np.exp(value_of(self._log_std.value))
        return lambda means: means + std * rng.standard_normal(means.shape)


def chosen(values: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
    """Each row's value for its action."""
    return tf.reduce_sum(values * tf.one_hot(actions, values.shape[-1]), -1)
