"""What models of sequences start with: a vector for each step, and which steps are padding."""

import math
from collections.abc import Sequence
from typing import TypeAlias

import keras
from keras import ops

Tensor: TypeAlias = keras.KerasTensor


def embedded(
    input_shape: Sequence[int], width: int, vocabulary: int | None
) -> tuple[Tensor, Tensor]:
    """The model's input, and `width` numbers for each step along its first axis.

    With a `vocabulary`, the input is any number of ids.
    """
    if vocabulary:
        ids = keras.Input((None,), dtype="int32")
        normal = keras.initializers.RandomNormal(stddev=1.0)
        return ids, keras.layers.Embedding(vocabulary, width, normal, name="embedding")(ids)
    inputs = keras.Input(tuple(input_shape))
    x = keras.layers.Reshape((input_shape[0], math.prod(input_shape[1:])))(inputs)
    return inputs, keras.layers.Dense(width, name="embedding")(x)


def unpadded(ids: Tensor) -> Tensor:
    """False for the zeros at either end of a row. One between other ids is a token."""
    filled = ops.cast(ops.not_equal(ids, 0), "int32")
    so_far = ops.cumsum(filled, axis=1)
    to_come = ops.sum(filled, axis=1, keepdims=True) - so_far + filled
    return ops.logical_and(ops.greater(so_far, 0), ops.greater(to_come, 0))


def answers_each_step(input_shape: Sequence[int], output_shape: Sequence[int] | None) -> bool:
    """Whether the output has a vector for each step of the input."""
    return output_shape is not None and tuple(output_shape[:-1]) == tuple(input_shape)
