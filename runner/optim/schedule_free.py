"""Schedule-free AdamW (Defazio et al. 2024)."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf


class ScheduleFreeAdamW(keras.optimizers.ScheduleFreeAdamW):
    """z takes RMSprop's steps, x is the mean of z so far, and the weights are (1 − β₁)z + β₁x.

    On TensorFlow, Keras's reads z after changing it where it means the old one, which cancels β₁.
    """

    def build(self, variables: Sequence[keras.Variable]) -> None:
        if not self.built:
            keras.optimizers.Optimizer.build(self, variables)
            self._slots = self.add_optimizer_variables(variables, ["iterate", "velocity"])

    def update_step(self, gradient: tf.Tensor, variable: tf.Variable, learning_rate: Any) -> None:
        iterate, v = (slot[self._get_variable_index(variable)] for slot in self._slots)
        t = tf.cast(self.iterations + 1, variable.dtype)
        self.assign_add(v, (tf.square(gradient) - v) * (1 - self.beta_2))
        step = gradient / (tf.sqrt(v / (1 - self.beta_2**t)) + self.epsilon) * learning_rate
        z = tf.where(t == 1, variable, iterate)
        self.assign(iterate, z - step)
        self.assign_add(variable, (z - variable) / t - (1 - self.beta_1 * (1 - 1 / t)) * step)
