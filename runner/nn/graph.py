"""A `tf.function` that is cheap to call."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf


def as_graph(
    function: Callable[..., Any], jit_compile: bool | None = None, *, relaxed: bool = False
) -> Callable[..., Any]:
    """The function as a graph, traced once for each shape of its arguments.

    Plain arrays skip TensorFlow's matching of arguments, which costs ten small steps. If
    `relaxed`, an axis that has had two sizes is traced for any.
    """
    general = tf.function(
        function, autograph=False, jit_compile=jit_compile, reduce_retracing=relaxed
    )
    traces: dict[object, Any] = {}

    def call(*arguments: Any) -> Any:
        plain = all(isinstance(argument, np.ndarray | tf.Tensor) for argument in arguments)
        if relaxed or not plain or not tf.executing_eagerly():
            return general(*arguments)
        tensors = [tf.convert_to_tensor(argument) for argument in arguments]
        if (form := tuple((tensor.dtype, *tensor.shape) for tensor in tensors)) not in traces:
            traces[form] = general.get_concrete_function(*tensors)
        return traces[form]._call_flat(tensors, traces[form].captured_inputs)

    return call
