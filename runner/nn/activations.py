"""Finds a model's final activation, and gets the logits of a softmax or a sigmoid."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from runner.nn.fingerprint import probe

# The activation that turns logits into probabilities, for each kind of target that has them.
PROBABILITIES = {"classes": "softmax", "flags": "sigmoid"}
NEVER_NEGATIVE = ("relu", "softplus", "exp", "exponential")

# TensorFlow's operations that can't return every number, and those that only pass values on.
_BOUNDED = ("Softmax", "Sigmoid", "Relu", "Relu6", "Softplus", "Tanh", "Exp", "Abs")
_PASSIVE = ("Identity", "Cast", "Reshape", "Squeeze", "ExpandDims", "EnsureShape")
# These limit the range too, but aren't refused as logits. The last ends a recurrent layer.
_LIMITING = {"Maximum", "Minimum", "Square", "Elu", "Selu", "Softsign", "Sin", "TensorListStack"}
# The starts of the names of those that move values about, and so keep their units.
REARRANGING = (
    *(*_PASSIVE, "Transpose", "Pad", "StridedSlice", "Slice", "Split", "Unpack", "Pack"),
    *("ConcatV2", "Tile", "Reverse", "Resize"),
)
# These scale, shift or pool what came before, as an ensemble's average does.
_ARITHMETIC = ("AddV2", "AddN", "Sub", "Mul", "RealDiv", "Rsqrt")
_POOLING = ("Mean", "Sum", "Max", "AvgPool", "MaxPool", "DepthToSpace")


def has_graph(layer: object) -> bool:
    """Whether it is a functional or built sequential model, and so not a subclassed one."""
    return isinstance(layer, keras.Model) and bool(getattr(layer, "outputs", None))


def functional(model: keras.Model) -> keras.Model:
    """The functional model that does a sequential one's work, or else the model itself."""
    return getattr(model, "_functional", model)


def plain(model: keras.Model) -> keras.Model:
    """A stock model of the same layers, without a subclass's methods, if one computes the same."""
    if not (has_graph(model) and type(model).call.__module__.startswith("keras.")):
        return model
    twin = keras.Model(functional(model).input, functional(model).output, name=model.name)
    twin.dtype_policy = model.dtype_policy
    return twin


def final_activation(
    output: keras.KerasTensor, inputs: list[keras.KerasTensor], keras_semantics: bool
) -> str:
    """The name of the last activation, such as `linear` or `softmax`, or else `unknown`.

    With `keras_semantics`, softmaxes or sigmoids that were then averaged, cropped or stacked count
    as one, and an output whose range or units the model sets in another way is `custom`.
    """
    *_, last = _producers(output)
    name = _activation_of(last)
    if name and (hasattr(keras.activations, name) or not keras_semantics):
        return name
    # Anything may happen in other layers and functions, so look at the operations that they run.
    tensor = traced(inputs, output).outputs[0]
    while tensor.op.type in _PASSIVE:
        tensor = tensor.op.inputs[0]
    if tensor.op.type in _BOUNDED:
        return tensor.op.type.lower()
    if tensor.op.type in ("MatMul", "BiasAdd"):
        return "linear"
    if not keras_semantics:
        return "unknown"
    # A product of two results, such as their cosine, is as limited as they are.
    weighs = any(each.op.type == "ReadVariableOp" for each in tensor.op.inputs)
    ends = list(tensor.op.inputs) if tensor.op.type == "BatchMatMulV2" and not weighs else [tensor]
    sources = (each for each in upstream(ends, _combines) if not _combines(each.op.type))
    parts = {each.op.type for each in sources if each.dtype.is_floating and not _is_constant(each)}
    if parts in ({"Softmax"}, {"Sigmoid"}):
        (values,) = probe(keras.Model(inputs, output, name="probe"))
        if values.min() >= 0 and values.max() <= 1:
            adds_up = parts == {"Softmax"} and np.allclose(values.sum(-1), 1, atol=0.02)
            return "softmax" if adds_up else "sigmoid"
    while tensor.op.type.startswith(REARRANGING):
        tensor = tensor.op.inputs[0]
    has_units = tensor.op.type in _ARITHMETIC and any(map(_is_constant, tensor.op.inputs))
    is_bounded = parts <= set(_BOUNDED) or parts & _LIMITING
    return "custom" if name or has_units or is_bounded else "unknown"


def bounds_logits(activation: str) -> bool:
    """Whether it is known to bound or flatten them. Nothing is known of a user's own function."""
    known = hasattr(keras.activations, activation) or activation.title() in _BOUNDED
    return known and activation not in ("linear", "leaky_relu")


def traced(inputs: list[keras.KerasTensor], outputs: Any) -> tf.Graph:
    """The operations that lead from the inputs to the outputs when predicting."""
    signature = [tf.TensorSpec(tensor.shape, tensor.dtype) for tensor in inputs]
    model = keras.Model(inputs, outputs)
    function = tf.function(lambda *x: model(list(x)), autograph=False)
    return function.get_concrete_function(*signature).graph


def upstream(tensors: list[tf.Tensor], passes: Callable[[str], bool]) -> list[tf.Tensor]:
    """These tensors, and all that flow into them through the kinds of operation that `passes`."""
    found: dict[str, tf.Tensor] = {}
    waiting = list(tensors)
    while waiting:
        if (tensor := waiting.pop()).name not in found:
            found[tensor.name] = tensor
            waiting += tensor.op.inputs if passes(tensor.op.type) else []
    return list(found.values())


def without_activations(model: keras.Model, outputs: Sequence[keras.KerasTensor]) -> keras.Model:
    """A model with the same variables, less the final activation of each of these outputs.

    `is_removable` must accept each. The model itself is not changed.
    """
    paths = [list(_producers(output)) for output in outputs]

    def call(operation: keras.Operation, *arguments: Any, **keywords: Any) -> Any:
        if any(operation is path[-1] for path in paths):
            if not isinstance(operation, keras.layers.Dense):
                return arguments[0]
            operation = _linear_twin(operation)
        elif has_graph(operation) and any(operation in path for path in paths):
            operation = rebuilt(operation)
        return operation(*arguments, **keywords)

    def rebuilt(old: keras.Model) -> keras.Model:
        new = keras.models.clone_model(
            functional(old), clone_function=lambda same: same, call_function=call
        )
        new.name, new.dtype_policy = old.name, old.dtype_policy
        return new

    return rebuilt(model) if paths else model


def is_removable(output: keras.KerasTensor, keras_semantics: bool) -> bool:
    """Whether it comes from the softmax or sigmoid of a stock layer, which nothing else reads."""
    *_, last = path = list(_producers(output))
    if type(last) in (keras.layers.Dense, keras.layers.Activation):
        is_plain = _activation_of(last) in ("softmax", "softmax_v2", "sigmoid")  # tf.nn's too.
    else:
        is_plain = type(last).__name__ in ("Softmax", "Sigmoid")
    regularized = keras_semantics and getattr(last, "activity_regularizer", None)
    users = (call.operation for producer in path[1:] for call in producer._outbound_nodes)
    return is_plain and not regularized and all(user in path for user in users)


def inverted(output: keras.KerasTensor, activation: str) -> keras.KerasTensor:
    """Logits from probabilities. Where those have rounded to 0, the gradient is lost."""
    probability = keras.ops.cast(output, "float32")
    if activation == "softmax":
        return keras.ops.log(keras.ops.maximum(probability, 1e-37))
    probability = keras.ops.clip(probability, 1e-37, 1 - 1e-7)
    return keras.ops.log(probability / (1 - probability))


def logits(
    model: keras.Model, output: keras.KerasTensor, activation: str, keras_semantics: bool
) -> keras.KerasTensor:
    """The logits of a model's only output, which ends in this softmax or sigmoid."""
    if not is_removable(output, keras_semantics):
        return inverted(output, activation)
    return without_activations(model, [output])(first_input(output))


def first_input(output: keras.KerasTensor) -> keras.KerasTensor:
    """The first input of the operation that made a tensor. Keras has no public way back."""
    operation, call, _ = output._keras_history
    return operation._inbound_nodes[call].input_tensors[0]


def _activation_of(layer: keras.Operation) -> str | None:
    plain = isinstance(layer, keras.layers.Dense | keras.layers.Activation)
    return getattr(layer.activation, "__name__", "custom") if plain else None


def _is_constant(tensor: tf.Tensor) -> bool:
    return tf.get_static_value(tensor) is not None


def _combines(kind: str) -> bool:
    return kind in _ARITHMETIC + _POOLING or kind.startswith(REARRANGING)


def _linear_twin(dense: keras.layers.Dense) -> keras.layers.Dense:
    twin = keras.layers.Dense.from_config(dense.get_config() | {"activation": "linear"})
    variables = {weight.name: weight for weight in dense.weights}
    twin.add_weight = lambda *_, name, **__: variables[name]
    return twin


def _producers(tensor: keras.KerasTensor) -> Iterator[keras.Operation]:
    """The nested models and pass-through layers that a tensor comes out of, then its own layer."""
    operation, _, index = tensor._keras_history
    yield operation
    linear = (
        isinstance(operation, keras.layers.Activation)
        and operation.activation is keras.activations.linear
    )
    if has_graph(operation) and type(operation).call.__module__.startswith("keras."):
        yield from _producers(operation.outputs[index])
    elif linear or isinstance(operation, keras.layers.Identity | keras.layers.Dropout):
        yield from _producers(first_input(tensor))
