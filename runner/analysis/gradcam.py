"""Grad-CAM (Selvaraju et al. 2017): which places in an image raise a class's logit."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from runner.errors import ConfigError, suggest

_AT_ONCE = 8


def grad_cam(
    model: keras.Model,
    x: Any,
    size: tuple[int, int],
    logits_of: Callable[[Any], tf.Tensor],
    layer: str | None = None,
    wanted: int | None = None,
) -> tuple[str, np.ndarray, np.ndarray, np.ndarray]:
    """Return the layer used, and each image's heat map, class and logits.

    A map has the image's `size`, and a largest value of 1 unless it is all 0. It explains the class
    `wanted`, or else the predicted one. `logits_of` takes the model's output to a logit per class.
    """
    layers = dict(_named(model))
    if not any(map(_convolves, layers.values())):
        raise ConfigError(
            "Grad-CAM needs a model with 2-D convolutions, and this one has none. "
            "Train one such as model=cnn or model=resnet."
        )
    with _watched(layers) as outputs:
        model(tf.nest.map_structure(lambda array: tf.constant(array[:1]), x), training=False)
    name = _chosen(outputs, layers, layer)

    parts = []
    for start in range(0, len(tf.nest.flatten(x)[0]), _AT_ONCE):
        rows = slice(start, start + _AT_ONCE)
        some = tf.nest.map_structure(lambda array, rows=rows: tf.constant(array[rows]), x)
        tape = tf.GradientTape(watch_accessed_variables=False)
        with tape, _watched({name: layers[name]}, tape) as outputs:
            logits = logits_of(model(some, training=False))
            classes = np.argmax(logits, 1) if wanted is None else np.full(len(logits), wanted)
            score = tf.gather(logits, classes, batch_dims=1)
        if (gradient := tape.gradient(score, outputs[name])) is None:
            raise ConfigError(f"The class doesn't depend on {name}. Choose another with --layer.")
        # Each channel counts by the mean of its gradient.
        weights = tf.reduce_mean(tf.cast(gradient, tf.float32), axis=(1, 2), keepdims=True)
        coarse = tf.reduce_sum(weights * tf.cast(outputs[name], tf.float32), -1, keepdims=True)
        fine = tf.image.resize(tf.nn.relu(coarse), size)[..., 0]
        heatmaps = tf.math.divide_no_nan(fine, tf.reduce_max(fine, axis=(1, 2), keepdims=True))
        parts.append((heatmaps, classes, logits))
    heatmaps, classes, logits = map(np.concatenate, zip(*parts, strict=True))
    return name, heatmaps, classes, logits


def _named(outer: keras.Layer, prefix: str = "") -> Iterator[tuple[str, keras.Layer]]:
    """Every layer inside, by a path through the models and layers that hold it."""
    for layer in outer._flatten_layers(include_self=False, recursive=False):
        yield prefix + layer.name, layer
        yield from _named(layer, f"{prefix}{layer.name}/")


def _convolves(layer: keras.Layer) -> bool:
    size = getattr(layer, "kernel_size", None)
    return isinstance(size, tuple) and len(size) == 2


@contextlib.contextmanager
def _watched(
    layers: dict[str, keras.Layer], tape: tf.GradientTape | None = None
) -> Iterator[dict[str, tf.Tensor]]:
    """The feature maps that these layers last returned, in the order of those calls.

    Listening to the calls works at any depth and in subclassed models, where cutting a graph fails.
    """
    outputs: dict[str, tf.Tensor] = {}

    def listening(name: str, call: Callable[..., Any]) -> Callable[..., Any]:
        def listener(*arguments: Any, **keywords: Any) -> Any:
            output = call(*arguments, **keywords)
            if tf.is_tensor(output) and output.shape.rank == 4 and output.dtype.is_floating:
                outputs.pop(name, None)
                outputs[name] = output
                if tape:
                    tape.watch(output)
            return output

        return listener

    own = {name: vars(layer).get("call") for name, layer in layers.items()}
    try:
        for name, layer in layers.items():
            vars(layer)["call"] = listening(name, layer.call)
        yield outputs
    finally:
        for name, layer in layers.items():
            vars(layer).pop("call", None)
            vars(layer).update({"call": own[name]} if own[name] else {})


def _chosen(
    outputs: dict[str, tf.Tensor], layers: dict[str, keras.Layer], typed: str | None
) -> str:
    """By default, the last convolution's map once it is normalised, added to and activated."""
    sizes = {name: tuple(output.shape[1:3]) for name, output in outputs.items()}
    if typed is None:
        convolved = [name for name in sizes if _convolves(layers[name])]
        # A map of 1×1 shows no places.
        spread = [name for name in convolved if sizes[name] != (1, 1)] or convolved
        if not spread:
            raise ConfigError("No convolution of this model runs. Choose a layer with --layer.")
        return [name for name in sizes if sizes[name] == sizes[spread[-1]]][-1]
    found = [name for name in sizes if name == typed]
    found = found or [name for name in sizes if name.endswith(f"/{typed}")]
    if len(found) == 1:
        return found[0]
    if found:
        raise ConfigError(f"Several layers are named {typed}. {suggest('', found)}")
    short = list(dict.fromkeys(name.rpartition("/")[2] for name in reversed(sizes)))
    if any(f"/{name}".endswith(f"/{typed}") for name in layers):
        raise ConfigError(f"The layer {typed} returns no feature map. {suggest('', short)}")
    raise ConfigError(f"The model has no layer {typed}. {suggest(typed, short)}")
