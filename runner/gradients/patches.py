"""Swaps attributes of TensorFlow and Keras for the length of a block."""

import threading
from collections.abc import Callable
from typing import Any

from tensorflow.python.autograph.impl.api import autograph_artifact


class Patches:
    """Replacements that are in place while any thread is in a `with` block of this object.

    Each is called with the original before its own arguments, and must leave other threads alone.
    """

    def __init__(self, *swaps: tuple[Any, str, Callable[..., Any]]) -> None:
        self._lock, self._users = threading.Lock(), 0
        self._swaps = swaps
        self._originals: list[Any] = []

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._originals = [getattr(owner, name) for owner, name, _ in self._swaps]
                for (owner, name, new), old in zip(self._swaps, self._originals, strict=True):
                    setattr(owner, name, _given(old, new))
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                for (owner, name, _new), old in zip(self._swaps, self._originals, strict=True):
                    setattr(owner, name, old)


def _given(original: Any, replacement: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        return replacement(original, *args, **kwargs)

    return autograph_artifact(call)  # AutoGraph leaves it as it is.
