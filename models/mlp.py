"""A multi-layer perceptron."""

from collections.abc import Sequence
from typing import Any

import keras


def build(
    input_shape: Sequence[int],
    outputs: int,
    hidden: Sequence[int] = (64, 64),
    activation: str = "relu",
    dropout: float = 0.0,
    batch_norm: bool = False,
) -> keras.Model:
    """Dense layers on the flattened input."""
    inputs = keras.Input(tuple(input_shape))
    head = dense_stack(inputs, outputs, hidden, activation, dropout, batch_norm)
    return keras.Model(inputs, head, name="mlp")


def dense_stack(
    x: keras.KerasTensor,
    outputs: int,
    hidden: Sequence[int],
    activation: str,
    dropout: float,
    batch_norm: bool,
    **initializers: Any,
) -> keras.KerasTensor:
    """Flatten `x`, apply the hidden layers, and end in a linear layer named `head`."""
    if None in x.shape[1:]:
        raise ValueError("the examples' shapes vary. Resize or pad them, or choose another model")
    x = keras.layers.Flatten()(x)
    for units in hidden:
        # Batch norm subtracts the mean, which would cancel a bias.
        x = keras.layers.Dense(units, use_bias=not batch_norm, **initializers)(x)
        x = activate(x, activation, dropout, batch_norm)
    return keras.layers.Dense(outputs, name="head", **initializers)(x)


def activate(
    x: keras.KerasTensor, activation: str, dropout: float = 0.0, batch_norm: bool = False
) -> keras.KerasTensor:
    """What follows each hidden layer: batch norm, the activation, then dropout."""
    if batch_norm:
        # Keras's momentum of 0.99 leaves the statistics far behind in a short run.
        x = keras.layers.BatchNormalization(momentum=0.9)(x)
    x = keras.layers.Activation(activation)(x)
    return keras.layers.Dropout(dropout)(x) if dropout else x
