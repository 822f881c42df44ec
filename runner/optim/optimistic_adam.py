"""Optimistic Adam (Daskalakis et al. 2018)."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf


class OptimisticAdam(keras.optimizers.Optimizer):
    """With Adam's direction uₜ = m̂ₜ / (√v̂ₜ + ε) and u₀ = u₁: w ← w − lr · (2uₜ − uₜ₋₁)."""

    def __init__(
        self,
        learning_rate: float = 1e-3,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-7,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.beta_1, self.beta_2, self.epsilon = beta_1, beta_2, epsilon

    def build(self, variables: Sequence[keras.Variable]) -> None:
        if not self.built:
            super().build(variables)
            self._slots = self.add_optimizer_variables(
                variables, ["momentum", "velocity", "previous"]
            )

    def update_step(
        self, gradient: tf.Tensor, variable: tf.Variable, learning_rate: tf.Tensor
    ) -> None:
        m, v, previous = (slot[self._get_variable_index(variable)] for slot in self._slots)
        t = tf.cast(self.iterations + 1, variable.dtype)
        self.assign_add(m, (gradient - m) * (1 - self.beta_1))
        self.assign_add(v, (tf.square(gradient) - v) * (1 - self.beta_2))
        u = m / (1 - self.beta_1**t) / (tf.sqrt(v / (1 - self.beta_2**t)) + self.epsilon)
        self.assign_sub(variable, (2 * u - tf.where(t == 1, u, previous)) * learning_rate)
        self.assign(previous, u)

    def get_config(self) -> dict[str, Any]:
        own = {"beta_1": self.beta_1, "beta_2": self.beta_2, "epsilon": self.epsilon}
        return super().get_config() | own
