"""Builds the networks of a task that has several, such as an encoder and a decoder."""

import math
from typing import Any

import keras

from runner.config import Config, is_users
from runner.data.dataset import Spec
from runner.errors import ConfigError, suggest
from runner.experiment import model
from runner.gradients.role import layers_of
from runner.nn.activations import bounds_logits, final_activation, logits
from runner.nn.raw_inputs import EXACT, why_raw
from runner.nn.scaling import restored

_FROM_NOISE = ("decoder", "generator")


class Networks:
    """Builds a task's networks by name: as `networks.<name>` says, or else as `model` does."""

    def __init__(self, config: Config, spec: Spec) -> None:
        self._config, self._spec, self._task = config, spec, config["task"]["kind"]
        self.built: list[str] = []

    def __call__(
        self, name: str, input_shape: tuple[int, ...], output_shape: tuple[int, ...]
    ) -> keras.Model:
        own = self._config["networks"].get(name)
        node, where = (own, f"networks.{name}") if own else (self._config["model"], "model")
        if node.get("_pretrained_") or node.get("_hub_") or not node.get("_target_"):
            raise ConfigError(
                f"{where}={node['kind']} can't be the {name} of task={self._task}. "
                "Choose a model that is built from shapes, such as mlp or file."
            )
        self.built.append(name)
        size = math.prod(output_shape)
        shaped = model.asked(node, where, output_shape=output_shape)
        with keras.name_scope(name):  # So its variables' paths start with its name.
            try:
                core = model.built(node, tuple(input_shape), size, where, **shaped)
            except ConfigError as error:
                if own:
                    raise
                hint = f"To change only the {name}, set networks.{name}=…"
                raise ConfigError(f"{str(error).removesuffix('.')}. {hint}") from error
            inputs = keras.Input(input_shape)
            try:
                output = core(inputs)
            except ValueError as error:
                raise ConfigError(
                    f"The {name} is given inputs of shape {input_shape}, which {where}="
                    f"{node['kind']} can't take. Build it from input_shape, or choose another with "
                    f"networks.{name}=… Keras says: {' '.join(str(error).split())[:200]}"
                ) from None
            if is_users(node):
                model.check_runs_as_written(core, self._config)
                if self._scaled_twice(name, core, inputs):
                    output = core(restored(inputs, self._spec.input_scaling))
        shape: Any = getattr(output, "shape", (None, None))[1:]
        if None in shape or math.prod(shape) != size:
            raise ConfigError(
                f"The {name} must return one array with {size} values for each example. End "
                f"{where}={node['kind']} in Dense(outputs), or choose another with "
                f"networks.{name}=…"
            )
        keras_semantics = self._config["train"]["keras_semantics"]
        activation = final_activation(output, [inputs], keras_semantics)
        if activation in ("sigmoid", "softmax"):
            output = logits(core, output, activation, keras_semantics)
        elif bounds_logits(activation):
            raise ConfigError(
                f"The {name} ends in {activation}, and task={self._task} adds the activation that "
                "it needs. End it without one."
            )
        output = keras.layers.Reshape(output_shape, dtype="float32")(output)
        return keras.Model(inputs, output, name=name)

    def check_all_built(self) -> None:
        """Refuse settings for a network that the task never asked for."""
        for name in self._config["networks"].keys() - self.built:
            advice = suggest(name, self.built) if self.built else "Remove it."
            raise ConfigError(f"task={self._task} has no network {name}. {advice}")

    def _scaled_twice(self, name: str, core: keras.Model, inputs: keras.KerasTensor) -> bool:
        """Whether a built-in task gives scaled examples to a network that expects raw ones."""
        config, spec = self._config, self._spec
        gets_examples = inputs.shape[1:] == spec.input_shape and name not in _FROM_NOISE
        scaled = gets_examples and spec.input_scaling and not is_users(config["task"])
        if not scaled or config["train"]["scale_inputs"] == "always":
            return False
        for layer in (layer for layer in layers_of(core) if isinstance(layer, EXACT)):
            raise ConfigError(
                f"The {name} has {type(layer).__name__}, which needs the data's exact values, and "
                f"task={self._task} scales them. Set data.normalize=false."
            )
        return why_raw(core, inputs) is not None
