"""Finds the activation that a model ends in, and takes off a softmax or a sigmoid."""

from collections.abc import Iterator

import keras
import tensorflow as tf

# TensorFlow's operations that can't return every number, and those that only pass values on.
_BOUNDED = ("Softmax", "Sigmoid", "Relu", "Relu6", "Softplus", "Tanh", "Exp", "Abs")
_PASSIVE = ("Identity", "Cast", "Reshape", "Squeeze", "ExpandDims", "EnsureShape")


def has_graph(layer: object) -> bool:
    """Whether it is a model whose layers can be followed, which a subclassed one isn't."""
    return isinstance(layer, keras.Model) and bool(getattr(layer, "outputs", None))


def ending(output: keras.KerasTensor, inputs: list[keras.KerasTensor]) -> str:
    """The name of the last activation, such as `linear` or `softmax`."""
    *_, last = _makers(output)
    if isinstance(last, keras.layers.Dense | keras.layers.Activation):
        return str(getattr(last.activation, "__name__", "custom"))
    # Anything may happen inside other layers, so look at the operations that they run.
    signature = [tf.TensorSpec(tensor.shape, tensor.dtype) for tensor in inputs]
    model = keras.Model(inputs, output)
    traced = tf.function(lambda *x: model(list(x)), autograph=False)
    operation = traced.get_concrete_function(*signature).outputs[0].op
    while operation.type in _PASSIVE:
        operation = operation.inputs[0].op
    return operation.type.lower() if operation.type in _BOUNDED else "linear"


def logits(output: keras.KerasTensor, activation: str) -> keras.KerasTensor:
    """What a softmax or sigmoid was given. Its logarithm would lose the gradient of bad errors."""
    *models, last = makers = list(_makers(output))
    feeds_others = any(maker._outbound_nodes for maker in makers[1:])
    if isinstance(last, keras.layers.Dense | keras.layers.Activation) and not feeds_others:
        last.activation = keras.activations.linear
        return output
    alone = len(models) == 1 and len(models[0].outputs) == 1
    if alone and type(last).__name__.lower() == activation:
        graph = getattr(models[0], "_functional", models[0])
        cut = keras.Model(graph.input, given_to(graph.outputs[0]), name=models[0].name)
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


def _makers(tensor: keras.KerasTensor) -> Iterator[keras.Operation]:
    """The nested models that a tensor comes out of, outermost first, and then its own layer."""
    operation, _, index = tensor._keras_history
    yield operation
    if has_graph(operation):
        yield from _makers(operation.outputs[index])
