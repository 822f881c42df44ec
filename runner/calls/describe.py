"""A call of `fit` as plain values: for its run's config, and to know the same call again."""

import contextlib
import hashlib
import inspect
import json
import types
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from runner.calls.call import Call
from runner.config import Config
from runner.keras_fit.function import FunctionModel
from runner.keras_fit.optimizers import inner_of

_ARGUMENTS = (
    *("initial_epoch", "steps_per_epoch", "shuffle", "class_weight", "validation_split"),
    *("validation_steps", "validation_batch_size", "validation_freq"),
)
# These differ when the same thing is built again.
_INCIDENTAL = {"name", "shared_object_id", "code", "build_config", "built", "stop_training"}
_SHOWN = ("units", "filters", "kernel_size", "rate", "output_dim", "num_heads", "activation")
_LARGEST_READ = 2**28


def digest(value: Any) -> str:
    """Return a short hash of a description."""
    return hashlib.sha256(json.dumps(plain(value), sort_keys=True).encode()).hexdigest()[:16]


def plain(value: Any) -> Any:
    """Return what stays the same when a value is made again: its settings, or its code."""
    if value is None or isinstance(value, bool | int | float | str):
        return value.item() if isinstance(value, np.generic) else value
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist() if value.size <= 100 else _content(np.asarray(value))
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items() if key not in _INCIDENTAL}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, types.FunctionType | types.MethodType):
        return value.__name__ if _is_library(value) else f"{value.__name__} {_code(value)}"
    if hasattr(value, "get_config") and not isinstance(value, keras.Model | type):
        with contextlib.suppress(NotImplementedError):
            return {"class": type(value).__name__, **plain(value.get_config())}
    return type(value).__name__


def of_model(model: keras.Model) -> Config:
    """Return what a model is and how it was compiled. It doesn't depend on its weights."""
    layers = model._flatten_layers()
    whole: list[Any] = [[plain(layer), layer.trainable, _own_parts(layer)] for layer in layers]
    whole += [type(operation).__name__ for operation in getattr(model, "_operations", ())]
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
    inner = inner_of(optimizer)
    settings, name = plain(inner) if hasattr(inner, "get_config") else {}, type(inner).__name__
    settings = settings if isinstance(settings, dict) else {}
    if callable(inner._learning_rate):
        settings["own_schedule"] = _named(inner._learning_rate)
    settings["learning_rate"] = float(str(np.float32(inner.learning_rate)))
    target = (
        f"keras.optimizers.{name}" if _is_library(inner) else f"{type(inner).__module__}.{name}"
    )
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
    if isinstance(value, Mapping | list | tuple) and not _is_flat(value):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from _data(part, within)
    elif isinstance(value, tf.data.Dataset):
        yield type(value).__name__, None if within else str(value.element_spec)
        yield from _data([getattr(value, "_tensors", None), *value._inputs()], within + 1)
    elif isinstance(value, tf.RaggedTensor | tf.SparseTensor):
        yield from _data(tf.nest.flatten(value, expand_composites=True), within)
    elif hasattr(value, "tocoo"):
        yield value.shape, _content(value.tocoo().data)
    elif isinstance(value, keras.utils.PyDataset | types.GeneratorType) and within < 3:
        frame = getattr(value, "gi_frame", None)
        yield getattr(value, "__name__", type(value).__name__), getattr(value, "num_batches", None)
        parts = frame.f_locals if frame else getattr(value, "__dict__", {})
        yield from _data(dict(parts), within + 1)
    elif isinstance(value, np.ndarray | tf.Tensor | list | tuple) or hasattr(value, "iloc"):
        yield _content(np.asarray(value), ordered=not within)
    elif isinstance(value, range):
        yield repr(value)


def _is_flat(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(x, int | float | str) for x in value)


def _content(array: np.ndarray, *, ordered: bool = True) -> list[Any]:
    described = [array.dtype.kind, list(array.shape)]
    if array.dtype.kind in "OSU":
        items = [repr(item) for item in array.flat]
        return [*described, zlib.crc32("".join(items if ordered else sorted(items)).encode())]
    if not ordered and array.nbytes > _LARGEST_READ:
        return described
    data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    return [*described, zlib.crc32(data.data) if ordered else int(data.sum(dtype=np.uint64))]


def _callback(callback: Any) -> str:
    """Its numbers, what it monitors, and a scheduler's code. A path may have the time in it."""
    settings = []
    for name, parameter in inspect.signature(type(callback)).parameters.items():
        value = getattr(callback, name, None)
        value = abs(value) if name == "min_delta" and value else value  # Keras flips its sign.
        if isinstance(value, int | float) or (name in ("monitor", "mode", "schedule") and value):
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


def _own_parts(layer: keras.Layer) -> list[Any]:
    """The code and the numbers of a user's own class, or of a `Lambda`."""
    classes = [one for one in type(layer).__mro__ if not _is_library(one)]
    members = {k: v for one in classes for k, v in vars(one).items() if not k.startswith("__")}
    if classes:
        members |= {
            k: v for k, v in vars(layer).items() if k[0] != "_" and isinstance(v, int | float)
        }
    return [members, getattr(layer, "_function", None)]


def _is_library(value: Any) -> bool:
    top = str(getattr(value, "__module__", "")).partition(".")[0]
    return top in ("keras", "tensorflow", "runner", "builtins")


def _code(function: Any) -> str:
    """Its operations, constants and the numbers that it closes over, but no comment."""

    def parts(code: types.CodeType) -> list[Any]:
        constants = (c for c in code.co_consts if c != function.__doc__ or c is None)
        each = (parts(c) if isinstance(c, types.CodeType) else plain(c) for c in constants)
        return [code.co_code.hex(), code.co_names, *each]

    closed = []
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # It is still empty.
            closed += [cell.cell_contents] if isinstance(cell.cell_contents, int | float) else []
    return digest([parts(function.__code__), closed])[:8]
