"""Keeps NumPy's linear algebra from fighting TensorFlow, or a sweep's other workers, for cores."""

import functools
from contextlib import AbstractContextManager

from threadpoolctl import ThreadpoolController


def one_blas_thread() -> AbstractContextManager[object]:
    """Its threads spin while they wait, so on busy cores a small job takes many times as long."""
    return _libraries().limit(limits=1)


@functools.cache  # Finding them is slow.
def _libraries() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
