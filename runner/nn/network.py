"""Fits a model between the raw data and the loss."""

import inspect
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from runner.data.dataset import Input, Scaling, Spec
from runner.errors import ConfigError, listed
from runner.nn import activations
from runner.nn.activations import (
    PROBABILITIES,
    final_activation,
    functional,
    has_graph,
    is_removable,
)
from runner.nn.lookups import check_ids, is_looked_up
from runner.nn.raw_inputs import why_raw
from runner.nn.scaling import normalized, restored

Builder = Callable[[Any, Any], keras.Model]
# Arrays by the name of their input or output. A lone one is named "".
Named = dict[str, Any]


class NeedsClasses(ConfigError):
    """The output `head` has several values for each number of its targets."""

    def __init__(self, message: str, head: str = "") -> None:
        super().__init__(message)
        self.head = head


@dataclass(frozen=True)
class Output:
    """One output of a model: its targets, its final activation, and its shape.

    That is the shape for an example or, where each position has a class, for a position. With
    `one_unit`, the model returns one value for two classes, and the network the logits (0, that).
    """

    spec: Spec
    shape: tuple[int, ...]
    activation: str
    label: str = "The model"
    one_unit: bool = False

    @property
    def activation_removed(self) -> bool:
        """Whether the model ends in probabilities, and the network returns their logits."""
        return self.activation == PROBABILITIES.get(self.spec.predicts)

    @property
    def estimates_labels(self) -> bool:
        """Whether its one unit can't be a logit for a loss that sees labels such as 1 and 2."""
        labels = own_labels(self.spec) if self.one_unit and not self.activation_removed else None
        return labels is not None and not labels[0] < 0 < labels[1]

    def standardized(self, values: Any) -> Any:
        """Targets as the network predicts them. A row is a whole example, or one of its steps."""
        scaling, width = self.spec.target_scaling, values.shape[-1]
        return (values - scaling.mean[:width]) / scaling.scale[:width] if scaling else values

    def in_units(self, values: Any) -> Any:
        """The inverse of `standardized`."""
        scaling, width = self.spec.target_scaling, values.shape[-1]
        return values * scaling.scale[:width] + scaling.mean[:width] if scaling else values


class Network:
    """A builder's model, fitted to the data. The builder's own object is left as it is.

    Inputs are scaled unless the model expects raw values (`why_raw`). With `always_scale`,
    all inputs but ids are. Without `keras_semantics`, a mask on an output is ignored.

    Attributes:
        core: The builder's model or, with the same variables, that less a final softmax or sigmoid.
        model: From raw inputs to float32 logits, or to numbers in the user's units.
        outputs: What each output is, by name.
        spec: The data's description, with the scaling that this model really gets.
        why_raw: Why the inputs are not scaled, if the model is the reason.
    """

    def __init__(
        self,
        build: Builder,
        spec: Spec,
        *,
        always_scale: bool = False,
        keras_semantics: bool = True,
    ) -> None:
        core, self._uses_masks = build(input_shapes(spec), output_sizes(spec)), keras_semantics
        _check_names(core, spec)
        inputs = named_inputs(spec)
        declared = {name: _declared(core, name, data.shape) for name, data in inputs.items()}
        raw = {name: _raw_input(name, inputs[name].shape, own) for name, own in declared.items()}

        def scaled_by(scalings: Mapping[str, Scaling | None]) -> Any:
            each = {name: normalized(raw[name], scalings.get(name), _prefix(name)) for name in raw}
            return lone({name: _as_declared(each[name], declared[name]) for name in raw})

        self.why_raw = None if always_scale else why_raw(core, scaled_by({}))
        scalings = {
            name: data.scaling
            for name, data in inputs.items()
            if not (self.why_raw or _takes_ids(core, declared[name]))
        }
        self._raw = lone(raw)
        self._fed = fed = scaled_by(scalings)

        results = _by_name(core, core(fed), spec)
        check_ids(core, list(raw.values()), list(results.values()))
        self.outputs = {
            name: _described(name, head, results[name], list(raw.values()), keras_semantics)
            for name, head in named_heads(spec).items()
        }
        cut = {
            name: results[name]
            for name, output in self.outputs.items()
            if output.activation_removed and is_removable(results[name], keras_semantics)
        }
        self.core = activations.without_activations(core, list(cut.values()))
        if self.core is not core:
            results = _by_name(core, self.core(fed), spec)

        scaled, in_units = {}, {}
        for name, output in self.outputs.items():
            inverts = output.activation_removed and name not in cut
            in_float32 = keras.layers.Identity(dtype="float32", name=f"{_prefix(name)}output")
            scaled[name] = in_float32(as_logits(results[name], output, inverts))
            in_units[name] = restored(scaled[name], output.spec.target_scaling, _prefix(name))
        self._forward = keras.Model(lone(raw), [*scaled.values(), *map(results.get, scaled)])
        self.model = keras.Model(lone(raw), lone(in_units), name="model")
        heads = {name: output.spec for name, output in self.outputs.items()}
        self.spec = with_input_scaling(with_heads(spec, heads), scalings)

    def scaler(self) -> keras.Model:
        """From raw inputs to those that the builder's model takes."""
        return keras.Model(self._raw, self._fed, name="scaler")

    def forward(self, x: Any, training: bool) -> tuple[Named, Named]:
        """Each output as float32 logits or standardised numbers, and the masks of any."""
        results, count = self._forward(x, training=training), len(self.outputs)
        masks = {
            name: tf.reshape(mask, (-1, math.prod(result.shape[1 : mask.shape.rank])))
            for name, result in zip(self.outputs, results[count:], strict=True)
            if self._uses_masks and (mask := getattr(result, "_keras_mask", None)) is not None
        }
        return dict(zip(self.outputs, results[:count], strict=True)), masks


def language_model(
    build: Builder, spec: Spec, keras_semantics: bool = True
) -> tuple[keras.Model, keras.Model]:
    """The builder's model, and that from int32 ids to the float32 logits of each next one."""
    shape = (spec.input_shape[0] - 1,)
    core = build(shape, spec.outputs)
    own = _declared(core, "", shape)
    ids = keras.Input(shape if own is None else own.shape[1:2], dtype="int32", name="input")
    output = core(ids)
    check_ids(core, [ids], output)
    if (activation := final_activation(output, [ids], keras_semantics)) == "softmax":
        output = activations.logits(core, output, activation, keras_semantics)
    elif activations.bounds_logits(activation) and activation != "log_softmax":
        raise ConfigError(
            f"The model ends in {activation}, and the loss needs logits. End it without an "
            "activation, or in softmax."
        )
    output = keras.layers.Identity(dtype="float32", name="output")(output)
    return core, keras.Model(ids, output, name="model")


def overridden(model: keras.Model, methods: Iterable[str]) -> list[str]:
    """Those of the methods that the model's class, or the object itself, has replaced."""
    find = inspect.getattr_static
    return [name for name in methods if find(model, name) is not find(keras.Model, name)]


def named_inputs(spec: Spec) -> dict[str, Input]:
    """The data's inputs by name."""
    return spec.inputs or {"": Input(spec.input_shape, spec.input_scaling)}


def named_heads(spec: Spec) -> dict[str, Spec]:
    """The data's targets by name."""
    return spec.heads or {"": spec}


def with_input_scaling(spec: Spec, scalings: Mapping[str, Scaling | None]) -> Spec:
    """The description with the named inputs scaled like this, and any others not at all."""
    inputs = spec.inputs and {k: Input(v.shape, scalings.get(k)) for k, v in spec.inputs.items()}
    return replace(spec, inputs=inputs, input_scaling=scalings.get(""))


def with_heads(spec: Spec, heads: dict[str, Spec]) -> Spec:
    """The description with these in the place of its `named_heads`."""
    return heads.get("") or replace(spec, heads=heads)


def input_shapes(spec: Spec) -> Any:
    """A builder's first argument: an example's shape, or a dictionary of them."""
    return lone({name: data.shape for name, data in named_inputs(spec).items()})


def output_sizes(spec: Spec) -> Any:
    """A builder's second argument: the number of outputs, or a dictionary of them."""
    return lone({name: head.outputs for name, head in named_heads(spec).items()})


def lone(named: Mapping[str, Any]) -> Any:
    """A lone input or output, which has no name, out of its dictionary. Several stay in theirs."""
    return named.get("", named)


def own_labels(head: Spec) -> list[Any] | None:
    """The source's labels, if they are numbers other than the classes' 0, 1, 2…"""
    labels = head.classes or []
    return None if labels == [*range(len(labels))] or isinstance(labels[0], str) else labels


def _raw_input(name: str, shape: tuple[int, ...], own: Any) -> keras.KerasTensor:
    dtype = own.dtype if own is not None and "int" in own.dtype else "float32"
    return keras.Input(shape, dtype=dtype, name=name or "input")


def _takes_ids(core: keras.Model, own: Any) -> bool:
    if isinstance(core, keras.Sequential) and isinstance(core.layers[0], keras.layers.Embedding):
        return True
    return own is not None and ("int" in own.dtype or is_looked_up(own))


def _as_declared(x: keras.KerasTensor, own: Any) -> keras.KerasTensor:
    """With or without a last axis of 1, as the model's own `keras.Input` has it."""
    if own is None or x.ndim == own.ndim:
        return x
    return keras.ops.squeeze(x, -1) if x.ndim > own.ndim else keras.ops.expand_dims(x, -1)


def _own_inputs(core: keras.Model) -> dict[str, keras.KerasTensor]:
    """The model's `keras.Input`s by name. A subclassed model has none."""
    if not has_graph(core):
        return {}
    given = functional(core).input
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
            f"{shape}. Build it from input_shape, or for images set data.size and data.channels."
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


def _described(
    name: str, head: Spec, tensor: keras.KerasTensor, inputs: list[Any], keras_semantics: bool
) -> Output:
    """An output that fits its targets, which are scaled so that its activation can reach them."""
    activation, shape = final_activation(tensor, inputs, keras_semantics), tensor.shape[1:]
    label = f"The output {name}" if name else "The model"
    if activation == "softmax" and (
        shape[-1:] == (1,) or head.predicts == "flags" or head.outputs == 1
    ):
        raise ConfigError(
            f"{label} ends in softmax, which suits two or more classes with an output for each. "
            "Use loss=cross_entropy and Dense(outputs), or end it without the softmax."
        )
    if (head.predicts, head.outputs, shape) == ("classes", 2, (*head.positions, 1)):
        # One unit's sigmoid is the softmax of the logits (0, that unit).
        return Output(head, (2,), "softmax" if activation == "sigmoid" else activation, label, True)
    keeps_numbers = head.classes == list(range(head.outputs)) and not head.one_hot
    if keeps_numbers and (head.positions or head.ignore_class is not None):
        width = shape[-1] if shape and shape[:-1] == head.positions else None
        if width and (unseen := width - head.outputs) > 0:  # Such as a vocabulary's last words.
            counts = [*(head.class_counts or ()), *[0] * unseen]
            head = replace(head, outputs=width, classes=list(range(width)), class_counts=counts)
    _check_shape(name, label, shape, head)
    shape = (head.outputs,) if head.positions else shape
    scaling = head.target_scaling
    if scaling and len(shape) > 1 and keras_semantics:
        scaling = _pooled(scaling, shape[-1])
    if scaling and activation in activations.NEVER_NEGATIVE:
        scaling = Scaling([0.0] * len(scaling.mean), scaling.scale)
    elif activation not in ("linear", "unknown"):  # A sigmoid can't reach standardised targets.
        scaling = None
    return Output(replace(head, target_scaling=scaling), shape or (1,), activation, label)


def _check_shape(name: str, label: str, shape: tuple[Any, ...], head: Spec) -> None:
    needed = (*head.positions, head.outputs)
    has_size = None not in shape and math.prod(shape) == math.prod(needed)
    if has_size and (not head.positions or shape == needed or len(shape) == 1):
        return
    wrong = f"{label} returns shape {shape} for each example, and the data needs {needed}."
    each_position = len(shape) > 1 and head.target_shape in (shape[:-1], (*shape[:-1], 1))
    if head.predicts == "numbers" and each_position:
        raise NeedsClasses(f"{wrong} For a class at each position, use loss=cross_entropy.", name)
    if head.positions:
        raise ConfigError(
            f"{wrong} End it in `outputs` channels. If a label marks what has no class, use "
            "loss=cross_entropy loss.ignore_class=LABEL."
        )
    raise ConfigError(
        f"{wrong} End it in Dense(outputs). If your loss needs other outputs, such as a mean and a "
        "variance, compile the model with it, and leave out the keys loss and metrics."
    )


def _pooled(scaling: Scaling, channels: int) -> Scaling:
    """One scaling for each channel, as a layer shared by steps or pixels can't tell those apart."""
    if len(scaling.mean) % channels:
        return scaling
    mean, scale = (np.reshape(each, (-1, channels)) for each in (scaling.mean, scaling.scale))
    pooled = mean.mean(0), np.sqrt(np.square(scale).mean(0) + mean.var(0))
    return Scaling(*(np.tile(each, len(mean)).tolist() for each in pooled))


def as_logits(tensor: Any, output: Output, inverts: bool) -> Any:
    """An output with the shape (examples, *positions, outputs). `inverts` is for probabilities."""
    positions, one_unit = output.spec.positions, output.one_unit
    if inverts:
        tensor = activations.inverted(tensor, "sigmoid" if one_unit else output.activation)
    if one_unit:
        tensor = keras.ops.pad(tensor, [*[[0, 0]] * (len(tensor.shape) - 1), [1, 0]])
    if len(tensor.shape) != 2 + len(positions):
        tensor = keras.ops.reshape(tensor, (-1, *positions, output.spec.outputs))
    return tensor


def _prefix(name: str) -> str:
    return f"{name}_" if name else ""
