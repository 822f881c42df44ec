"""The strided convolutional torso of Mnih et al. 2015, for agents that observe pictures."""

from collections.abc import Sequence

import keras

from .cnn import image_input
from .mlp import dense_stack

_WINDOWS_AND_STRIDES = ((8, 4), (4, 2), (3, 1))


def build(
    input_shape: Sequence[int],
    outputs: int,
    filters: Sequence[int] = (32, 64, 64),
    hidden: Sequence[int] = (512,),
) -> keras.Model:
    """Convolutions of 8, 4 and then 3 pixels, and dense layers, all with ReLU.

    A stack of frames, as Gymnasium's `FrameStackObservation` makes it, becomes channels. Its axis
    is the first of four, or the first of three if that is the shortest.
    """
    if len(input_shape) == 4 or (len(input_shape) == 3 and input_shape[0] < min(input_shape[1:])):
        inputs = keras.Input(tuple(input_shape))
        x = keras.layers.Reshape((*input_shape[1:3], -1))(keras.ops.moveaxis(inputs, 1, -1))
    else:
        inputs, x = image_input(input_shape)
    for layer, count in enumerate(filters):
        window, stride = _WINDOWS_AND_STRIDES[min(layer, 2)]
        # The paper's pictures need no padding, but small ones would shrink to nothing.
        padding = "valid" if min(x.shape[1:3]) >= 2 * window else "same"
        x = keras.layers.Conv2D(count, window, stride, padding, activation="relu")(x)
    head = dense_stack(x, outputs, hidden, "relu", dropout=0.0, batch_norm=False)
    return keras.Model(inputs, head, name="nature_cnn")
