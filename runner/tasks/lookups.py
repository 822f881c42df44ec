"""Refuses a model whose ids would be rounded to 16 bits on their way to an Embedding."""

from typing import Any

import keras
import tensorflow as tf

from runner.errors import ConfigError
from runner.gradients.role import layers_of
from runner.tasks.endings import traced

# Every whole number up to these is exact.
_EXACT = {"bfloat16": 2**8, "float16": 2**11}
_LOOKUPS = ("GatherV2", "ResourceGather")
# What comes out of these is worked out from their inputs, and is no id that the data holds.
_DERIVED = ("Shape", "Size", "ArgMax", "ArgMin", "TopKV2", "Bucketize", "MatMul", "Conv2D")


def check_ids(core: keras.Model, inputs: list[keras.KerasTensor], outputs: Any) -> None:
    """Under mixed precision any layer or model may cast a float, so only a trace can tell."""
    layers = layers_of(core)
    sizes = [layer.input_dim for layer in layers if isinstance(layer, keras.layers.Embedding)]
    lossy = {name for name, exact in _EXACT.items() if max(sizes, default=0) - 1 > exact}
    if not (lossy := lossy & {layer.compute_dtype for layer in layers}):
        return
    graph = traced(inputs, outputs)
    ids = [op.inputs[1] for op in graph.get_operations() if op.type in _LOOKUPS]
    rounded = [tensor for tensor in _sources(ids) if tensor.dtype.name in lossy]
    if any(t.op.type == "Placeholder" and t.dtype != tf.resource for t in _sources(rounded)):
        dtype = rounded[0].dtype.name
        raise ConfigError(
            f"An Embedding's ids pass through {dtype}, which rounds those above {_EXACT[dtype]}. "
            'Take them in a keras.Input(shape, dtype="int32"), with a subclassed model wrapped as '
            "keras.Model(ids, net(ids)), or use precision=float32."
        )


def _sources(tensors: list[tf.Tensor]) -> list[tf.Tensor]:
    """These tensors, and all whose values flow into them."""
    found: dict[str, tf.Tensor] = {}
    waiting = list(tensors)
    while waiting:
        if (tensor := waiting.pop()).name not in found:
            found[tensor.name] = tensor
            waiting += [] if tensor.op.type in _DERIVED else tensor.op.inputs
    return list(found.values())
