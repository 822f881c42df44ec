"""A call of `fit` as plain values: for its run's config, and to know the same call again."""

import contextlib
import dis
import functools
import hashlib
import inspect
import json
import re
import types
import zlib
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from tensorflow.python.framework.ops import EagerTensor

from runner.calls.call import Call
from runner.config import Config
from runner.keras_fit.function import FunctionModel
from runner.keras_fit.optimizers import options_of, with_rates
from runner.redaction import redact

_ARGUMENTS = (
    *("initial_epoch", "steps_per_epoch", "shuffle", "class_weight", "validation_split"),
    *("validation_steps", "validation_batch_size", "validation_freq"),
)
# These differ when the same thing is built again.
_INCIDENTAL = {"name", "shared_object_id", "code", "build_config", "built", "stop_training"}
_KERAS_FUNCTIONS = ("train_function", "test_function", "predict_function")
_SHOWN = ("units", "filters", "kernel_size", "rate", "output_dim", "num_heads", "activation")
_TUNING = re.compile("seed|parallel|buffer|prefetch")  # Of a pipeline's stage.
_LARGEST_READ, _DEEPEST_CALL = 2**28, 3
_ARRAYS = (np.generic, np.ndarray, EagerTensor)


def digest(value: Any) -> str:
    """Return a short hash of a description."""
    return hashlib.sha256(json.dumps(plain(value), sort_keys=True).encode()).hexdigest()[:16]


def plain(value: Any, without: Collection[str] = ()) -> Any:
    """Return what stays the same when a value is made again: its settings, or its code.

    Keys in `without` are left out at any depth.
    """
    if value is None or isinstance(value, bool | int | float | str):
        return value.item() if isinstance(value, np.generic) else value
    if isinstance(value, _ARRAYS):
        array = _array(value)
        return plain(array.tolist()) if array.size <= 100 else _content(array)
    if isinstance(value, bytes | complex | slice | range):
        return repr(value)
    if isinstance(value, Mapping):
        items = ((str(key), item) for key, item in value.items() if key not in without)
        return {k: redact(v, k) if type(v) is str else plain(v, without) for k, v in items}
    if isinstance(value, list | tuple):
        return [plain(item, without) for item in value]
    if isinstance(value, functools.partial):
        return f"{_named(value.func)} {digest([value.args, value.keywords])[:8]}"
    if function := function_in(value):
        return function.__name__ + ("" if _is_library(function) else f" {_code(function)}")
    if hasattr(value, "get_config") and not isinstance(value, keras.Model | type):
        with contextlib.suppress(Exception):  # A user's may raise anything, and Keras needs none.
            settings = plain(value.get_config(), _INCIDENTAL)
            if isinstance(value, keras.layers.RandomCrop):  # It draws one if it was given none.
                del settings["seed"]
            return {"class": type(value).__name__, **settings}
    return type(value).__name__


def of_model(model: keras.Model) -> Config:
    """Return what a model is and how it was compiled. It doesn't depend on its weights."""
    layers = model._flatten_layers()
    whole: list[Any] = [[plain(layer), layer.trainable, _own_parts(layer)] for layer in layers]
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
    settings, name = plain(options_of(inner), _INCIDENTAL), type(inner).__name__
    if callable(inner._learning_rate):
        settings["own_schedule"] = _named(inner._learning_rate)
    settings["learning_rate"] = float(str(np.float32(inner.learning_rate)))
    target = (
        f"keras.optimizers.{name}" if _is_library(inner) else f"{type(inner).__module__}.{name}"
    )
    given = {key: value for key, value in settings.items() if value is not None}
    return {"kind": name.lower(), "_target_": target, **given}


def of_arguments(call: Call) -> Config:
    """Return the arguments that bear on training, but for the data, its batches and the epochs."""
    described = {name: plain(getattr(call.given, name)) for name in _ARGUMENTS}
    shown = (keras.callbacks.History, keras.callbacks.ProgbarLogger)
    callbacks = [one for one in call.callbacks if type(one) not in shown]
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
        counts = {k: v for k, v in vars(value).items() if _is_count(v) and not _TUNING.search(k)}
        yield int(value.cardinality()), counts, functions_of(value)
        yield _pairing(tensors := getattr(value, "_tensors", []))
        yield from _data([tensors, *value._inputs()], within + 1)
    elif isinstance(value, tf.RaggedTensor | tf.SparseTensor):
        yield from _data(tf.nest.flatten(value, expand_composites=True), within)
    elif hasattr(value, "tocoo"):
        yield value.shape, _content(value.tocoo().data)
    elif isinstance(value, keras.utils.PyDataset | types.GeneratorType) and within < 3:
        frame = getattr(value, "gi_frame", None)
        # Those of a generator that an earlier fit has read from say only how far that came.
        frame = None if getattr(value, "gi_suspended", False) else frame
        yield getattr(value, "__name__", type(value).__name__), getattr(value, "num_batches", None)
        parts = frame.f_locals if frame else getattr(value, "__dict__", {})
        yield from _data(dict(parts), within + 1)
    elif isinstance(value, np.ndarray | tf.Tensor | list | tuple) or hasattr(value, "iloc"):
        yield _content(_array(value), ordered=not within)
    elif isinstance(value, range):
        yield repr(value)


def functions_of(dataset: tf.data.Dataset) -> list[Any]:
    """Return what this stage of a pipeline calls. For `from_generator`, that has its arguments."""
    functions = [wrapper._func for wrapper in dataset._functions()]
    if functions and getattr(functions[0], "__module__", "").endswith(".from_generator_op"):
        begin = inspect.getclosurevars(functions[0]).nonlocals["get_iterator_id_fn"]
        held = inspect.getclosurevars(begin).nonlocals
        return [held["generator_state"]._generator, *held["args"]]
    return functions


def _is_count(value: Any) -> bool:
    return isinstance(value, EagerTensor) and value.shape == () and value.dtype == tf.int64


def _is_flat(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(x, int | float | str) for x in value)


def _is_numbers(value: Any) -> bool:
    return _is_flat(value) and not any(isinstance(x, str) for x in value)


def _array(value: Any) -> np.ndarray:
    if isinstance(value, tf.Tensor) and not value.dtype.is_numpy_compatible:
        # Such as the ragged or sparse rows that a dataset holds.
        return np.frombuffer(tf.io.serialize_tensor(value).numpy(), np.uint8)
    return np.asarray(value.numpy() if isinstance(value, tf.Tensor) else value)


def _content(array: np.ndarray, *, ordered: bool = True) -> list[Any]:
    described = [array.dtype.kind, list(array.shape)]
    if array.dtype.kind in "OSU":
        items = [repr(item) for item in array.flat]
        return [*described, zlib.crc32("".join(items if ordered else sorted(items)).encode())]
    if not ordered and array.nbytes > _LARGEST_READ:
        return described
    data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    return [*described, zlib.crc32(data.data) if ordered else int(_row_hashes(array).sum())]


def _row_hashes(array: np.ndarray) -> np.ndarray:
    array = np.ascontiguousarray(array)
    rows = array.reshape(len(array), array.size // max(len(array), 1)).view(np.uint8)
    weights = np.random.RandomState(0).randint(2**32, size=rows.shape[1], dtype=np.uint32)
    return np.einsum("ij,j->i", rows, weights, dtype=np.uint32).astype(np.uint64)


def _pairing(tensors: list[tf.Tensor]) -> int:
    """A hash of which rows go together, as an example and its label do, in any order."""
    arrays = [_array(one) for one in tensors if one.dtype.is_numeric and one.shape.rank]
    if len({len(one) for one in arrays}) != 1 or sum(one.nbytes for one in arrays) > _LARGEST_READ:
        return 0
    return int(np.prod([2 * _row_hashes(one) + 1 for one in arrays], axis=0).sum())


def _callback(callback: Any) -> str:
    """Its numbers, what it monitors, and a scheduler's code. A path may have the time in it."""
    settings, kept_as = [], _attributes_for_arguments(type(callback))
    for name, parameter in inspect.signature(type(callback)).parameters.items():
        value = getattr(callback, name, getattr(callback, kept_as.get(name, name), None))
        value = abs(value) if name == "min_delta" and value else value  # Keras flips its sign.
        is_named = name in ("monitor", "mode", "schedule")
        if isinstance(value, int | float) or ((is_named or _is_numbers(value)) and value):
            is_plain = name == "verbose" or value == parameter.default
            settings += [] if is_plain else [f"{name}={_named(value)}"]
    return f"{type(callback).__name__}({', '.join(settings)})"


def _attributes_for_arguments(kind: type) -> dict[str, str]:
    """Such as `{"rate": "_rate"}`, where a user's constructor has `self._rate = rate`."""
    function, found = function_in(vars(kind).get("__init__")), {}
    loaded: list[str] = []
    for one in dis.get_instructions(function) if function and not _is_library(kind) else ():
        if one.opname == "STORE_ATTR" and loaded[-1:] == ["self"] and len(loaded) > 1:
            found[loaded[-2]] = one.argval
        is_load = one.opname.startswith(("LOAD_FAST", "LOAD_DEREF"))
        loaded = loaded + keras.tree.flatten(one.argval) if is_load else []
    return found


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
    """The code and the settings of a user's own class, or of a `Lambda`."""
    classes = [one for one in type(layer).__mro__ if not _is_library(one)]
    members = [{k: v for k, v in vars(one).items() if not k.startswith("__")} for one in classes]
    settings = {
        name: value
        for name, value in vars(layer).items()
        if classes and name[0] != "_" and name not in _KERAS_FUNCTIONS
        if isinstance(value, int | float | keras.Loss | functools.partial)
        or function_in(value)
        or (isinstance(value, str) and value.isidentifier())  # A path may have the time in it.
    }
    return [*plain([members, settings], _INCIDENTAL), getattr(layer, "function", None)]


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


def _is_library(value: Any) -> bool:
    top = str(getattr(value, "__module__", "")).partition(".")[0]
    return top in ("keras", "tensorflow", "runner", "builtins")


def function_in(value: Any) -> types.FunctionType | None:
    """Return the Python function within a method, a `tf.function` or another decorator."""
    if not callable(value) or isinstance(value, type | keras.Operation):
        return None
    value = inspect.unwrap(getattr(value, "__func__", value))
    value = getattr(value, "__func__", value)
    return value if isinstance(value, types.FunctionType) else None


def _code(function: types.FunctionType, depth: int = 0) -> str:
    """Its operations and constants, and the numbers and functions that it reads, but no comment."""
    codes = codes_in(function.__code__)
    parts: list[Any] = []
    for code in codes:
        constants = [c for c in code.co_consts if c is not function.__doc__ or c is None]
        parts += [code.co_code, code.co_names, constants]
    appends = any("append" in code.co_names for code in codes)  # Then a list is a log.
    for value in named_by(function).values():
        is_list = _is_numbers(value) and not appends
        if is_list or isinstance(value, (int, float, keras.Loss, *_ARRAYS)):
            parts.append(value)
        elif (other := function_in(value)) and depth < _DEEPEST_CALL:
            parts.append(other.__name__ if _is_library(other) else _code(other, depth + 1))
    return digest(parts)[:8]


def codes_in(code: types.CodeType) -> list[types.CodeType]:
    """Return a function's code, and that of each function within it."""
    codes = [code]
    for one in codes:
        codes += [inner for inner in one.co_consts if isinstance(inner, types.CodeType)]
    return codes


def named_by(function: types.FunctionType) -> dict[str, Any]:
    """Return the outer variables that a function reads and doesn't set, and its defaults."""
    codes = codes_in(function.__code__)
    uses = [(one.opname, one.argval) for code in codes for one in dis.get_instructions(code)]
    counters = {name for kind, name in uses if kind in ("STORE_GLOBAL", "STORE_DEREF")}
    names = (name for kind, name in uses if kind == "LOAD_GLOBAL")
    outer = {name: function.__globals__.get(name) for name in names}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # It is still empty.
            outer[name] = cell.cell_contents
    defaults = (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
    read = {name: value for name, value in outer.items() if name not in counters}
    return read | {f"default {number}": value for number, value in enumerate(defaults)}
