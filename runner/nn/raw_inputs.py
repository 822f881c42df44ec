"""Whether a model scales or looks up its own inputs, and so must get the data's own values."""

import contextlib
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from runner.gradients.role import layers_of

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

# TensorFlow's operations that fail at or below 0, where half of all standardised values lie.
_POSITIVE = ("Log", "Log1p", "Sqrt", "Rsqrt", "Reciprocal", "RealDiv", "DivNoNan")
# A constant in these is in the input's units. One in a fixed filter or a padding need not be.
_WITH_UNITS = (
    *("Mul", "AddV2", "BiasAdd", "Sub", "Maximum", "Minimum", "ClipByValue"),
    *("Equal", "NotEqual", "Less", "LessEqual", "Greater", "GreaterEqual"),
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
        is_exempt = "dropout" in op.name or op.type.startswith(("Square", "Shape"))
        if not given or not given <= raw or op.op_def.is_stateful or is_exempt:
            continue
        constants = [x for x in op.inputs if x.dtype.is_floating and x.name not in given]
        is_root = op.type == "Pow" and any(np.any(tf.get_static_value(x) % 1) for x in constants)
        to_ids = op.type == "Cast" and op.outputs[0].dtype.is_integer
        if to_ids or is_root or op.type in _POSITIVE or (constants and op.type in _WITH_UNITS):
            return True
        raw.update(tensor.name for tensor in op.outputs)
    return False
