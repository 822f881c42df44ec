"""Saves and restores the attributes of live objects, such as a Keras callback's, with no pickle."""

import collections
import dataclasses
import json
from collections.abc import Iterable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras.src.callbacks.monitor_callback import MonitorCallback
from keras.src.utils import file_utils

from runner.keras_fit.encoding import Arrays, NotData, class_named, decoded, encoded, unless_secret

_NEVER = {"params", "_model"}  # Keras sets these on each callback.
_HAVE_OWN_RULES = (keras.Layer, keras.Metric, keras.Optimizer, keras.utils.PyDataset, type)


class Attributes:
    """The attributes of some objects that have changed since this was made.

    Those are saved that hold numbers, text, arrays, variables, layers, metrics or random
    generators, in any containers, named tuples and dataclasses. Any other, and a secret, stays as
    the program and `on_train_begin` set it.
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

    def restore(self, text: str, arrays: Mapping[str, np.ndarray]) -> list[str]:
        """Put back what `saved` returned, and return the names of attributes that are lost.

        Containers and variables are changed in place.
        """
        lost = []
        class_named.cache_clear()  # A notebook may have defined one again.
        for one, first, values in zip(self._objects, self._first, json.loads(text), strict=True):
            owners = _owners(one)
            for path, value in values.items():
                first.pop(path, None)
                place, _, name = path.rpartition(".")
                old = getattr(owners.get(place), name, None)
                try:
                    new = decoded(value, arrays, old, self._objects[0])
                except NotData:
                    lost.append(f"{type(one).__name__}.{path}")
                    continue
                if place in owners and new is not old:
                    object.__setattr__(owners[place], name, new)  # It may be a frozen dataclass.
        return lost

    def _encoded(self, one: Any, arrays: Arrays) -> dict[str, Any]:
        values = {}
        for place, owner in _owners(one).items():
            strict = not isinstance(owner, keras.callbacks.History)  # One odd log mustn't lose all.
            for name in _names(owner):
                value, path = getattr(owner, name), f"{place}.{name}".removeprefix(".")
                try:
                    values[path] = encoded(
                        unless_secret(name, value), arrays, self._objects, strict
                    )
                except (NotData, RecursionError):
                    is_own = not type(owner).__module__.startswith("keras.")
                    if is_own and isinstance(value, list | dict | set | collections.deque):
                        values[path] = ["lost"]  # Unless the program fills it again.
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
