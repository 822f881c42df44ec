"""A `tf.function` that is cheap to call."""

import contextlib
import copy
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context

# With oneDNN, TensorFlow fuses each of these chains into a node that has no operation. It then
# prints errors, and runs the whole graph unoptimised.
_SUMS = {"Add", "AddV2", "AddN"}
_MISFUSED = (
    ({"MatMul"}, {"BiasAdd"}, _SUMS, {"Relu", "Relu6", "Elu"}),
    ({"DepthwiseConv2dNative"}, {"BiasAdd"}, _SUMS),
)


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
    options: Any = contextlib.nullcontext if jit_compile else None

    def call(*arguments: Any) -> Any:
        nonlocal options
        if not tf.executing_eagerly():
            return general(*arguments)
        options = options or call_options(general.get_concrete_function(*arguments))
        with options():
            return run(arguments)

    def run(arguments: tuple[Any, ...]) -> Any:
        if relaxed or not all(isinstance(one, np.ndarray | tf.Tensor) for one in arguments):
            return general(*arguments)
        tensors = [tf.convert_to_tensor(argument) for argument in arguments]
        if (form := tuple((tensor.dtype, *tensor.shape) for tensor in tensors)) not in traces:
            traces[form] = general.get_concrete_function(*tensors)
        return traces[form]._call_flat(tensors, traces[form].captured_inputs)

    return call


def call_options(function: Any) -> Callable[[], contextlib.AbstractContextManager[None]]:
    """Return the context in which to call a concrete function."""
    for nodes, (first, *chain) in itertools.product(nodes_of(function), _MISFUSED):
        ends = {node.name for node in nodes if node.op in first}
        for operations in chain:
            found = (node for node in nodes if node.op in operations)
            ends = {n.name for n in found if any(x.partition(":")[0] in ends for x in n.input)}
        if ends:
            return _unfused
    return contextlib.nullcontext


def nodes_of(function: Any) -> list[Any]:
    """Return the nodes of a concrete function, and those of each function within it."""
    graph = function.graph.as_graph_def()
    return [graph.node, *(inner.node_def for inner in graph.library.function)]


@contextlib.contextmanager
def _unfused() -> Iterator[None]:
    own = context.context().function_call_options
    config = tf.compat.v1.ConfigProto.FromString(own.config_proto_serialized)
    config.graph_options.rewrite_options.remapping = "OFF"
    context.context().function_call_options = options = copy.copy(own)
    options.config_proto_serialized = config
    try:
        yield
    finally:
        context.context().function_call_options = own
