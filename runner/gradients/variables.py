"""Reads variables on the host."""

import numpy as np
import tensorflow as tf


def value_of(variable: tf.Variable) -> np.ndarray:
    """A copy of its value, several times quicker than `variable.numpy()`."""
    read = tf.raw_ops.ReadVariableOp(resource=variable.handle, dtype=variable.dtype)
    return np.asarray(read.numpy())
