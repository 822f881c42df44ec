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

# What Keras sets on each callback, and a number whose sign goes with a function that isn't saved.
_NEVER = {"params", "_model"}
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

    def saved(self) -> tuple[str, dict[str, np.ndarray]]:
        """Return JSON, and the arrays that it names."""
        arrays: dict[str, np.ndarray] = {}
        changed = []
        for one, first in zip(self._objects, self._first, strict=True):
            now = self._encoded(one, arrays)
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
        return [
            "trainable",
            *(k for k, v in vars(one).items() if k[0] != "_" and isinstance(v, kinds)),
        ]
    return (
        vars(one).keys() - _NEVER - ({"min_delta"} if isinstance(one, MonitorCallback) else set())
    )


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
        return [
            "dict",
            [each([k, _unless_secret(k, v) if strict else v]) for k, v in value.items()],
        ]
    for kind, container in _CONTAINERS.items():
        if isinstance(value, container):
            return [kind, each(value)]
    if isinstance(value, random.Random):
        return ["random", each([value.getstate()])]
    if isinstance(value, np.random.RandomState | np.random.Generator):
        return ["random", each([_numpy_state(value)])]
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
    if not isinstance(value, list):
        return value
    kind, content = value
    if kind in ("array", "scalar", "tensor"):
        if isinstance(old, tf.Variable | keras.Variable):
            old.assign(arrays[content])
            return old
        array = arrays[content]
        return (
            array.copy()
            if kind == "array"
            else array[()]
            if kind == "scalar"
            else tf.constant(array)
        )
    if kind == "variables":
        for variable, saved in zip(getattr(old, "variables", ()), content, strict=False):
            decoded(saved, arrays, variable)
        return old
    if kind == "random":
        return _with_state(old, decoded(content[0], arrays))
    if kind == "dict":
        new = old if isinstance(old, MutableMapping) else {}
        pairs = [(key := decoded(k, arrays), decoded(v, arrays, new.get(key))) for k, v in content]
        new.clear()
        new.update(dict(pairs))
        return new
    olds = (
        [*old, *[None] * len(content)] if isinstance(old, list | tuple) else [None] * len(content)
    )
    items = [decoded(item, arrays, before) for item, before in zip(content, olds, strict=False)]
    if kind in ("list", "deque") and isinstance(old, _CONTAINERS[kind]):
        old.clear()
        old.extend(items)
        return old
    return _CONTAINERS[kind](items)


def _numpy_state(generator: Any) -> Any:
    if isinstance(generator, np.random.RandomState):
        return generator.get_state(legacy=False)
    return generator.bit_generator.state


def _with_state(generator: Any, state: Any) -> Any:
    if isinstance(generator, random.Random):
        generator.setstate(state)
    elif isinstance(generator, np.random.RandomState):
        generator.set_state(state)
    elif generator is not None:
        generator.bit_generator.state = state
    return generator
