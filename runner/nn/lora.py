"""Low-rank adapters (Hu et al. 2021): a frozen kernel W acts as W + AB, and A and B train.

Keras's own give each attention head an A of its own, which makes them many times larger.
"""

import math

import keras
from keras import ops

from runner.gradients.role import Role, layers_of

_ATTENTION = ("query", "value")


def adapt(model: keras.Model, rank: int) -> None:
    """Freeze a model, and give adapters to its queries and values, or else to its convolutions."""
    layers, role = layers_of(model), Role(model)
    frozen = list(role.weights)
    chosen = [layer for layer in layers if layer.name in _ATTENTION]
    for layer in chosen or [layer for layer in layers if type(layer) is keras.layers.Conv2D]:
        shape = layer.kernel.shape
        inputs = shape[0] if chosen else math.prod(shape[:-1])
        layer._tracker.unlock()
        with keras.name_scope(layer.name, override_parent=layer.path.rpartition("/")[0]):
            layer.lora_a = layer.add_weight((inputs, rank), "lecun_uniform", name="lora_a")
            layer.lora_b = layer.add_weight(
                (rank, math.prod(shape) // inputs), "zeros", name="lora_b"
            )
        layer._tracker.lock()
        layer.__class__ = _adapted(type(layer))
    role.freeze(frozen)


def merge(model: keras.Model) -> None:
    """Add each adapter to its kernel, and remove it."""
    for layer in (layer for layer in layers_of(model) if hasattr(layer, "unadapted")):
        layer._kernel.assign(layer.kernel)
        layer.__class__ = layer.unadapted
        del layer.lora_a, layer.lora_b


def _adapted(kind: type) -> type:
    def kernel(layer: keras.Layer) -> keras.KerasTensor:
        change = ops.matmul(layer.lora_a, layer.lora_b)
        return ops.add(layer._kernel, ops.reshape(change, layer._kernel.shape))

    return type(f"Adapted{kind.__name__}", (kind,), {"kernel": property(kernel), "unadapted": kind})
