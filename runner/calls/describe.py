"""A call of `fit` as plain values: for its run's config, and to know the same call again."""

import inspect
import types
from collections.abc import Iterator, Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from runner.calls.call import Call
from runner.calls.fingerprint import (
    array_of,
    as_first_seen,
    attributes_read,
    content,
    digest,
    is_flat,
    is_library,
    is_numbers,
    own_parts,
    plain,
)
from runner.config import Config
from runner.keras_fit.function import FunctionModel
from runner.keras_fit.optimizers import with_rates

_ARGUMENTS = (
    *("initial_epoch", "steps_per_epoch", "shuffle", "class_weight", "validation_split"),
    *("validation_steps", "validation_batch_size", "validation_freq"),
)
_SHOWN = ("units", "filters", "kernel_size", "rate", "output_dim", "num_heads", "activation")


def of_model(model: keras.Model) -> Config:
    """Return what a model is and how it was compiled. It doesn't depend on its weights."""
    layers = model._flatten_layers()
    whole: list[Any] = [[plain(layer), layer.trainable, own_parts(layer)] for layer in layers]
    whole += map(_connections, layers)
    compiled = model._compile_config.config
    described = {
        "model": type(model).__name__,
        "layers": " ".join(filter(None, map(_short, layers[1:])))[:2000],
        "precision": model.dtype_policy.name,
        **{key: _named(compiled[key]) for key in ("loss", "metrics", "weighted_metrics")},
        "loss_weights": plain(compiled["loss_weights"]),
    }
    if isinstance(model, FunctionModel):
        function = model.step.function
        described["model"], whole = getattr(function, "__name__", "step"), [whole, function]
    whole += [compiled[key] for key in ("loss", "metrics", "weighted_metrics")]
    return described | {"model_digest": digest(whole)}


def of_optimizer(optimizer: keras.Optimizer) -> Config:
    """Return an optimizer as the node of a config."""
    inner = with_rates(optimizer)[0]
    settings, name = plain(inner) if hasattr(inner, "get_config") else {}, type(inner).__name__
    settings = settings if isinstance(settings, dict) else {}
    if callable(inner._learning_rate):
        settings["own_schedule"] = _named(inner._learning_rate)
    settings["learning_rate"] = float(str(np.float32(inner.learning_rate)))
    target = f"keras.optimizers.{name}" if is_library(inner) else f"{type(inner).__module__}.{name}"
    given = {key: value for key, value in settings.items() if value is not None and key != "class"}
    return {"kind": name.lower(), "_target_": target, **given}


def of_arguments(call: Call) -> Config:
    """Return the arguments that bear on training, but for the data, its batches and the epochs."""
    callbacks = getattr(call.given.callbacks, "callbacks", call.given.callbacks)
    described = {name: plain(getattr(call.given, name)) for name in _ARGUMENTS}
    shown = (keras.callbacks.History, keras.callbacks.ProgbarLogger)
    callbacks = [one for one in keras.tree.flatten(callbacks or []) if type(one) not in shown]
    return described | {"callbacks": list(map(_callback, callbacks))}


def of_data(call: Call) -> dict[str, str]:
    """Return a fingerprint of the training data, and of any validation data."""
    given = call.given
    splits = {"train": (given.x, given.y, given.sample_weight), "val": given.validation_data}
    return {name: digest(list(_data(split))) for name, split in splits.items() if split is not None}


def _data(value: Any, within: int = 0) -> Iterator[Any]:
    """Of a stream, the arrays that it holds. Their order doesn't count, since it may be random."""
    if isinstance(value, Mapping | list | tuple) and not is_flat(value):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from _data(part, within)
    elif isinstance(value, tf.data.Dataset):
        yield type(value).__name__, None if within else str(value.element_spec)
        functions = [wrapper._func for wrapper in value._functions()]
        yield int(value.cardinality()), getattr(value, "_batch_size", None), functions
        yield from _data([getattr(value, "_tensors", None), *value._inputs()], within + 1)
    elif isinstance(value, tf.RaggedTensor | tf.SparseTensor):
        yield from _data(tf.nest.flatten(value, expand_composites=True), within)
    elif hasattr(value, "tocoo"):
        yield value.shape, content(value.tocoo().data)
    elif isinstance(value, keras.utils.PyDataset | types.GeneratorType) and within < 3:
        frame = getattr(value, "gi_frame", None)
        # Those of a generator that an earlier fit has read from say only how far that came.
        frame = None if getattr(value, "gi_suspended", False) else frame
        yield getattr(value, "__name__", type(value).__name__), getattr(value, "num_batches", None)
        parts = frame.f_locals if frame else getattr(value, "__dict__", {})
        yield from _data(dict(parts), within + 1)
        settings = parts.values() if frame else as_first_seen(value, attributes_read)
        yield from (one for one in settings if isinstance(one, int | float))
    elif isinstance(value, np.ndarray | tf.Tensor | list | tuple) or hasattr(value, "iloc"):
        yield content(array_of(value), ordered=not within)
    elif isinstance(value, range):
        yield repr(value)


def _callback(callback: Any) -> str:
    """Its numbers, what it monitors, and a scheduler's code. A path may have the time in it."""
    settings = []
    for name, parameter in inspect.signature(type(callback)).parameters.items():
        value = getattr(callback, name, None)
        value = abs(value) if name == "min_delta" and value else value  # Keras flips its sign.
        is_named = name in ("monitor", "mode", "schedule")
        if isinstance(value, int | float) or ((is_named or is_numbers(value)) and value):
            is_plain = name == "verbose" or value == parameter.default
            settings += [] if is_plain else [f"{name}={_named(value)}"]
    return f"{type(callback).__name__}({', '.join(settings)})"


def _named(value: Any) -> Any:
    """A loss, metric or schedule as a person would write it."""
    if isinstance(value, Mapping):
        return {str(key): _named(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_named(item) for item in value]
    if not isinstance(described := plain(value), dict):
        return described
    parameters = inspect.signature(type(value)).parameters
    given = (
        f"{key}={item}"
        for key, item in described.items()
        if key in parameters and key != "dtype" and item != parameters[key].default
    )
    return f"{described['class']}({', '.join(given)})"


def _short(layer: keras.Layer) -> str:
    if isinstance(layer, keras.Model | keras.layers.InputLayer):
        return ""
    settings = described if isinstance(described := plain(layer), dict) else {}
    shown = [str(settings[key]) for key in _SHOWN if settings.get(key) not in (None, "linear")]
    shown += [] if layer.trainable else ["frozen"]
    return f"{type(layer).__name__}({','.join(shown)})".removesuffix("()")


def _connections(layer: keras.Layer) -> list[Any]:
    """Each operation of a functional model, and its arguments. A tensor is known by its place."""
    nodes = [node for level in getattr(layer, "_nodes_by_depth", {}).values() for node in level]
    tensors = (tensor for node in nodes for tensor in node.outputs)
    places = {id(tensor): f"tensor {place}" for place, tensor in enumerate(tensors)}
    return [
        [
            type(node.operation).__name__
            if isinstance(node.operation, keras.Layer)
            else node.operation,
            [places.get(id(argument), argument) for argument in node.arguments._flat_arguments],
        ]
        for node in nodes
    ]
