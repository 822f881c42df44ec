"""Which inputs of a model are ids, and whether it would round them or see those to predict."""

from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from runner.errors import ConfigError
from runner.gradients.role import layers_of
from runner.nn.activations import has_graph, traced, upstream

# Every whole number up to these is exact.
_EXACT = {"bfloat16": 2**8, "float16": 2**11}
_LOOKUPS = ("GatherV2", "ResourceGather")
# These hand on the ids in one of their inputs. With the last, Keras wraps negative ones around.
_UNCHANGED = {"Cast": 0, "Identity": 0, "Reshape": 0, "Squeeze": 0, "ExpandDims": 0, "SelectV2": 2}
# What comes out of these is worked out from their inputs, and is no id that the data holds.
_DERIVED = ("Shape", "Size", "ArgMax", "ArgMin", "TopKV2", "Bucketize", "MatMul", "Conv2D")


def check_ids(core: keras.Model, inputs: list[keras.KerasTensor], outputs: Any) -> None:
    """Refuse a model that would round ids to 16 bits. Any layer may cast, so this traces it."""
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


def check_looks_back(model: keras.Model, shape: tuple[int, ...], vocabulary: int) -> None:
    """Refuse a language model that sees the token it predicts, or returns the wrong shape."""
    ids = np.ones((2, *shape), np.int32)
    ids[1, (half := -(-shape[0] // 2)) :] = 0 if vocabulary == 2 else vocabulary - 1
    try:
        logits = model(ids, training=False)
    except (ValueError, tf.errors.InvalidArgumentError) as error:
        raise ConfigError(
            f"The model can't take rows of {shape[0]} ids from 0 to {vocabulary - 1}. Build it "
            "from input_shape, starting with Embedding(outputs, …). Keras says: "
            + " ".join(str(error).split())[:200]
        ) from None
    if (found := getattr(logits, "shape", None)) != (*ids.shape, vocabulary):
        raise ConfigError(
            f"The model must return logits of shape {(*shape, vocabulary)} for each example"
            + ("." if found is None else f", and returns {tuple(found[1:])}.")
            + " Use return_sequences=True, and end it in Dense(outputs)."
        )
    ours, changed = np.asarray(logits, np.float32)[:, :half]
    if np.abs(ours - changed).max() > 1e-4 * np.abs(ours).max():
        raise ConfigError(
            "The model's answer at one step depends on later tokens, which it is meant to predict. "
            'Avoid Bidirectional, and use padding="causal" and use_causal_mask=True.'
        )


def is_looked_up(tensor: keras.KerasTensor) -> bool:
    """Whether it reaches an Embedding before any other layer with weights."""
    for call in tensor._keras_history[0]._outbound_nodes:
        user = call.operation
        if isinstance(user, keras.layers.Embedding):
            return True
        onward = (
            user.inputs if has_graph(user) else [] if getattr(user, "weights", []) else call.outputs
        )
        if any(is_looked_up(following) for following in onward):
            return True
    return False


def ids_known(model: keras.Model, inputs: list[keras.KerasTensor]) -> list[int | None]:
    """How many ids each input may hold, where all of it is looked up as it is."""
    if not any(isinstance(layer, keras.layers.Embedding) for layer in layers_of(model)):
        return [None] * len(inputs)

    def sizes(tensor: tf.Tensor) -> Iterator[int]:
        for op in tensor.consumers():
            if op.type in _UNCHANGED and op.inputs[_UNCHANGED[op.type]] is tensor:
                yield from sizes(op.outputs[0])
            elif op.type == "GatherV2" and op.inputs[1] is tensor and op.inputs[0].shape[0]:
                yield op.inputs[0].shape[0]

    given = traced(inputs, model.output).inputs[: len(inputs)]
    return [min(sizes(tensor), default=None) for tensor in given]


def _sources(tensors: list[tf.Tensor]) -> list[tf.Tensor]:
    """These tensors, and all whose values flow into them."""
    return upstream(tensors, lambda kind: kind not in _DERIVED)
