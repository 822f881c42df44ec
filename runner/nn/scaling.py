"""Normalisation as layers, so that a model takes raw arrays and answers in the user's units."""

import keras
from keras import layers

from runner.data.dataset import Scaling


def normalized(
    x: keras.KerasTensor, scaling: Scaling | None, prefix: str = ""
) -> keras.KerasTensor:
    """Raw values, scaled. That is done in float32, as they may be beyond the range of float16."""
    if scaling is None:
        return x
    if any(scaling.mean):  # A layer of its own, because x/scale − mean/scale would cancel badly.
        x = _rescale(f"{prefix}centre", offset=[-mean for mean in scaling.mean])(x)
    return _rescale(f"{prefix}scale", scale=[1 / scale for scale in scaling.scale])(x)


def restored(y: keras.KerasTensor, scaling: Scaling | None, prefix: str = "") -> keras.KerasTensor:
    """Scaled values, back in the data's units."""
    return _rescale(f"{prefix}units", scale=scaling.scale, offset=scaling.mean)(y) if scaling else y


def _rescale(name: str, **numbers: list[float]) -> keras.Layer:
    plain = {key: values[0] if len(values) == 1 else values for key, values in numbers.items()}
    return layers.Rescaling(**{"scale": 1.0, **plain}, name=name, dtype="float32")
