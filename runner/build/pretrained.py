"""Fits a trained network to new data: the scaling that it is used to, and its head or a new one."""

import logging
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import keras
import numpy as np

from runner.build import components
from runner.build.origin import Origin
from runner.data.dataset import Scaling, Spec
from runner.errors import ConfigError
from runner.gradients.role import layers_of
from runner.tasks.endings import given_to, has_graph
from runner.tasks.network import input_shapes, output_sizes

log = logging.getLogger(__name__)

# These see raw values, which may be beyond the range of float16.
_ALWAYS_FLOAT32 = ("InputLayer", "Rescaling", "Normalization", "Identity")


def from_file(origin: Origin, code: str | None, data: Spec) -> tuple[keras.Model, Spec]:
    """A `.keras` file's network, and what it shows of the data that it was trained on."""
    source = origin.record["source"]
    own = vars(components.import_file(code, "model.code")) if code else {}
    try:
        network = keras.saving.deserialize_keras_object(
            _in_this_precision(origin.record["architecture"]),
            {name: value for name, value in own.items() if callable(value)},
        )
        if origin.file:
            network.load_weights(origin.file)
    except (TypeError, ValueError, OSError, KeyError) as error:
        reason = str(error).rpartition("Exception encountered: ")[2].partition("Full object")[0]
        raise ConfigError(
            f"Can't load {source}: {' '.join(reason.split())[:200]} "
            "If it has layers of your own, add model.code=FILE.py that defines them."
        ) from None
    if not has_graph(network):
        return network, replace(data, target_scaling=None)

    sizes = [
        math.prod(output.shape[1:]) if all(output.shape[1:]) else 0 for output in network.outputs
    ]
    heads = data.heads and {k: replace(v, target_scaling=None) for k, v in data.heads.items()}
    known = replace(data, outputs=sum(sizes), target_scaling=None, heads=heads)
    if len(meant := origin.record["outputs"]) == 1:
        known = replace(known, classes=meant[0].get("classes"))
    ends = (layer for layer in network.layers if isinstance(layer, keras.layers.Identity))
    if network.name == "model" and any(layer.name.endswith("output") for layer in ends):
        # It came from here, so it scales its own inputs.
        inputs = data.inputs and {k: replace(v, scaling=None) for k, v in data.inputs.items()}
        known = replace(known, input_scaling=None, inputs=inputs)
        if (units := network.layers[-1]).name == "units":
            scaling = Scaling(np.ravel(units.offset).tolist(), np.ravel(units.scale).tolist())
            known = replace(known, predicts="numbers", classes=None, target_scaling=scaling)
            network = keras.Model(network.input, given_to(network.outputs[0]), name="origin")
    return network, known


def adapted(
    network: keras.Model, known: Spec, data: Spec, head: str, *, tell: bool
) -> tuple[Callable[[Any, Any], keras.Model], Spec]:
    """`known` describes the data that the network was trained on, and `data` the new."""
    if input_shapes(known) != input_shapes(data):
        raise ConfigError(
            f"The origin takes inputs of shape {input_shapes(known)}, and this data has "
            f"{input_shapes(data)}. For pictures, set data.size and data.channels to match."
        )
    if tell and known.encoding != data.encoding and (data.encoding or {}).get("kind") == "table":
        log.warning("The columns are encoded from this table, not as they were in the origin.")
    for layer in layers_of(network):
        layer.trainable = True  # Only `groups` freezes.
    fits = output_sizes(known) == output_sizes(data)
    if head == "keep" and not fits:
        raise ConfigError(
            f"The origin has {output_sizes(known)} outputs, and this data needs "
            f"{output_sizes(data)}. Use model.head=new."
        )
    keep = head == "keep" or (head == "auto" and fits and _meanings(known) == _meanings(data))
    spec = replace(data, input_scaling=known.input_scaling, inputs=known.inputs)
    if tell and head == "auto" and not keep:
        log.warning("This data has other targets than the origin, so the head starts anew.")
    if keep:
        spec = _with_units(spec, known)

    def build(_: Any, outputs: Any) -> keras.Model:
        return network if keep and outputs == output_sizes(data) else _with_head(network, outputs)

    return build, spec


def _meanings(spec: Spec) -> Any:
    if spec.heads:
        return {name: _meanings(head) for name, head in spec.heads.items()}
    return spec.predicts, spec.classes


def _with_units(spec: Spec, known: Spec) -> Spec:
    """A head that is kept goes on answering in the units that it learned."""
    if spec.heads and known.heads:
        return replace(
            spec, heads={k: _with_units(v, known.heads[k]) for k, v in spec.heads.items()}
        )
    return (
        replace(spec, target_scaling=known.target_scaling) if spec.predicts == "numbers" else spec
    )


def _with_head(network: keras.Model, outputs: int | dict[str, int]) -> keras.Model:
    inputs, features = _without_head(network)
    if len(features.shape) == 4:
        features = keras.layers.GlobalAveragePooling2D(name="head_pooling")(features)
    elif len(features.shape) > 2:
        features = keras.layers.Flatten(name="head_flatten")(features)
    if isinstance(outputs, dict):
        heads = {k: keras.layers.Dense(n, name=f"head_{k}")(features) for k, n in outputs.items()}
        return keras.Model(inputs, heads, name="pretrained")
    return keras.Model(
        inputs, keras.layers.Dense(outputs, name="head")(features), name="pretrained"
    )


def _without_head(network: keras.Model) -> tuple[Any, keras.KerasTensor]:
    """Its inputs, and what its head was given: its last Dense layer, or 1×1 convolution.

    A network that ends otherwise, as one saved without its top does, is kept whole.
    """
    if not has_graph(network) or len(network.outputs) > 1:
        raise ConfigError(
            f"Can't tell which layer of {network.name} is its head, as it is subclassed or has "
            "several outputs. Use model.head=keep, or load it in a builder of your own."
        )
    inputs, tensor = getattr(network, "_functional", network).input, network.outputs[0]
    while not getattr(last := tensor._keras_history[0], "trainable_weights", None):
        if isinstance(last, keras.layers.InputLayer):
            raise ConfigError(
                f"{network.name} has no weights to start from. Choose another origin."
            )
        tensor = given_to(tensor)
    if isinstance(last, keras.Model):
        body = keras.Model(*_without_head(last), name=last.name)
        given = last._inbound_nodes[tensor._keras_history[1]].arguments.args[0]
        return inputs, body(given)
    is_head = isinstance(last, keras.layers.Dense) or (
        isinstance(last, keras.layers.Conv2D) and tensor.shape[1:3] == last.kernel_size == (1, 1)
    )
    return inputs, given_to(tensor) if is_head else network.outputs[0]


def _in_this_precision(saved: Any) -> Any:
    """An architecture without its dtypes and its optimizer, which this run's config decides."""
    if isinstance(saved, list):
        return [_in_this_precision(item) for item in saved]
    if not isinstance(saved, dict) or saved.get("class_name") in _ALWAYS_FLOAT32:
        return saved
    return {
        key: _in_this_precision(value)
        for key, value in saved.items()
        if key != "compile_config" and not (key == "dtype" and isinstance(value, dict))
    }
