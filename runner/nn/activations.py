"""Finds the activation that a model ends in, and takes off a softmax or a sigmoid."""

from collections.abc import Iterator
from typing import Any

import keras
import tensorflow as tf

# TensorFlow's operations that can't return every number, and those that only pass values on.
_BOUNDED = ("Softmax", "Sigmoid", "Relu", "Relu6", "Softplus", "Tanh", "Exp", "Abs")
_PASSIVE = ("Identity", "Cast", "Reshape", "Squeeze", "ExpandDims", "EnsureShape")
_NEVER_NEGATIVE = ("relu", "softplus", "exp", "exponential")


def has_graph(layer: object) -> bool:
    """Whether it is a model whose layers can be followed, which a subclassed one isn't."""
    return isinstance(layer, keras.Model) and bool(getattr(layer, "outputs", None))


def ending(output: keras.KerasTensor, inputs: list[keras.KerasTensor]) -> str:
    """The name of the last activation, such as `linear` or `softmax`."""
    *_, last = _makers(output)
    if isinstance(last, keras.layers.Dense | keras.layers.Activation):
        return str(getattr(last.activation, "__name__", "custom"))
    # Anything may happen inside other layers, so look at the operations that they run.
    operation = traced(inputs, output).outputs[0].op
    while operation.type in _PASSIVE:
        operation = operation.inputs[0].op
    return operation.type.lower() if operation.type in _BOUNDED else "linear"


def spoils_logits(activation: str) -> bool:
    """Whether it is known to bound or flatten them. Nothing is known of a user's own function."""
    known = hasattr(keras.activations, activation) or activation.title() in _BOUNDED
    return known and activation not in ("linear", "leaky_relu")


def only_clips_at_zero(activation: str) -> bool:
    """Whether it reaches every positive number, so that targets may be divided but not centred."""
    return activation in _NEVER_NEGATIVE


def traced(inputs: list[keras.KerasTensor], outputs: Any) -> tf.Graph:
    """The operations that lead from the inputs to the outputs when predicting."""
    signature = [tf.TensorSpec(tensor.shape, tensor.dtype) for tensor in inputs]
    model = keras.Model(inputs, outputs)
    function = tf.function(lambda *x: model(list(x)), autograph=False)
    return function.get_concrete_function(*signature).graph


def logits(output: keras.KerasTensor, activation: str) -> keras.KerasTensor:
    """What a softmax or sigmoid was given. Its logarithm would lose the gradient of bad errors."""
    *_, last = makers = list(_makers(output))
    models = [maker for maker in makers if has_graph(maker)]
    calls = (call for maker in makers[1:] for call in maker._outbound_nodes)
    feeds_others = any(call.operation not in makers for call in calls)
    if isinstance(last, keras.layers.Dense | keras.layers.Activation) and not feeds_others:
        last.activation = keras.activations.linear
        return output
    alone = models == makers[:1] and len(models[0].outputs) == 1
    if alone and type(last).__name__.lower() == activation:
        graph = getattr(models[0], "_functional", models[0])
        end = graph.outputs[0]
        while _passes_on(end._keras_history[0]):
            end = given_to(end)
        cut = keras.Model(graph.input, given_to(end), name=models[0].name)
        return cut(*_node(output).arguments.args)
    chance = keras.ops.cast(output, "float32")
    if activation == "softmax":
        return keras.ops.log(keras.ops.maximum(chance, 1e-37))
    chance = keras.ops.clip(chance, 1e-37, 1 - 1e-7)
    return keras.ops.log(chance / (1 - chance))


def given_to(output: keras.KerasTensor) -> keras.KerasTensor:
    """The first input of the operation that made a tensor."""
    return _node(output).input_tensors[0]


def _node(tensor: keras.KerasTensor) -> "keras.src.ops.node.Node":
    """The call that made a tensor. Keras has no public way back through a graph."""
    operation, call, _ = tensor._keras_history
    return operation._inbound_nodes[call]


def _passes_on(operation: keras.Operation) -> bool:
    if isinstance(operation, keras.layers.Activation):
        return operation.activation is keras.activations.linear
    return isinstance(operation, keras.layers.Identity | keras.layers.Dropout)


def _makers(tensor: keras.KerasTensor) -> Iterator[keras.Operation]:
    """The nested models and idle layers that a tensor comes out of, and lastly its own layer."""
    operation, _, index = tensor._keras_history
    yield operation
    if has_graph(operation):
        yield from _makers(operation.outputs[index])
    elif _passes_on(operation):
        yield from _makers(given_to(tensor))
