"""Saves and restores the attributes of live objects, such as a Keras callback's, with no pickle."""

import collections
import hashlib
import json
import random
from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras.src.callbacks.monitor_callback import MonitorCallback
from keras.src.utils import file_utils

Arrays = MutableMapping[str, np.ndarray]

# What Keras sets on each callback, and a number whose sign goes with a function that isn't saved.
_NEVER = {"params", "_model"}
_CONTAINERS = {"list": list, "tuple": tuple, "set": set, "deque": collections.deque}


class _NotData(Exception):
    """A value such as an open file or a function."""


class Attributes:
    """The attributes of some objects that have changed since this was made.

    Those are saved that hold numbers, text, arrays, variables, layers, metrics or random
    generators, in any containers. Any other stays as the program and `on_train_begin` set it.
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
            for name, value in values.items():
                first.pop(name, None)
                old = vars(one).get(name)
                if (new := decoded(value, arrays, old)) is not old:
                    setattr(one, name, new)

    def _encoded(self, one: Any, arrays: Arrays) -> dict[str, Any]:
        values = {}
        for name in _names(one):
            try:
                values[name] = encoded(getattr(one, name), arrays, self._objects)
            except (_NotData, RecursionError):
                continue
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


def _names(one: Any) -> Iterable[str]:
    if isinstance(one, _LogFile):
        return ["written"]
    if isinstance(one, keras.Model):  # Its layers and variables are saved already.
        return [
            k for k, v in vars(one).items() if k[0] != "_" and isinstance(v, int | float | None)
        ]
    return (
        vars(one).keys() - _NEVER - ({"min_delta"} if isinstance(one, MonitorCallback) else set())
    )


def encoded(value: Any, arrays: Arrays, without: Sequence[Any] = ()) -> Any:
    """Return a value as JSON. Its arrays are added to `arrays`, named for their contents."""
    if value is None or type(value) in (bool, int, float, str):
        return value

    def each(items: Iterable[Any]) -> list[Any]:
        return [encoded(item, arrays, without) for item in items]

    if isinstance(value, np.ndarray | np.generic | tf.Tensor | tf.Variable | keras.Variable):
        array = np.array(value)
        if array.dtype.kind not in "biufcSU":
            raise _NotData
        name = hashlib.sha1(array.tobytes() + f"{array.dtype}{array.shape}".encode()).hexdigest()
        arrays[name] = array
        kind = "array" if isinstance(value, np.ndarray) else "tensor"
        return ["scalar" if isinstance(value, np.generic) else kind, name]
    if isinstance(value, keras.Layer | keras.Metric) and not any(value is one for one in without):
        return ["variables", each(value.variables)]
    if isinstance(value, Mapping):
        return ["dict", [each(item) for item in value.items()]]
    for kind, container in _CONTAINERS.items():
        if isinstance(value, container):
            return [kind, each(value)]
    if isinstance(value, random.Random):
        return ["random", each([value.getstate()])]
    if isinstance(value, np.random.RandomState | np.random.Generator):
        return ["random", each([_numpy_state(value)])]
    raise _NotData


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
