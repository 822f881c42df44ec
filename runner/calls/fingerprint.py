"""What stays the same when a value, a function or an object of the user's is made again."""

import contextlib
import dis
import functools
import hashlib
import inspect
import itertools
import json
import sys
import types
import weakref
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from tensorflow.python.framework.ops import EagerTensor

from runner.own_code import is_installed
from runner.redaction import redact

# These differ when the same thing is built again.
_INCIDENTAL = {"name", "shared_object_id", "code", "build_config", "built", "stop_training"}
_KERAS_FUNCTIONS = ("train_function", "test_function", "predict_function")
_LARGEST_READ, _DEEPEST = 2**28, 4
_ARRAYS = (np.generic, np.ndarray, EagerTensor)
_DESCRIBED_APART = (keras.Optimizer, keras.Metric, tf.data.Dataset)
_first_seen: dict[int, Any] = {}
_begun: set[int] = set()


def digest(value: Any) -> str:
    """Return a short hash of a description."""
    return hashlib.sha256(json.dumps(plain(value), sort_keys=True).encode()).hexdigest()[:16]


def plain(value: Any) -> Any:
    """Return what stays the same when a value is made again: its settings, or its code."""
    if value is None or isinstance(value, bool | int | float | str):
        return value.item() if isinstance(value, np.generic) else value
    if isinstance(value, _ARRAYS):
        array = array_of(value)
        return plain(array.tolist()) if array.size <= 100 else content(array)
    if isinstance(value, bytes | complex | slice | range):
        return repr(value)
    if isinstance(value, Mapping):
        items = ((str(key), item) for key, item in value.items() if key not in _INCIDENTAL)
        return {k: redact(v, k) if type(v) is str else plain(v) for k, v in items}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, functools.partial):
        return f"{plain(value.func)} {digest([value.args, value.keywords])[:8]}"
    if function := _function(value):
        return function.__name__ + ("" if is_library(function) else f" {_code(function)}")
    if hasattr(value, "get_config") and not isinstance(value, keras.Model | type):
        with contextlib.suppress(Exception):  # A user's may raise anything, and Keras needs none.
            settings = plain(value.get_config())
            if isinstance(value, keras.layers.RandomCrop):  # It draws one if it was given none.
                del settings["seed"]
            own = {"own": _own_digest(value)} if _is_own_callable(value) else {}
            return {"class": type(value).__name__, **settings, **own}
    return type(value).__name__ + (f" {_own_digest(value)}" if _is_own_callable(value) else "")


def own_parts(thing: Any) -> list[Any]:
    """Return the code and the settings of an object of the user's own class, or of a `Lambda`."""
    classes = [one for one in type(thing).__mro__ if not is_library(one)]
    members = [{k: v for k, v in vars(one).items() if not k.startswith("__")} for one in classes]
    held = vars(thing) if isinstance(thing, keras.Layer) else {}
    settings = {
        name: value
        for name, value in held.items()
        if name[0] != "_" and name not in _KERAS_FUNCTIONS
        if _is_own_callable(value) or (classes and (_is_setting(value) or _function(value)))
    }
    return [members, settings, held.get("_function"), *attributes_read(thing, settings)]


def attributes_read(thing: Any, known: Collection[str] = ()) -> list[Any]:
    """Return the settings that an object's methods read from it, and that only its set-up sets."""
    methods = [
        function
        for one in type(thing).__mro__
        for name, member in vars(one).items()
        if name not in ("__init__", "build") and not is_library(one)
        if (function := _function(getattr(member, "fget", member)))
    ]
    words = _words([code for method in methods for code in _codes(method)])
    names = sorted(words & getattr(thing, "__dict__", {}).keys() - {*known, *_INCIDENTAL})
    parts = (keras.Layer, keras.Variable)  # The model's layers, and the state of any of them.
    held = (vars(thing)[name] for name in names if not isinstance(vars(thing)[name], parts))
    return [found for value in held for found in _reached(value, words, 1)]


def as_first_seen(thing: Any, look: Callable[[Any], Any]) -> Any:
    """Return what `look` first found in it. A rerun doesn't repeat what earlier fits changed."""
    if id(thing) not in _first_seen:
        _first_seen[id(thing)] = look(thing)
        weakref.finalize(thing, _first_seen.pop, id(thing))
    return _first_seen[id(thing)]


def _own_digest(thing: Any) -> str:
    if id(thing) in _begun:  # Its own code names it.
        return ""
    _begun.add(id(thing))
    try:
        return digest([_function(type(thing).__call__), own_parts(thing)])[:8]
    finally:
        _begun.remove(id(thing))


def _is_own_callable(value: Any) -> bool:
    """Such as a loss, a schedule or a regulariser. Layers are described one by one."""
    is_instance = not (isinstance(value, type | keras.Operation) or _function(value))
    return callable(value) and is_instance and not _is_installed(type(value).__module__)


def _is_installed(module: str) -> bool:
    """Under a launcher or in a notebook, `__main__` has another's file or none."""
    found = sys.modules.get(module) if module != "__main__" else None
    file = getattr(found, "__file__", None)
    return bool(found) and (not file or is_installed(file) or module.startswith("runner."))


def _is_setting(value: Any) -> bool:
    is_word = isinstance(value, str) and value.isidentifier()  # A path may have the time in it.
    return is_word or isinstance(value, int | float | keras.Loss | functools.partial)


def is_flat(value: Any) -> bool:
    """Return whether it is a list or a tuple of numbers and texts."""
    return isinstance(value, list | tuple) and all(isinstance(x, int | float | str) for x in value)


def is_numbers(value: Any) -> bool:
    """Return whether it is a list or a tuple of numbers."""
    return is_flat(value) and not any(isinstance(x, str) for x in value)


def array_of(value: Any) -> np.ndarray:
    """Return a tensor of any type, or a list, as an array."""
    if isinstance(value, tf.Tensor) and not value.dtype.is_numpy_compatible:
        # Such as the ragged or sparse rows that a dataset holds.
        return np.frombuffer(tf.io.serialize_tensor(value).numpy(), np.uint8)
    return np.asarray(value.numpy() if isinstance(value, tf.Tensor) else value)


def content(array: np.ndarray, *, ordered: bool = True) -> list[Any]:
    """Return an array's kind, shape and checksum."""
    described = [array.dtype.kind, list(array.shape)]
    if array.dtype.kind in "OSU":
        items = [repr(item) for item in array.flat]
        return [*described, zlib.crc32("".join(items if ordered else sorted(items)).encode())]
    if not ordered and array.nbytes > _LARGEST_READ:
        return described
    data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    return [*described, zlib.crc32(data.data) if ordered else int(data.sum(dtype=np.uint64))]


def is_library(value: Any) -> bool:
    """Return whether a function or a class is Keras's, TensorFlow's, Python's or ours."""
    top = str(getattr(value, "__module__", "")).partition(".")[0]
    return top in ("keras", "tensorflow", "runner", "builtins")


def _function(value: Any) -> types.FunctionType | None:
    """The Python function within a method, a `tf.function` or another decorator."""
    if not callable(value) or isinstance(value, type | keras.Operation):
        return None
    value = inspect.unwrap(getattr(value, "__func__", value))
    value = getattr(value, "__func__", value)
    return value if isinstance(value, types.FunctionType) else None


def _code(function: types.FunctionType, depth: int = 0) -> str:
    """Its operations and constants, and the settings and functions that it reads. No comment."""
    codes = _codes(function)
    parts: list[Any] = []
    for code in codes:
        constants = [c for c in code.co_consts if c is not function.__doc__ or c is None]
        parts += [code.co_code, code.co_names, constants]
    uses = [(one.opname, one.argval) for code in codes for one in dis.get_instructions(code)]
    counters = {name for kind, name in uses if kind in ("STORE_GLOBAL", "STORE_DEREF")}
    names = (name for kind, name in uses if kind == "LOAD_GLOBAL")
    outer = {name: function.__globals__.get(name) for name in names}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # It is still empty.
            outer[name] = cell.cell_contents
    read = [value for name, value in outer.items() if name not in counters]
    read += [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    words = _words(codes)
    return digest([*parts, *(found for value in read for found in _reached(value, words, depth))])[
        :8
    ]


def _codes(function: types.FunctionType) -> list[types.CodeType]:
    codes = [function.__code__]
    for code in codes:
        codes += [inner for inner in code.co_consts if isinstance(inner, types.CodeType)]
    return codes


def _words(codes: Sequence[types.CodeType]) -> set[str]:
    """The attributes and keys that the code reads. One that it also sets is state, no setting."""
    steps = [one for code in codes for one in dis.get_instructions(code)]
    read: set[str] = set()
    written: set[str] = set()
    for one, following in itertools.pairwise(steps):
        if isinstance(one.argval, str) and one.opname.endswith(("_ATTR", "_METHOD", "_CONST")):
            is_key_set = one.opname == "LOAD_CONST" and following.opname in ("STORE_SUBSCR", "COPY")
            (written if is_key_set or one.opname == "STORE_ATTR" else read).add(one.argval)
    return read - written


def _reached(value: Any, words: set[str], depth: int) -> Iterator[Any]:
    """The settings in a value for code with these words, as in `args.rate` or `config["rate"]`."""
    is_list = is_numbers(value) and "append" not in words  # Or else it is a log.
    if is_list or _is_setting(value) or isinstance(value, _ARRAYS) or _is_own_callable(value):
        yield value
    elif isinstance(value, tf.Variable | keras.Variable):
        if not value.trainable and value.shape == () and "float" in str(value.dtype):
            yield as_first_seen(value, float)
    elif isinstance(value, keras.Layer):  # Such as the augmentation in a pipeline.
        yield from as_first_seen(value, lambda _: plain(value._flatten_layers()))
    elif depth >= _DEEPEST or isinstance(value, _DESCRIBED_APART):
        return
    elif function := _function(value):
        yield (
            function.__name__ if _is_installed(function.__module__) else _code(function, depth + 1)
        )
    elif isinstance(value, Mapping):
        for key in value:
            if not isinstance(key, str) or words & {key, "items", "values"}:
                with contextlib.suppress(Exception):  # Such as a config's missing value.
                    yield from _reached(value[key], words, depth + 1)
    elif not (isinstance(value, types.ModuleType) and _is_installed(value.__name__)):
        for word in sorted(words):
            with contextlib.suppress(Exception):  # A property may raise anything.
                yield from _reached(getattr(value, word), words, depth + 1)
