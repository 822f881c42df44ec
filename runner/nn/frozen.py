"""Which variables of a saved model train: frozen layers, and LoRA adapters (Hu et al. 2021)."""

import re
from collections.abc import Sequence

import keras

from runner.gradients.role import Role, layers_of


def unfrozen(model: keras.Model, patterns: Sequence[tuple[str | None, str | None]]) -> keras.Model:
    """The model, in which the variables that a (match, exclude) pair selects now train.

    A kernel that has adapters stays frozen.
    """

    def is_selected(path: str) -> bool:
        return any(
            re.search(match or "", path) and not (exclude and re.search(exclude, path))
            for match, exclude in patterns
        )

    role = Role(model)
    adapted = {id(_adapted(layer)) for layer in role.layers if getattr(layer, "lora_enabled", 0)}
    frozen = {path: weight for path, weight in role.weights.items() if not weight.trainable}
    kept = [path for path in frozen if not is_selected(path) or id(frozen[path]) in adapted]
    if len(kept) < len(frozen):
        unfreeze_all(model)
        role.freeze(kept)
    return model


def unfreeze_all(model: keras.Model) -> None:
    """Make every layer trainable. Setting that on a model which already is has no effect."""
    for layer in layers_of(model):
        layer.trainable = True


def restart_adapters(model: keras.Model) -> None:
    """Draw the first factor of each adapter anew, which changes no output.

    Keras saves adapters merged into their kernel and loads both factors as zeros, where neither
    has a gradient.
    """
    for layer in layers_of(model):
        for factor in ("lora_kernel_a", "lora_embeddings_a"):
            if (weight := getattr(layer, factor, None)) is not None:
                weight.assign(keras.initializers.HeUniform()(weight.shape))


def _adapted(layer: keras.Layer) -> keras.Variable:
    return next(weight for weight in layer.weights if weight.name in ("kernel", "embeddings"))
