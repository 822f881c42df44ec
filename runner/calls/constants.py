"""The settings that a fit's code reads from objects, as in `args.alpha` or `self._config["rate"]`.

They tell a changed program from the one that a named run has had. A value that a fit changes, such
as a counter, is state: a rerun passes over finished fits, so it need not come to the same value.
"""

import contextlib
import functools
import inspect
import re
import sys
import types
import weakref
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from keras.src.layers.preprocessing.index_lookup import IndexLookup

from runner.calls.call import Call
from runner.calls.describe import codes_in, digest, function_in, functions_of, named_by
from runner.keras_fit.function import FunctionModel
from runner.keras_fit.optimizers import held_optimizers, value_variable, with_rates
from runner.own_code import is_installed
from runner.redaction import redact

# What Keras calls on the user's objects. Their other methods count only if some code names them.
_ENTRIES = {"__call__", "call", "train_step", "test_step", "compute_loss", "compute_metrics"}
_ENTRIES |= {"update_state", "result", "__getitem__", "__len__", "update_step"}
_INCIDENTAL = {"name", "seed", "built", "history", "stop_training"}
# A longer text may hold the time, and a longer list a random order.
_WORD, _LONGEST_LIST = re.compile(r"[A-Za-z_]+\d{0,3}[A-Za-z_]*"), 16
_MOST_OBJECTS = 10_000  # Data may be a large graph of them.
# The values that a fit of this process has changed, by the id of their holder and their key there.
_state: dict[tuple[int, Any], Any] = {}


class _Setting(NamedTuple):
    path: str
    value: str | list[float]
    holder: Any


Found = dict[tuple[int, Any], _Setting]


@contextlib.contextmanager
def watched(call: Call) -> Iterator[dict[str, str | list[float]]]:
    """Give what stands for each setting, by its path, and note those that change in the block."""
    given, model, hooks = call.given, call.model, call.callbacks
    optimizers = [one for held in held_optimizers(model).values() for one in with_rates(held)]
    roots = {
        "model": model,
        "step": model.step.function if isinstance(model, FunctionModel) else None,
        **{key: model._compile_config.config[key] for key in ("loss", "metrics")},
        "optimizers": optimizers,
        "rates": [one._learning_rate for one in optimizers if callable(one._learning_rate)],
        "schedules": [getattr(hook, "schedule", None) for hook in hooks],
        "data": given.x,
        "validation_data": given.validation_data,
    }
    # Other callbacks may read anything, such as the time, and matter only for what they change.
    methods = (getattr(hook, name) for hook in hooks for name in dir(hook) if name[:3] == "on_")
    hooked = {str(number): method for number, method in enumerate(methods)}
    settings = _found(roots)
    before = settings | _found(hooked)
    fixed = {one.path: one.value for place, one in settings.items() if place not in _state}
    # A rate is state too, but a fit that returns at once puts it back.
    rates = [one._learning_rate for one in optimizers if not callable(one._learning_rate)]
    try:
        yield fixed | {"the learning rate": digest([np.asarray(rate) for rate in rates])}
    finally:
        for place, one in (_found(hooked) | _found(roots)).items():
            if before.get(place, one).value != one.value:
                _note_as_state(place, one.holder)


def first_change(then: Mapping[str, Any], now: Mapping[str, Any]) -> str | None:
    """Return the path of a setting that both have, with other values."""
    for path, old in then.items():
        new = now.get(path, old)
        if not (np.allclose(old, new, atol=1e-4) if type(old) is type(new) is list else old == new):
            return path
    return None


def _note_as_state(place: tuple[int, Any], holder: Any) -> None:
    """Only while the holder lives, since another object may get its id."""
    try:
        _state[place] = weakref.ref(holder, lambda _: _state.pop(place, None))
    except TypeError:  # Such as a dict, which is then kept alive.
        _state[place] = holder


def _found(roots: Mapping[str, Any]) -> Found:
    """Search until the code that is reached names no further attribute or key."""
    words, count = set(_ENTRIES), 0
    found: Found = {}
    seen: dict[int, tuple[str, Any]] = {}
    while count < len(words):
        count, found, seen = len(words), {}, {}
        waiting = deque((None, key, value, key) for key, value in roots.items())
        while waiting:
            holder, key, value, path = waiting.popleft()
            if not isinstance(holder, keras.Metric):  # Whose totals follow the weights.
                value = value_variable(value)
            if (setting := _setting(value, key)) is not None:
                holder = value if isinstance(value, tf.Variable) else holder
                found[id(holder), key] = _Setting(path, setting, holder)
            elif id(value) not in seen and len(seen) < _MOST_OBJECTS:
                seen[id(value)] = path, value
                waiting += ((h, k, v, f"{path}.{k}") for h, k, v in _parts(value, words))
    for path, layer in seen.values():
        if learned := _adapted(layer):
            found[id(layer), "adapted"] = _Setting(f"{path} after adapt", learned, layer)
    return found


def _adapted(layer: Any) -> str | list[float] | None:
    """A vocabulary's hash, or two sums of statistics. Their last bits follow the data's order."""
    if isinstance(layer, IndexLookup) and layer.lookup_table.size():
        keys, values = (part.numpy().tolist() for part in layer.lookup_table.export())
        return digest(repr(sorted(zip(keys, values, strict=True))))
    if isinstance(layer, keras.layers.Normalization) and hasattr(layer, "adapt_mean"):
        mean, variance = (np.asarray(v.numpy(), float) for v in layer.weights[:2])
        spread = np.sqrt(variance + 1e-7 + 1e-4 * mean**2)
        sums = np.array([np.arcsinh(mean / spread).sum(), np.log(spread).sum()])
        return np.nan_to_num(sums / np.sqrt(mean.size)).tolist()
    return None


def _setting(value: Any, key: Any) -> str | None:
    if isinstance(value, types.CodeType):
        return digest([value.co_code, value.co_names, [*filter(_is_plain, value.co_consts)]])
    is_variable = isinstance(value, tf.Variable) and not value.trainable and value.shape.rank == 0
    if is_variable or isinstance(value, np.ndarray | tf.__internal__.EagerTensor):
        if np.prod(value.shape) > _LONGEST_LIST or "float" not in str(value.dtype):
            return None
        return digest(np.asarray(value.numpy() if tf.is_tensor(value) else value, float))
    is_secret = isinstance(value, str) and redact(value, str(key)) != value
    return digest(str(value)) if (value is None or _is_plain(value)) and not is_secret else None


def _is_plain(value: Any) -> bool:
    is_word = isinstance(value, str) and bool(_WORD.fullmatch(value))
    return is_word or isinstance(value, int | float | np.number)


def _parts(value: Any, words: set[str]) -> Iterator[tuple[Any, Any, Any]]:
    """What code with these `words` can reach from a value. Code of the user's adds its own."""
    if isinstance(value, functools.partial):
        yield from ((value, key, getattr(value, key)) for key in ("func", "args", "keywords"))
    elif function := function_in(value):
        if _is_own(function.__module__):
            yield from _of_code(function.__code__, words)
            yield from ((function, *pair) for pair in named_by(function).items())
            yield function, "self", getattr(value, "__self__", None)
    elif isinstance(value, types.GeneratorType):
        if inspect.getgeneratorstate(value) == inspect.GEN_CREATED and (frame := value.gi_frame):
            yield from _of_code(value.gi_code, words)
            named = {name: frame.f_globals.get(name) for name in value.gi_code.co_names}
            yield from ((value, *pair) for pair in (named | dict(frame.f_locals)).items())
    elif isinstance(value, tf.data.Dataset):
        yield value, "functions", functions_of(value)
        yield value, "inputs", value._inputs()
    elif isinstance(value, Mapping):  # All of a small one, if no key is named, as in `f(**config)`.
        few = list(value) if len(value) <= _LONGEST_LIST else []
        for key in sorted(word for word in words if word in value.keys()) or few:  # noqa: SIM118
            with contextlib.suppress(Exception):  # Such as a config's missing value.
                yield value, key, value[key]
    elif isinstance(value, Sequence):
        if not isinstance(value, str | bytes) and len(value) <= _LONGEST_LIST:
            yield from ((value, *pair) for pair in enumerate(value))
    elif not isinstance(value, types.ModuleType) or _is_own(value.__name__):
        yield from _of_object(value, words)


def _of_code(code: types.CodeType, words: set[str]) -> Iterator[tuple[Any, Any, Any]]:
    for number, one in enumerate(codes_in(code)):
        words.update(one.co_names, (text for text in one.co_consts if isinstance(text, str)))
        yield code, f"code{number or ''}", one


def _of_object(value: Any, words: set[str]) -> Iterator[tuple[Any, Any, Any]]:
    names = words - _INCIDENTAL
    if type(value) is keras.layers.Normalization and _adapted(value):
        return  # Its `mean` and `variance` are left to `_adapted`.
    if isinstance(value, keras.Layer):
        yield from ((value, *pair) for pair in enumerate(value._flatten_layers()[1:], 1))
        names |= {name for name, held in vars(value).items() if _is_own(type(held).__module__)}
        if not _is_own(type(value).__module__):  # Such as the augmentation in a pipeline.
            keys = sorted(inspect.signature(type(value)).parameters.keys() - _INCIDENTAL)
            held = keras.tree.flatten([vars(value).get(key) for key in keys])
            yield value, "arguments", int(digest([_setting(one, "") for one in held]), 16)
            names = (names - set(keys)) | {key for key in keys if callable(vars(value).get(key))}
    elif type(value).__module__.startswith(("keras.", "tensorflow.", "numpy", "builtins")):
        names = names if isinstance(value, type | types.ModuleType | keras.Loss) else set()
    for name in sorted(names):
        with contextlib.suppress(Exception):  # An attribute may be missing, or raise anything.
            static = inspect.getattr_static(value, name, None)
            if isinstance(static, property | functools.cached_property):  # Nothing is computed.
                yield value, name, static.fget if isinstance(static, property) else static.func
            elif _is_held(value, name):
                yield value, name, getattr(value, name)


def _is_held(value: Any, name: str) -> bool:
    """Not one that is made on demand, as by a mock, since those may have no end."""
    part, again = getattr(value, name), getattr(value, name)
    is_stored = name in getattr(value, "__dict__", ()) and not name.startswith("__")
    if is_stored or function_in(part) or _is_plain(part):
        return True
    return part is again and not callable(part)


def _is_own(module: str) -> bool:
    """Under a launcher or in a notebook, `__main__` has another's file or none."""
    found = sys.modules.get(module) if module != "__main__" else None
    file = getattr(found, "__file__", None)
    return not found or bool(file and not is_installed(file) and not module.startswith("runner."))
