"""Fits a trained network to new data: the scaling that it is used to, and its head or a new one."""

import logging
import math
from dataclasses import replace
from typing import Any

import keras
import numpy as np

from runner import own_code
from runner.data.dataset import Scaling, Spec
from runner.data.table.names import caseless
from runner.errors import ConfigError
from runner.experiment.origin import Origin
from runner.gradients.role import layers_of
from runner.nn.activations import first_input, functional, has_graph
from runner.nn.network import (
    Builder,
    input_shapes,
    named_heads,
    named_inputs,
    output_sizes,
    with_heads,
    with_input_scaling,
)

log = logging.getLogger(__name__)

# These see raw values, which may be beyond the range of float16.
_ALWAYS_FLOAT32 = ("InputLayer", "Rescaling", "Normalization", "Identity")
# A numeric head suits targets whose spread is within this factor of its own, and whose mean is
# within this many of its spreads.
_NEAR = 10


def from_file(origin: Origin, code: str | None, data: Spec) -> tuple[keras.Model, Spec]:
    """A `.keras` file's network, and what it shows of the data that it was trained on."""
    source = origin.record["source"]
    own = vars(own_code.import_file(code, "model.code")) if code else {}
    try:
        network = keras.saving.deserialize_keras_object(
            _in_this_precision(origin.record["architecture"]),
            {name: value for name, value in own.items() if callable(value)},
        )
        if origin.file:
            network.load_weights(origin.file)
    except (TypeError, ValueError, OSError, KeyError) as error:
        raise ConfigError(
            f"Can't load {source}: {why_not_loaded(error)} "
            "If it has layers of your own, add model.code=FILE.py that defines them."
        ) from None
    heads = {name: replace(head, target_scaling=None) for name, head in named_heads(data).items()}
    known = replace(with_heads(data, heads), encoding=None)
    if not has_graph(network):
        return network, known

    ends = (layer for layer in network.layers if isinstance(layer, keras.layers.Identity))
    ours = network.name == "model" and any(layer.name.endswith("output") for layer in ends)
    if ours:  # It scales its own inputs.
        known = with_input_scaling(known, {})
    cards = {card["name"]: card for card in origin.record["outputs"]}
    result = functional(network).output
    if isinstance(result, dict) and (data.heads or len(result) > 1):
        outputs, heads = {}, {}
        for name, output in result.items():
            assumed = (known.heads or {}).get(name, Spec((), 0, "numbers"))
            outputs[name], heads[name] = _without_units(output, assumed, cards.get(name), ours)
        known = replace(known, outputs=sum(head.outputs for head in heads.values()), heads=heads)
        unscaled: Any = outputs
    elif len(network.outputs) == 1:
        card = next(iter(cards.values()), None)
        unscaled, known = _without_units(network.outputs[0], known, card, ours)
    else:
        return network, replace(known, outputs=sum(map(_size, network.outputs)))
    if any(head.target_scaling for head in named_heads(known).values()):
        network = keras.Model(network.input, unscaled, name="origin")
    return network, known


def unstandardized(data: Spec) -> Spec:
    """The data with only 8-bit pixels scaled, as a file's weights can't expect its statistics."""
    pixels = Scaling([0.0], [255.0])
    kept = {name: pixels for name, each in named_inputs(data).items() if each.scaling == pixels}
    return with_input_scaling(data, kept)


def why_not_loaded(error: Exception) -> str:
    """The cause in Keras's error, without the dumps of the model's config around it."""
    cause = str(error).rpartition("Exception encountered: ")[2].partition("Full object")[0]
    return " ".join(cause.split())[:200]


def _without_units(
    output: keras.KerasTensor, assumed: Spec, card: dict[str, Any] | None, ours: bool
) -> tuple[keras.KerasTensor, Spec]:
    """An output from before it is put into the user's units, and what the file says of it."""
    head = replace(assumed, outputs=_size(output))
    if card:
        head = replace(head, predicts=card["predicts"], classes=card["classes"])
    if ours and isinstance(units := output._keras_history[0], keras.layers.Rescaling):
        scaling = Scaling(np.ravel(units.offset).tolist(), np.ravel(units.scale).tolist())
        head = replace(head, predicts="numbers", classes=None, target_scaling=scaling)
        return first_input(output), head
    return output, head


def _size(output: keras.KerasTensor) -> int:
    return math.prod(output.shape[1:]) if all(output.shape[1:]) else 0


def adapted(
    network: keras.Model, known: Spec, data: Spec, head: str, *, tell: bool
) -> tuple[Builder, Spec]:
    """A builder of the network with a head for `data`, and `data` scaled as the network expects.

    `known` describes the data that the network was trained on. With `tell`, guesses are logged.
    """
    if input_shapes(known) != input_shapes(data):
        advice = "Give data of that shape, or choose another origin."
        if len(data.input_shape) == 3:
            advice = "For images, set data.size and data.channels to match."
        raise ConfigError(
            f"The origin takes inputs of shape {input_shapes(known)}, and this data has "
            f"{input_shapes(data)}. {advice}"
        )
    if _tokens(known) not in (None, _tokens(data)):
        raise ConfigError(
            "The origin numbered its tokens otherwise than this data does, so its embedding would "
            "be misread. Train a new model."
        )
    if tell and _target_names(data) and not _target_names(known):
        log.warning("The origin doesn't say how it encoded columns, so this table decides that.")
    fits = output_sizes(known) == output_sizes(data)
    if head == "keep" and not fits:
        raise ConfigError(
            f"The origin has {output_sizes(known)} outputs, and this data needs "
            f"{output_sizes(data)}. Use model.head=new."
        )
    keep = head == "keep" or (head == "auto" and fits and _same_targets(known, data))
    spec = replace(data, input_scaling=known.input_scaling, inputs=known.inputs)
    if tell and head == "auto" and not keep:
        log.warning(
            "This data has other targets than the origin, or other units, so the head starts anew."
        )
    if keep:
        spec = _with_units(spec, known)

    def build(_: Any, outputs: Any) -> keras.Model:
        return network if keep and outputs == output_sizes(data) else _with_head(network, outputs)

    return build, spec


def _same_targets(known: Spec, data: Spec) -> bool:
    """As far as is known. Their sizes are equal."""
    if known.heads and data.heads:
        return all(_same_targets(known.heads[name], head) for name, head in data.heads.items())
    if (known.predicts, known.classes) != (data.predicts, data.classes):
        return False
    if data.predicts != "numbers":
        return True
    names = _target_names(known), _target_names(data)
    if all(names) and names[0] != names[1]:
        return False
    old, new = known.target_scaling, data.target_scaling
    if old is None or new is None:
        return old is None
    factor = np.divide(new.scale, old.scale)
    shift = np.abs(np.subtract(new.mean, old.mean)) / old.scale
    # A head that can't go below 0 learned uncentred targets, whose mean is not on record.
    reach = _NEAR if any(old.mean) else _NEAR**2
    return bool(np.all((factor <= _NEAR) & (factor >= 1 / _NEAR) & (shift <= reach)))


def _tokens(spec: Spec) -> list[str] | None:
    return (spec.encoding or {}).get("vocabulary")


def _target_names(spec: Spec) -> list[str]:
    """Only a table has them."""
    return [caseless(target["name"]) for target in (spec.encoding or {}).get("targets", [])]


def _with_units(spec: Spec, known: Spec) -> Spec:
    """A head that is kept goes on answering in the units that it learned."""
    heads, learned = dict(named_heads(spec)), named_heads(known)
    for name in (name for name, head in heads.items() if head.predicts == "numbers"):
        heads[name] = replace(heads[name], target_scaling=learned[name].target_scaling)
    return with_heads(spec, heads)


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
    inputs, tensor = functional(network).input, network.outputs[0]
    while not _has_parameters(last := tensor._keras_history[0]):
        if isinstance(last, keras.layers.InputLayer):
            raise ConfigError(
                f"{network.name} has no weights to start from. Choose another origin."
            )
        tensor = first_input(tensor)
    if isinstance(last, keras.Model):
        body = keras.Model(*_without_head(last), name=last.name)
        given = last._inbound_nodes[tensor._keras_history[1]].arguments
        return inputs, body(*given.args, **given.kwargs)  # Such as training=False.
    is_head = isinstance(last, keras.layers.Dense) or (
        isinstance(last, keras.layers.Conv2D) and tensor.shape[1:3] == last.kernel_size == (1, 1)
    )
    return inputs, first_input(tensor) if is_head else network.outputs[0]


def _has_parameters(operation: keras.Operation) -> bool:
    """Whether it has weights besides statistics, frozen or not."""
    layers = layers_of(operation) if isinstance(operation, keras.Layer) else []
    return any(layer._trainable_variables for layer in layers)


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
