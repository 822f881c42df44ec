"""Python values as JSON and arrays, and back into live objects, with no pickle."""

import collections
import contextlib
import dataclasses
import functools
import hashlib
import random
from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from runner.redaction import redact

Arrays = MutableMapping[str, np.ndarray]

_ARRAYS = (np.ndarray, np.generic, bytes, tf.Tensor, tf.Variable, keras.Variable)
_CONTAINERS = {"list": list, "tuple": tuple, "set": set, "deque": collections.deque}


class NotData(Exception):
    """A value such as an open file, a function or a secret, or one that can't be made again."""


def unless_secret(name: Any, value: Any) -> Any:
    """Return the value of an attribute or key of this name, or raise `NotData`."""
    if isinstance(value, str) and redact(value, str(name).lstrip("_")) != value:
        raise NotData
    return value


def encoded(value: Any, arrays: Arrays, without: Sequence[Any] = (), strict: bool = True) -> Any:
    """Return a value as JSON. Its arrays are added to `arrays`, named for their contents.

    Unless it is `strict`, None stands for any part that isn't data. The objects in `without` are
    saved elsewhere, and the first may be the model that trains.
    """
    if value is None or type(value) in (bool, int, float, str):
        return value

    def each(items: Iterable[Any]) -> list[Any]:
        return [encoded(item, arrays, without, strict) for item in items]

    if isinstance(value, _ARRAYS) and (array := _saveable(value)) is not None:
        name = hashlib.sha1(array.tobytes() + f"{array.dtype}{array.shape}".encode()).hexdigest()
        arrays[name] = array
        kind = "array" if isinstance(value, np.ndarray) else "tensor"
        return ["scalar" if isinstance(value, np.generic | bytes) else kind, name]
    is_new = not any(value is one for one in without)
    if is_new and isinstance(value, keras.Layer | keras.Metric):
        is_clone = without and _is_clone(value, without[0])
        return ["clone" if is_clone else "variables", each(value.variables)]
    if is_new and (fields := _fields(value)) is not None:
        return ["record", _name_of(type(value)), *each([fields])]
    if isinstance(value, Mapping):
        pairs = ((k, unless_secret(k, v) if strict else v) for k, v in value.items())
        kind = "ordered" if isinstance(value, collections.OrderedDict) else "dict"
        return [kind, [each(pair) for pair in pairs]]
    for kind, container in _CONTAINERS.items():
        if isinstance(value, container):
            return [kind, each(value)]
    if isinstance(value, np.random.Generator):
        return ["generator", *each([value.bit_generator.state])]
    if isinstance(value, random.Random | np.random.RandomState):
        return ["random", *each([value.__getstate__()])]
    if strict:
        raise NotData
    return None


def _saveable(value: Any) -> np.ndarray | None:
    array = np.array(value.numpy() if hasattr(value, "numpy") else value)
    array = array.astype(np.float32) if array.dtype.name == "bfloat16" else array
    if array.dtype == object and all(isinstance(item, bytes) for item in array.flat):
        array = array.astype(bytes)  # That of a string tensor.
    return array if array.dtype.kind in "biufcSU" else None


def _is_clone(layer: keras.Layer, model: Any) -> bool:
    """Whether it is what `keras.models.clone_model` makes of the model, as for an average."""

    def names(one: keras.Layer) -> list[str]:
        inner = one._flatten_layers()[1:]
        return [part.name for part in inner if not isinstance(part, keras.layers.InputLayer)]

    if not (isinstance(model, keras.Model) and type(layer) is type(model)):
        return False
    shared = set(map(id, layer.weights)) & set(map(id, model.weights))
    return not shared and names(layer) == names(model)


def decoded(
    value: Any, arrays: Mapping[str, np.ndarray], old: Any = None, model: Any = None
) -> Any:
    """Return the value that was encoded: `old` itself, where that can be made to hold it.

    Raises:
        NotData: It has a part that can only be restored in place, and `old` lacks that.
    """

    def inner(item: Any, old: Any = None) -> Any:
        return decoded(item, arrays, old, model)

    match value:
        case ["array" | "scalar" | "tensor", name] if isinstance(old, tf.Variable | keras.Variable):
            old.assign(arrays[name])
        case ["array", name]:
            return arrays[name].copy()
        case ["scalar", name]:
            return arrays[name][()]
        case ["tensor", name]:
            return tf.constant(arrays[name])
        case ["variables" | "clone" as kind, saved]:
            if old is None and kind == "clone":
                with contextlib.suppress(Exception):  # A user's layer may have no config.
                    old = keras.models.clone_model(model)
            variables = getattr(old, "variables", ())
            for variable, one in zip(variables, saved, strict=False):
                inner(one, variable)
            if len(variables) < len(saved):
                raise NotData
        case ["generator", state] if isinstance(old, np.random.Generator):
            old.bit_generator.state = inner(state)
        case ["random", state] if isinstance(old, random.Random | np.random.RandomState):
            old.__setstate__(inner(state))  # type: ignore[union-attr]
        case ["dict" | "ordered" as kind, pairs]:
            if not isinstance(old, MutableMapping):
                old = {} if kind == "dict" else collections.OrderedDict()
            saved = {inner(key): item for key, item in pairs}
            new = {key: inner(item, old.get(key)) for key, item in saved.items()}
            old.clear()
            old.update(new)
        case ["record", name, fields]:
            kind = type(old) if _name_of(type(old)) == name else class_named(name)
            new = inner(fields, _fields(old) if type(old) is kind else None)
            if issubclass(kind, tuple):
                return tuple.__new__(kind, new.values())
            old = old if type(old) is kind else object.__new__(kind)
            for field, item in new.items():
                object.__setattr__(old, field, item)  # It may be frozen.
        case [kind, content] if kind in _CONTAINERS:
            olds = iter(old if isinstance(old, list | tuple) else ())
            items = [inner(item, next(olds, None)) for item in content]
            if not (kind in ("list", "deque") and isinstance(old, _CONTAINERS[kind])):
                return _CONTAINERS[kind](items)
            old.clear()
            old.extend(items)
        case None | int() | float() | str():
            return value
        case _ if not old:
            raise NotData
    return old


def _fields(value: Any) -> dict[str, Any] | None:
    """Those of a named tuple or a dataclass."""
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict(zip(value._fields, value, strict=True))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = getattr(value, "__dict__", None) or [one.name for one in dataclasses.fields(value)]
        return {name: getattr(value, name) for name in names}
    return None


def _name_of(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


@functools.cache
def class_named(name: str) -> type:
    """Return the newest named tuple or dataclass of this name. Nothing is imported or called."""
    kinds: list[type] = [object]
    for kind in kinds:
        kinds += type.__subclasses__(kind)
    for kind in reversed(kinds):
        is_named = name.endswith(kind.__qualname__) and _name_of(kind) == name
        if is_named and (dataclasses.is_dataclass(kind) or issubclass(kind, tuple)):
            return kind
    raise NotData
