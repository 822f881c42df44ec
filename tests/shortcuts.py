"""Work that the quick tests skip, as their runs are too short to repay it.

Tests marked `as_shipped`, `slow`, `exhaustive` or `gpu` take them only where they say so.
"""

import contextlib
import functools
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

taken = False


@contextlib.contextmanager
def shortcuts():
    """`compile=auto` picks no XLA, Grappler is off, operations note no stack, and no file syncs."""
    import tensorflow as tf
    from tensorflow.python.util import tf_stack

    from runner.experiment import loop

    chosen, stack = loop._mode, short_stack()

    def mode(config, *rest):
        mode = chosen(config, *rest)
        return "graph" if (config["compile"], mode) == ("auto", "xla") else mode

    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(globals(), "taken", True)
        patch.setattr(loop, "_mode", mode)
        patch.setattr(tf_stack, "extract_stack", lambda stacklevel=1: stack)
        patch.setattr(os, "fsync", lambda _: None)
        tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
        try:
            yield
        finally:
            tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": False})


@functools.cache
def short_stack():
    from tensorflow.python.util import tf_stack

    with ThreadPoolExecutor() as thread:
        return thread.submit(tf_stack.extract_stack).result()
