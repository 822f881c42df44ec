"""LSTM (Hochreiter and Schmidhuber 1997) and GRU (Cho et al. 2014) networks."""

import functools
from collections.abc import Sequence

import keras

from .steps import answers_each_step, embedded, unpadded


def build(
    layer: type[keras.layers.RNN],
    input_shape: Sequence[int],
    outputs: int,
    hidden: Sequence[int] = (128,),
    embedding: int = 32,
    dropout: float = 0.0,
    vocabulary: int | None = None,
    output_shape: Sequence[int] | None = None,
    cudnn: bool = False,
) -> keras.Model:
    """Answers after the last step, or after each if `output_shape` is (steps, vocabulary)."""
    if not hidden:
        raise ValueError("it needs a recurrent layer. Give a size, such as model.hidden=[128]")
    each_step = bool(vocabulary) and answers_each_step(input_shape, output_shape)
    inputs, x = embedded(input_shape, embedding, vocabulary)
    # Padding that comes last can't reach the answers before it, so those need no mask.
    mask = unpadded(inputs) if vocabulary and not each_step else None
    kernel = "auto" if cudnn and mask is None else False  # cuDNN can't skip padding at the start.
    for depth, units in enumerate(hidden, 1):
        has_next = each_step or depth < len(hidden)
        recurrent = layer(units, return_sequences=has_next, use_cudnn=kernel)
        recurrent.supports_masking = True  # Or Keras warns of losing a mask that each is given.
        x = recurrent(x, mask=mask)
        x = keras.layers.Dropout(dropout)(x) if dropout else x
    head = keras.layers.Dense(vocabulary if each_step else outputs, name="head")
    return keras.Model(inputs, head(x), name="recurrent")


lstm = functools.partial(build, keras.layers.LSTM)
gru = functools.partial(build, keras.layers.GRU)
