"""A small convolutional network."""

import math
from collections.abc import Sequence

import keras

from .mlp import activate, dense_stack


def build(
    input_shape: Sequence[int],
    outputs: int,
    filters: Sequence[int] = (16, 32),
    kernel_size: int = 3,
    hidden: Sequence[int] = (),
    activation: str = "relu",
    dropout: float = 0.0,
    batch_norm: bool = False,
    init_stddev: float | None = None,
    init_bias: float = 0.0,
    output_shape: Sequence[int] = (),
) -> keras.Model:
    """Convolution and pooling blocks, then dense layers.

    Kernels start as Glorot uniform, or as truncated normal if `init_stddev` is given.
    From a vector to an image, as for a decoder or a generator, it is the same network reversed.
    """
    # Given as configs, so that each layer makes an initializer with a seed of its own.
    initializers = {"bias_initializer": {"class_name": "Constant", "config": {"value": init_bias}}}
    if init_stddev is not None:
        normal = {"class_name": "TruncatedNormal", "config": {"stddev": init_stddev}}
        initializers["kernel_initializer"] = normal

    if len(input_shape) == 1 and len(output_shape) in (2, 3):
        height, width, channels = (*output_shape, 1)[:3]
        stride = 2 ** len(filters)
        seed = (-(-height // stride), -(-width // stride), [channels, *filters][-1])
        x = inputs = keras.Input(tuple(input_shape))
        for units in reversed(hidden):
            x = keras.layers.Dense(units, use_bias=not batch_norm, **initializers)(x)
            x = activate(x, activation, dropout, batch_norm)
        x = keras.layers.Reshape(seed)(keras.layers.Dense(math.prod(seed), **initializers)(x))
        for count in reversed([channels, *filters][:-1]):
            x = activate(x, activation, dropout, batch_norm)
            # A kernel that its stride divides leaves no chequered pattern.
            x = keras.layers.Conv2DTranspose(
                count, kernel_size + kernel_size % 2, strides=2, padding="same", **initializers
            )(x)
        extra = ((0, x.shape[1] - height), (0, x.shape[2] - width))
        return keras.Model(inputs, keras.layers.Cropping2D(extra)(x), name="cnn")

    inputs, x = image_input(input_shape)
    for count in filters:
        x = keras.layers.Conv2D(
            count, kernel_size, padding="same", use_bias=not batch_norm, **initializers
        )(x)
        x = activate(x, activation, dropout, batch_norm)
        x = keras.layers.MaxPooling2D(padding="same")(x)
    head = dense_stack(x, outputs, hidden, activation, dropout, batch_norm, **initializers)
    return keras.Model(inputs, head, name="cnn")


def image_input(input_shape: Sequence[int]) -> tuple[keras.KerasTensor, keras.KerasTensor]:
    """The model's input, and that with an axis for channels."""
    if len(input_shape) not in (2, 3):
        raise ValueError(
            "it needs images, shaped (height, width) or (height, width, channels), but each "
            f"example has shape {tuple(input_shape)}. Use model=mlp"
        )
    inputs = keras.Input(tuple(input_shape))
    x = inputs if len(input_shape) == 3 else keras.layers.Reshape((*input_shape, 1))(inputs)
    return inputs, x
