"""Keeps NumPy's linear algebra from fighting TensorFlow, or a sweep's other workers, for cores."""

import functools
from contextlib import AbstractContextManager

from threadpoolctl import ThreadpoolController

_pools = functools.cache(ThreadpoolController)  # Finding the libraries is slow.


def one_blas_thread() -> AbstractContextManager[object]:
    """Its threads spin while they wait, so on busy cores a small job takes many times as long."""
    return _pools().limit(limits=1, user_api="blas")
