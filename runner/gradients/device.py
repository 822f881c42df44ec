"""Where the operations that are being made will run."""

import tensorflow as tf
from tensorflow.python.eager import context
from tensorflow.python.framework import config
from tensorflow.python.ops import control_flow_util


def in_xla() -> bool:
    """Whether the function that is being traced is for XLA to compile."""
    return bool(control_flow_util.GraphOrParentsInXlaContext(tf.compat.v1.get_default_graph()))


def on_gpu() -> bool:
    """Whether there is a GPU, and the caller's `tf.device` has not chosen the CPU."""
    return bool(tf.config.get_visible_devices("GPU")) and "CPU" not in context.context().device_name


def may_vary() -> bool:
    """Whether they may give other bits each time, as a GPU's quickest kernels do."""
    return on_gpu() and not config.is_op_determinism_enabled()


def gatherable(tensor: tf.Tensor) -> tf.Tensor:
    """The same numbers in a type that the device can gather rows of. Cast those rows back.

    A graph on a GPU would otherwise copy all of an array of pixels to the host in every step.
    """
    if on_gpu() and tensor.dtype.is_integer and tensor.dtype.size < 4:
        return tf.cast(tensor, tf.float16 if tensor.dtype.size == 1 else tf.float32)
    return tensor
