"""A small residual network, after the CIFAR-10 one of He et al. (2016)."""

from collections.abc import Sequence

import keras

from .cnn import image_input
from .mlp import activate


def build(
    input_shape: Sequence[int],
    outputs: int,
    filters: Sequence[int] = (16, 32, 64),
    blocks: int = 1,
    activation: str = "relu",
    dropout: float = 0.0,
    batch_norm: bool = True,
) -> keras.Model:
    """A stage of `blocks` for each entry of `filters`. Each later stage halves the size."""
    if not filters:
        raise ValueError("it needs at least one stage. Give filters, such as model.filters=[16]")

    def convolve(
        x: keras.KerasTensor, count: int, size: int, stride: int, name: str
    ) -> keras.KerasTensor:
        x = keras.layers.Conv2D(
            count,
            size,
            stride,
            "same",
            use_bias=not batch_norm,
            kernel_initializer="he_normal",
            name=name,
        )(x)
        return (
            keras.layers.BatchNormalization(momentum=0.9, name=f"{name}_norm")(x)
            if batch_norm
            else x
        )

    inputs, x = image_input(input_shape)
    x = activate(convolve(x, filters[0], 3, 1, "stem"), activation)
    for stage, count in enumerate(filters, 1):
        for block in range(1, blocks + 1):
            name, stride = f"stage{stage}_block{block}", 2 if stage > 1 and block == 1 else 1
            change = activate(convolve(x, count, 3, stride, f"{name}_a"), activation, dropout)
            change = convolve(change, count, 3, 1, f"{name}_b")
            if stride > 1:
                x = convolve(x, count, 1, stride, f"{name}_shortcut")
            x = activate(keras.layers.Add()([x, change]), activation)
    x = keras.layers.GlobalAveragePooling2D()(x)
    return keras.Model(inputs, keras.layers.Dense(outputs, name="head")(x), name="resnet")
