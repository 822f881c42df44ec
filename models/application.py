"""Any network of `keras.applications`, with a new head."""

import difflib
import inspect
import sys
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path

import keras
import numpy as np

from .cnn import image_input


def build(
    input_shape: Sequence[int],
    outputs: int,
    name: str = "MobileNetV2",
    weights: str | None = None,
    alpha: float | None = None,
    dropout: float = 0.0,
) -> keras.Model:
    """The network, for pixels from 0 to 1. `weights` is a file, or `imagenet` to download."""
    make = find(name)
    options = {} if alpha is None else {"alpha": alpha}
    if options and "alpha" not in inspect.signature(make).parameters:
        raise ValueError(f"{make.__name__} has no width multiplier. Remove model.alpha")
    inputs, x = image_input(input_shape)
    if x.shape[-1] not in (1, 3):
        raise ValueError(f"it needs grey or RGB images, and these have {x.shape[-1]} channels")
    if weights not in (None, "imagenet") and not Path(str(weights)).is_file():
        raise ValueError(f"there is no file {weights}. Check model.weights")
    try:
        body = make(
            include_top=False,
            weights="imagenet" if weights == "imagenet" else None,
            input_shape=(*x.shape[1:3], 3),
            pooling="avg",
            **options,
        )
    except Exception as error:  # Keras raises a bare Exception when a download fails.
        fix = "Give model.weights a file" if "URL" in str(error) else "Check data.size"
        raise ValueError(f"{str(error).rstrip('. ')}. {fix}") from None
    if weights and weights != "imagenet":
        # Keras warns of each layer that a file lacks, and then raises an error about them all.
        with warnings.catch_warnings(action="ignore"):
            _load(body, weights, lambda: make(weights=None, **options))
    for layer in body.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.9  # With up to 0.9997, validation stays at chance in a short run.

    x = body(as_expected(x, make))
    x = keras.layers.Dropout(dropout)(x) if dropout else x
    return keras.Model(inputs, keras.layers.Dense(outputs, name="head")(x), name="application")


def names() -> list[str]:
    """The networks of `keras.applications`."""
    return [name for name, value in vars(keras.applications).items() if inspect.isfunction(value)]


def find(name: str) -> Callable[..., keras.Model]:
    """The constructor of the network with this name, in any case."""
    known = {known.lower(): known for known in names()}
    if name.lower() not in known:
        close = [known[key] for key in difflib.get_close_matches(name.lower(), known)]
        raise ValueError(
            f"keras.applications has no {name}. Choose from: {', '.join(close or sorted(names()))}"
        )
    return getattr(keras.applications, known[name.lower()])


def as_expected(x: keras.KerasTensor, make: Callable[..., keras.Model]) -> keras.KerasTensor:
    """The network's own `preprocess_input`, as built-in layers that can be saved.

    Each of those functions scales and shifts every channel, and some turn RGB into BGR. What it
    does to black, white and red therefore says all.
    """
    probe = np.array([[[[0, 0, 0], [255, 255, 255], [255, 0, 0]]]], np.float32)
    black, white, red = np.asarray(sys.modules[make.__module__].preprocess_input(probe))[0, 0]
    if x.shape[-1] == 1:
        x = keras.layers.Concatenate(dtype="float32")([x] * 3)
    elif red[0] == black[0]:
        x = keras.ops.flip(x, axis=-1)
    scale, offset = (white - black).tolist(), black.tolist()
    return keras.layers.Rescaling(scale, offset, name="preprocess", dtype="float32")(x)


def _load(body: keras.Model, file: str, with_top: Callable[[], keras.Model]) -> None:
    """From a file that was saved with the classifier on top, or without."""
    try:
        body.load_weights(file)
        return
    except (ValueError, OSError, KeyError):
        whole = with_top()
    try:
        whole.load_weights(file)
        ours = [layer for layer in body.layers if layer.weights]
        for layer, theirs in zip(ours, (x for x in whole.layers if x.weights), strict=False):
            layer.set_weights(theirs.get_weights())
            if isinstance(layer, keras.layers.Normalization):
                layer.finalize_state()
    except (ValueError, OSError, KeyError) as error:
        reason = str(error).strip().splitlines()[0][:120]
        raise ValueError(
            f"{file} doesn't hold weights of {body.name} ({reason}). "
            "Check model.name and model.alpha"
        ) from None
