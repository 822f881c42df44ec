"""FTRL-Proximal (McMahan et al. 2013), for weights that don't start at 0 and rates that change."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf


class Ftrl(keras.optimizers.Ftrl):
    """Equal to Keras's from zero weights at a constant rate.

    Keras recomputes each weight from a running sum, taking the first weights as 0 and the rate as
    fixed. That erases a network's initial weights, and lets a schedule scale the weights and not
    the step. Here the sum is rebuilt from the weight, and only its part within ±l1 is stored.
    """

    def build(self, variables: Sequence[keras.Variable]) -> None:
        if not self.built:
            keras.optimizers.Optimizer.build(self, variables)
            start = keras.initializers.Constant(self.initial_accumulator_value)
            self._slots = self.add_optimizer_variables(
                variables, ["accumulator", "residual"], [start, "zeros"]
            )

    def update_step(self, gradient: tf.Tensor, variable: tf.Variable, learning_rate: Any) -> None:
        squares, residual = (slot[self._get_variable_index(variable)] for slot in self._slots)
        l1, l2 = self.l1_regularization_strength, self.l2_regularization_strength
        self.assign_add(squares, tf.square(gradient))
        quadratic = (squares**-self.learning_rate_power + self.beta) / learning_rate + 2 * l2
        linear = gradient + 2 * self.l2_shrinkage_regularization_strength * variable
        linear += tf.where(self.iterations == 0, 2 * l2 * variable, residual)
        total = linear - quadratic * variable
        within = tf.clip_by_value(total, -l1, l1)
        moved = variable - tf.math.divide_no_nan(linear - within, quadratic)
        self.assign(variable, tf.where(tf.abs(total) < l1, 0.0, moved))
        self.assign(residual, within)
