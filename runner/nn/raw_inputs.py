"""Whether a model scales or looks up its own inputs, and so must get the data's own values."""

import contextlib
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from runner.gradients.role import layers_of
from runner.nn.activations import REARRANGING

# These give particular values a meaning, such as an id or the mark of padding.
EXACT = (
    layers.Masking,
    layers.Embedding,
    layers.CategoryEncoding,
    layers.IntegerLookup,
    layers.Hashing,
    layers.HashedCrossing,
)
_SCALING = (layers.Rescaling, layers.Normalization, layers.Discretization)

# TensorFlow's operations that fail at or below 0, where half of all standardised values lie, and
# those that round to steps of the input's units.
_NEED_UNITS = (
    *("Log", "Log1p", "Xlogy", "Lgamma", "Sqrt", "Rsqrt", "Reciprocal", "RealDiv", "DivNoNan"),
    *("Floor", "Ceil", "Round", "Rint", "Bucketize"),
)
# The starts of the names of those whose constants, such as a fixed filter, suit any units.
_LINEAR = (
    *REARRANGING,
    "Conv",
    "Depthwise",
    "MatMul",
    "BatchMatMul",
    "Einsum",
    "ScaleAndTranslate",
)


def why_raw(model: keras.Model, inputs: Any) -> str | None:
    """What shows that a model expects raw values, in words that follow "the model", if anything.

    `inputs` is the nest of Keras tensors that it would be called on.
    """
    if not model.built:  # It may make its layers when it is first called.
        model(inputs)
    for layer in layers_of(model):
        if isinstance(layer, EXACT + _SCALING) or hasattr(layer, "value_range"):
            return f"has {type(layer).__name__}"
    signature = keras.tree.map_structure(lambda x: tf.TensorSpec(x.shape, x.dtype), inputs)
    predict = tf.function(lambda x: model(x, training=False), autograph=False)
    with contextlib.suppress(Exception):  # A fault of the model's shows when it is really called.
        graph = predict.get_concrete_function(signature).graph
        if _preprocesses(graph, graph.inputs[: len(keras.tree.flatten(inputs))]):
            return "preprocesses them itself"
    return None


def _preprocesses(graph: tf.Graph, inputs: list[tf.Tensor]) -> bool:
    """Whether a float input, before it meets any weight, is used in a way that needs its units.

    This reads operations and not layers, so it sees into a `Lambda` or a subclass.
    """
    varying = {tensor.name for tensor in inputs}
    raw = {tensor.name for tensor in inputs if tensor.dtype.is_floating}
    for op in graph.get_operations():
        given = varying.intersection(tensor.name for tensor in op.inputs)
        if (given or op.op_def.is_stateful) and op.type != "Shape":
            varying.update(tensor.name for tensor in op.outputs)
        # Dropout divides by its rate, and a normalisation adds an epsilon to its squares.
        is_exempt = "dropout" in op.name or op.type.startswith("Shape")
        if not given or not given <= raw or op.op_def.is_stateful or is_exempt:
            continue
        has_constant = any(x.dtype.is_floating and x.name not in given for x in op.inputs)
        to_ids = op.type == "Cast" and op.outputs[0].dtype.is_integer
        if to_ids or op.type in _NEED_UNITS or (has_constant and not _suits_any_units(op)):
            return True
        if not op.type.startswith("Square"):
            raw.update(tensor.name for tensor in op.outputs)
    return False


def _suits_any_units(op: tf.Operation) -> bool:
    power = tf.get_static_value(op.inputs[1]) if op.type == "Pow" else None
    return op.type.startswith(_LINEAR) if power is None else bool(np.isin(power, range(10)).all())
