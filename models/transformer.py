"""A small transformer (Vaswani et al. 2017), with layer norm before each part of a block."""

from collections.abc import Sequence

import keras
import numpy as np
from keras import ops

from .steps import Tensor, answers_each_step, embedded, unpadded


def build(
    input_shape: Sequence[int],
    outputs: int,
    embedding: int = 64,
    blocks: int = 2,
    heads: int = 4,
    dropout: float = 0.0,
    vocabulary: int | None = None,
    output_shape: Sequence[int] | None = None,
) -> keras.Model:
    """Answers from the mean of all steps, or at each if `output_shape` is (steps, vocabulary).

    Then a step attends only to itself and to those before it.
    """
    if embedding % heads:
        raise ValueError(
            f"{heads} heads can't share {embedding} numbers evenly. "
            "Make model.embedding a multiple of model.heads"
        )
    each_step = bool(vocabulary) and answers_each_step(input_shape, output_shape)
    inputs, x = embedded(input_shape, embedding, vocabulary)
    mask = unpadded(inputs) if vocabulary and not each_step else None
    counted = ops.ones_like(x[:, :, 0], "float32") if mask is None else ops.cast(mask, "float32")
    x = keras.layers.Add()([x, _waves(ops.cumsum(counted, axis=1), embedding)])

    def added(x: Tensor, change: Tensor) -> Tensor:
        return keras.layers.Add()([x, keras.layers.Dropout(dropout)(change) if dropout else change])

    for name in (f"block{number}" for number in range(1, blocks + 1)):
        y = keras.layers.LayerNormalization(name=f"{name}_attention_norm")(x)
        attend = keras.layers.MultiHeadAttention(
            heads, embedding // heads, use_bias=False, name=f"{name}_attention"
        )
        seen = None if mask is None else ops.expand_dims(mask, 1)
        x = added(x, attend(y, y, attention_mask=seen, use_causal_mask=each_step))
        y = keras.layers.LayerNormalization(name=f"{name}_dense_norm")(x)
        y = keras.layers.Dense(2 * embedding, "relu", name=f"{name}_up")(y)
        x = added(x, keras.layers.Dense(embedding, name=f"{name}_down")(y))
    x = keras.layers.LayerNormalization(name="norm")(x)
    if not each_step:
        share = counted / ops.maximum(ops.sum(counted, axis=1, keepdims=True), 1.0)
        x = keras.layers.Dot(axes=1)([x, share])
    head = keras.layers.Dense(vocabulary if each_step else outputs, name="head")
    return keras.Model(inputs, head(x), name="transformer")


def _waves(positions: Tensor, width: int) -> Tensor:
    """Sines and cosines of the position. They have no weights, so any length will do."""
    pair, is_cosine = np.divmod(np.arange(width), 2)
    rates, phases = (10_000 ** (-2 * pair / width)).tolist(), (is_cosine * np.pi / 2).tolist()
    angles = keras.layers.Rescaling(rates, phases, name="angles", dtype="float32")
    return ops.sin(angles(ops.repeat(ops.expand_dims(positions, -1), width, axis=-1)))
