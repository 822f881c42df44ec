"""Saves and restores the attributes of live objects, such as a Keras callback's, with no pickle."""

import collections
import contextlib
import dataclasses
import hashlib
import json
import random
from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from types import SimpleNamespace
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras.src.callbacks.monitor_callback import MonitorCallback
from keras.src.utils import file_utils

from runner.redaction import redact

Arrays = MutableMapping[str, np.ndarray]

_NEVER = {"params", "_model"}  # Keras sets these on each callback.
_ARRAYS = (np.ndarray, np.generic, bytes, tf.Tensor, tf.Variable, keras.Variable)
_HAVE_OWN_RULES = (keras.Layer, keras.Metric, keras.Optimizer, keras.utils.PyDataset, type)
_CONTAINERS = {"list": list, "tuple": tuple, "set": set, "deque": collections.deque}


class _NotData(Exception):
    """A value such as an open file, a function or a secret."""


class Attributes:
    """The attributes of some objects that have changed since this was made.

    Those are saved that hold numbers, text, arrays, variables, layers, metrics or random
    generators, in any containers. Any other, and a secret, stays as the program and
    `on_train_begin` set it.
    """

    def __init__(self, objects: Sequence[Any]) -> None:
        loggers = keras.callbacks.CSVLogger
        self._objects = [_LogFile(one) if isinstance(one, loggers) else one for one in objects]
        self._first = [self._encoded(one, {}) for one in self._objects]

    def saved(self, *, only_first: bool = False) -> tuple[str, dict[str, np.ndarray]]:
        """Return JSON, and the arrays that it names. All objects but the first can be left out."""
        arrays: dict[str, np.ndarray] = {}
        changed: list[dict[str, Any]] = []
        for one, first in zip(self._objects, self._first, strict=True):
            now = {} if only_first and changed else self._encoded(one, arrays)
            changed.append(
                {name: value for name, value in now.items() if first.get(name, ...) != value}
            )
            for name in changed[-1]:
                first.pop(name, None)  # It counts as changed even if it changes back.
        text = json.dumps(changed)
        return text, {name: array for name, array in arrays.items() if name in text}

    def restore(self, text: str, arrays: Mapping[str, np.ndarray]) -> None:
        """Put back what `saved` returned. Containers and variables are changed in place."""
        for one, first, values in zip(self._objects, self._first, json.loads(text), strict=True):
            owners = _owners(one)
            for path, value in values.items():
                first.pop(path, None)
                place, _, name = path.rpartition(".")
                old = getattr(owners.get(place), name, None)
                if place in owners and (new := decoded(value, arrays, old)) is not old:
                    object.__setattr__(owners[place], name, new)  # It may be a frozen dataclass.

    def _encoded(self, one: Any, arrays: Arrays) -> dict[str, Any]:
        values = {}
        for place, owner in _owners(one).items():
            strict = not isinstance(owner, keras.callbacks.History)  # One odd log mustn't lose all.
            for name in _names(owner):
                with contextlib.suppress(_NotData, RecursionError):
                    value = _unless_secret(name, getattr(owner, name))
                    path = f"{place}.{name}".removeprefix(".")
                    values[path] = encoded(value, arrays, self._objects, strict)
        return values


class _LogFile:
    """A `CSVLogger`, whose state is what it has written. Unless it appends, it empties its file."""

    def __init__(self, logger: keras.callbacks.CSVLogger) -> None:
        self._logger = logger

    @property
    def written(self) -> tuple[str, list[str]] | None:
        logger = self._logger
        if not (logger.keys and logger.csv_file and not logger.csv_file.closed):
            return None
        with file_utils.File(logger.filename, "rb") as file:
            return file.read().decode(), logger.keys

    @written.setter
    def written(self, value: tuple[str, list[str]] | None) -> None:
        logger = self._logger
        if value and logger.csv_file and not logger.csv_file.closed:
            logger.csv_file.truncate(0)
            logger.csv_file.seek(0)
            logger.csv_file.write(value[0])
            logger.csv_file.flush()
            logger.keys, logger.append_header = value[1], False


def _owners(one: Any) -> dict[str, Any]:
    """A model and its layers, or a callback and the objects in which it keeps state, by place."""
    if isinstance(one, keras.Layer):
        return {str(i or ""): layer for i, layer in enumerate(one._flatten_layers())}
    held = {
        name: value
        for name, value in vars(one).items()
        if isinstance(value, keras.callbacks.Callback | SimpleNamespace)
        or dataclasses.is_dataclass(value)
        or type(value).__module__ in (type(one).__module__, "__main__")
        if hasattr(value, "__dict__") and name not in _NEVER
        if not isinstance(value, _HAVE_OWN_RULES)
    }
    return {"": one} | ({} if isinstance(one, _LogFile) else held)


def _names(one: Any) -> Iterable[str]:
    if isinstance(one, _LogFile):
        return ["written"]
    if isinstance(one, keras.Layer):  # Its layers and variables are saved already.
        kinds = int | float | None | tf.Variable
        numbers = (k for k, v in vars(one).items() if k[0] != "_" and isinstance(v, kinds))
        return ["trainable", *numbers]
    # The sign of `min_delta` goes with a function, which isn't saved.
    signed = {"min_delta"} if isinstance(one, MonitorCallback) else set()
    return vars(one).keys() - _NEVER - signed


def _unless_secret(name: Any, value: Any) -> Any:
    if isinstance(value, str) and redact(value, str(name).lstrip("_")) != value:
        raise _NotData
    return value


def encoded(value: Any, arrays: Arrays, without: Sequence[Any] = (), strict: bool = True) -> Any:
    """Return a value as JSON. Its arrays are added to `arrays`, named for their contents.

    Unless it is `strict`, None stands for any part that isn't data.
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
    if isinstance(value, keras.Layer | keras.Metric) and not any(value is one for one in without):
        return ["variables", each(value.variables)]
    if isinstance(value, Mapping):
        pairs = ((k, _unless_secret(k, v) if strict else v) for k, v in value.items())
        return ["dict", [each(pair) for pair in pairs]]
    for kind, container in _CONTAINERS.items():
        if isinstance(value, container):
            return [kind, each(value)]
    if isinstance(value, np.random.Generator):
        return ["generator", *each([value.bit_generator.state])]
    if isinstance(value, random.Random | np.random.RandomState):
        return ["random", *each([value.__getstate__()])]
    if strict:
        raise _NotData
    return None


def _saveable(value: Any) -> np.ndarray | None:
    array = np.array(value.numpy() if hasattr(value, "numpy") else value)
    array = array.astype(np.float32) if array.dtype.name == "bfloat16" else array
    if array.dtype == object and all(isinstance(item, bytes) for item in array.flat):
        array = array.astype(bytes)  # That of a string tensor.
    return array if array.dtype.kind in "biufcSU" else None


def decoded(value: Any, arrays: Mapping[str, np.ndarray], old: Any = None) -> Any:
    """Return the value that was encoded: `old` itself, where that can be made to hold it."""
    match value:
        case ["array" | "scalar" | "tensor", name] if isinstance(old, tf.Variable | keras.Variable):
            old.assign(arrays[name])
        case ["array", name]:
            return arrays[name].copy()
        case ["scalar", name]:
            return arrays[name][()]
        case ["tensor", name]:
            return tf.constant(arrays[name])
        case ["variables", saved]:
            for variable, one in zip(getattr(old, "variables", ()), saved, strict=False):
                decoded(one, arrays, variable)
        case ["generator", state] if isinstance(old, np.random.Generator):
            old.bit_generator.state = decoded(state, arrays)
        case ["random", state] if isinstance(old, random.Random | np.random.RandomState):
            old.__setstate__(decoded(state, arrays))  # type: ignore[union-attr]
        case ["dict", pairs]:
            old = old if isinstance(old, MutableMapping) else {}
            saved = {decoded(key, arrays): item for key, item in pairs}
            new = {key: decoded(item, arrays, old.get(key)) for key, item in saved.items()}
            old.clear()
            old.update(new)
        case [kind, content] if kind in _CONTAINERS:
            olds = iter(old if isinstance(old, list | tuple) else ())
            items = [decoded(item, arrays, next(olds, None)) for item in content]
            if not (kind in ("list", "deque") and isinstance(old, _CONTAINERS[kind])):
                return _CONTAINERS[kind](items)
            old.clear()
            old.extend(items)
        case None | int() | float() | str():
            return value
    return old
