"""Fits a configured model between the raw data and the loss."""

import logging
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import keras

from runner.data.dataset import Input, Scaling, Spec
from runner.errors import ConfigError, listed
from runner.gradients.role import layers_of
from runner.nn.activations import ending, has_graph, logits, only_clips_at_zero, spoils_logits
from runner.nn.lookups import check_ids, is_looked_up
from runner.nn.scaling import normalized, restored

log = logging.getLogger(__name__)

_ACTIVATIONS = {"classes": "softmax", "flags": "sigmoid"}


class Network:
    """Three views of one set of weights.

    `core` is the model as its builder made it. `forward` takes raw inputs, and returns float32
    logits or standardised numbers. `model` is `forward` with numbers back in the user's units.
    `spec` is the data's, less any scaling of targets that this model can't work with.
    """

    def __init__(self, build: Callable[[Any, Any], keras.Model], spec: Spec) -> None:
        self.core = build(input_shapes(spec), output_sizes(spec))
        inputs = spec.inputs or {"": Input(spec.input_shape, spec.input_scaling)}
        _check_names(self.core, spec)
        raw, fed = {}, {}
        for name, described in inputs.items():
            raw[name], fed[name] = _input(self.core, name, described)
        outputs = _by_name(self.core, self.core(_plain(fed)), spec)
        check_ids(self.core, list(raw.values()), list(outputs.values()))

        heads, scaled, in_units = dict(spec.heads or {"": spec}), {}, {}
        for name, head in heads.items():
            output, heads[name] = _output(outputs[name], name, head, list(raw.values()))
            scaled[name] = keras.layers.Identity(dtype="float32", name=f"{_prefix(name)}output")(
                output
            )
            in_units[name] = restored(scaled[name], heads[name].target_scaling, _prefix(name))
        self.spec = replace(spec, heads=heads) if spec.heads else heads[""]
        self.forward = keras.Model(_plain(raw), _plain(scaled))
        self.model = keras.Model(_plain(raw), _plain(in_units), name="model")


def language_model(
    build: Callable[[Any, Any], keras.Model], spec: Spec
) -> tuple[keras.Model, keras.Model]:
    """The builder's model, and that from int32 ids to the float32 logits of each next one."""
    shape = (spec.input_shape[0] - 1,)
    core = build(shape, spec.outputs)
    own = _declared(core, "", shape)
    ids = keras.Input(shape if own is None else own.shape[1:2], dtype="int32", name="input")
    output = core(ids)
    check_ids(core, [ids], output)
    if (activation := ending(output, [ids])) == "softmax":
        output = logits(output, activation)
    elif spoils_logits(activation) and activation != "log_softmax":
        raise ConfigError(
            f"The model ends in {activation}, and the loss needs logits. End it without an "
            "activation, or in softmax."
        )
    output = keras.layers.Identity(dtype="float32", name="output")(output)
    return core, keras.Model(ids, output, name="model")


def input_shapes(spec: Spec) -> Any:
    """A builder's first argument."""
    return {k: v.shape for k, v in spec.inputs.items()} if spec.inputs else spec.input_shape


def output_sizes(spec: Spec) -> Any:
    """A builder's second argument."""
    return {k: v.outputs for k, v in spec.heads.items()} if spec.heads else spec.outputs


def _input(core: keras.Model, name: str, data: Input) -> tuple[keras.KerasTensor, ...]:
    """The raw input, and what the model is given. Ids are given as they are."""
    own = _declared(core, name, data.shape)
    whole = own is not None and "int" in own.dtype
    raw = keras.Input(data.shape, dtype=own.dtype if whole else "float32", name=name or "input")
    first = core.layers[0] if isinstance(core, keras.Sequential) else None
    if (
        whole
        or isinstance(first, keras.layers.Embedding)
        or (own is not None and is_looked_up(own))
    ):
        return raw, raw
    embeds = any(isinstance(layer, keras.layers.Embedding) for layer in layers_of(core))
    if own is None and embeds and data.scaling:
        log.warning(
            "The model has an Embedding. If %s holds ids, set data.normalize=false.", raw.name
        )
    return raw, normalized(raw, data.scaling, _prefix(name))


def _own_inputs(core: keras.Model) -> dict[str, keras.KerasTensor]:
    """The model's `keras.Input`s by name. A subclassed model has none."""
    if not has_graph(core):
        return {}
    given = getattr(core, "_functional", core).input
    return given if isinstance(given, dict) else {tensor.name: tensor for tensor in core.inputs}


def _check_names(core: keras.Model, spec: Spec) -> None:
    own = _own_inputs(core)
    if not spec.inputs and len(own) > 1:
        raise ConfigError(
            f"The model takes the inputs {listed(own)}, and the data has one array. "
            "Return a dictionary of inputs from a data function."
        )
    if spec.inputs and own and own.keys() != spec.inputs.keys():
        raise ConfigError(
            f"The data has the inputs {listed(spec.inputs)}, and the model takes {listed(own)}. "
            "Give it a keras.Input(input_shape[name], name=name) for each, and no other."
        )


def _declared(core: keras.Model, name: str, shape: tuple[int, ...]) -> Any:
    """The model's own `keras.Input` for this input, if it has one."""
    if not (own := _own_inputs(core)):
        return None
    tensor = own[name] if name else core.inputs[0]
    # Keras adds or drops a last axis of 1.
    ours, theirs = (s[:-1] if s[-1:] == (1,) else s for s in (shape, tensor.shape[1:]))
    if len(ours) != len(theirs) or any(
        b not in (a, None) for a, b in zip(ours, theirs, strict=True)
    ):
        raise ConfigError(
            f"The model takes {name or 'inputs'} of shape {tensor.shape[1:]}, and each example has "
            f"{shape}. Build it from input_shape, or for pictures set data.size and data.channels."
        )
    return tensor


def _by_name(core: keras.Model, result: Any, spec: Spec) -> dict[str, keras.KerasTensor]:
    if not isinstance(result, dict):
        tensors = keras.tree.flatten(result)
        names = getattr(core, "output_names", None) or map(str, range(len(tensors)))
        result = dict(zip(names, tensors, strict=True))
    if not spec.heads and len(result) == 1:
        return {"": next(iter(result.values()))}
    if not spec.heads:
        raise ConfigError(
            f"The model has the outputs {listed(result)}, and the data has one target. "
            "Return a dictionary of targets with those names from a data function."
        )
    if result.keys() != spec.heads.keys():
        raise ConfigError(
            f"The data has the targets {listed(spec.heads)}, and the model has the outputs "
            f"{listed(result)}. Have the model return a dictionary with the targets' names."
        )
    return result


def _output(
    output: keras.KerasTensor, name: str, head: Spec, inputs: list[keras.KerasTensor]
) -> tuple[keras.KerasTensor, Spec]:
    """Logits or numbers of shape (examples, outputs), and the description that suits them."""
    activation, shape = ending(output, inputs), output.shape[1:]
    which = f"The output {name}" if name else "The model"
    if activation == "softmax" and (head.outputs == 1 or head.predicts == "flags"):
        raise ConfigError(
            f"{which} ends in softmax, and the targets are taken as {head.predicts}. "
            "For classes use loss=cross_entropy; otherwise end it without the softmax."
        )
    if None in shape or math.prod(shape) != head.outputs:
        binary = head.predicts == "classes" and (head.outputs, shape) == (2, (1,))
        raise ConfigError(
            f"{which} returns shape {shape} for each example, and the data needs "
            f"({head.outputs},). End it in Dense(outputs)"
            + (", or use loss=binary_cross_entropy." if binary else ".")
        )
    if activation == _ACTIVATIONS.get(head.predicts):
        output = logits(output, activation)
    elif head.predicts in _ACTIVATIONS:
        if spoils_logits(activation) and (activation, head.predicts) != ("log_softmax", "classes"):
            raise ConfigError(
                f"{which} ends in {activation}, and the loss needs logits for {head.predicts}. "
                f"End it without an activation, or in {_ACTIVATIONS[head.predicts]}."
            )
    elif only_clips_at_zero(activation) and (scaling := head.target_scaling):
        head = replace(head, target_scaling=Scaling([0.0] * len(scaling.mean), scaling.scale))
    elif activation != "linear":  # A sigmoid, say, could never reach a standardised target.
        head = replace(head, target_scaling=None)
    return output if len(shape) == 1 else keras.layers.Reshape((head.outputs,))(output), head


def _plain(named: dict[str, Any]) -> Any:
    """A lone input or output, which has no name, comes out of its dictionary."""
    return named.get("", named)


def _prefix(name: str) -> str:
    return f"{name}_" if name else ""
