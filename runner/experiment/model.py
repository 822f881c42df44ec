"""Makes the configured model's builder, which may start from an origin's network and weights."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import keras
import numpy as np

from runner import own_code
from runner.config import Config, is_users
from runner.data.dataset import Spec
from runner.errors import ConfigError
from runner.experiment import components, origin, pretrained
from runner.gradients.role import Role, layers_of
from runner.nn.lookups import check_looks_back
from runner.nn.network import Network

Builder = Callable[[Any, Any], keras.Model]


def builder(config: Config, spec: Spec) -> tuple[Builder, Spec]:
    """The builder, and the data's description with the scaling that the weights are used to."""
    node = config["model"]
    if not node.get("_pretrained_"):
        return lambda shape, outputs: _for_data(node, spec, shape, outputs), spec
    if spec.predicts == "tokens":
        raise ConfigError(
            "model=pretrained fine-tunes classifiers and regressors. To go on training a model of "
            "sequences, use `runner resume` or `runner fork`."
        )
    found = origin.find(config)
    if "architecture" in found.record:
        network, known = pretrained.from_file(found, node["code"], spec)
    else:
        network, known = _from_run(found, config)
    return pretrained.adapted(network, known, spec, node["head"], tell="_run_" not in node)


def assign(roles: Mapping[str, Role], state: Mapping[str, np.ndarray]) -> None:
    """Give the roles a checkpoint's weights, or their averages where it kept those."""
    for name, role in roles.items():
        for path, weight in role.weights.items():
            value = state.get(f"{name}/average/{path}", state.get(f"{name}/weights/{path}"))
            if value is None or value.shape != weight.shape:
                raise ConfigError(
                    f"The checkpoint has no {path} of shape {weight.shape}. "
                    "Go back to the model code that made the run."
                )
            weight.assign(value)
        _refresh(role.layers)


def built(node: Config, shape: Any, outputs: Any, where: str = "model", **more: Any) -> keras.Model:
    if not is_users(node) and (isinstance(shape, dict) or isinstance(outputs, dict)):
        raise ConfigError(
            f"{where}={node['kind']} has one input and one output, and the data has a dictionary "
            "of them. Use a model of your own: model=file model.path=net.py:build"
        )
    # A run's checkpoint replaces a weights file, which may be gone by now.
    spared = "_run_" in node and not is_users(node) and node.get("weights") != "imagenet"
    shape = shape if isinstance(shape, dict) else tuple(shape)
    node = node | {"weights": None} if spared else node
    model = components.call(node, where, shape, outputs, **more)
    if not isinstance(model, keras.Model):
        raise ConfigError(
            f"{components.name_of(node)} returned {type(model).__name__}. Return a keras.Model."
        )
    for layer in (layer for layer in layers_of(model) if getattr(layer, "stateful", False)):
        raise ConfigError(
            f"The layer {layer.name} is stateful, so each batch must continue the one before, and "
            "batches are shuffled. Remove stateful=True, and make each example a whole sequence."
        )
    return model


def asked(node: Config, where: str, **offered: Any) -> dict[str, Any]:
    """What a builder asks for by naming it as a parameter, unless the config gives that."""
    parameters = inspect.signature(components.locate(node, where)).parameters
    wanted = parameters.keys() - node.keys()
    return {name: value for name, value in offered.items() if name in wanted and value is not None}


def _for_data(node: Config, spec: Spec, shape: Any, outputs: Any) -> keras.Model:
    continues = spec.predicts == "tokens"
    each_step = (*shape, outputs) if continues else None
    more = asked(node, "model", vocabulary=spec.vocabulary, output_shape=each_step)
    is_text = (spec.encoding or {}).get("kind") == "text"
    if (continues or is_text) and not is_users(node) and "vocabulary" not in more:
        raise ConfigError(
            f"model={node['kind']} doesn't take sequences of tokens. "
            "Choose model=gru, model=lstm or model=transformer."
        )
    model = built(node, shape, outputs, **more)
    if continues and is_users(node):
        check_looks_back(model, shape, outputs)
    return model


def _from_run(found: origin.Origin, config: Config) -> tuple[keras.Model, Spec]:
    record = found.record
    own_code.search_in(Path(record["project_dir"]))
    network = Network(*builder(config | {"model": record["model"]}, Spec.from_json(record["spec"])))
    if found.checkpoint:
        assign({"model": Role(network.core)}, found.checkpoint.state)
    return network.core, network.spec


def _refresh(layers: Iterable[keras.Layer]) -> None:
    for layer in layers:
        if isinstance(layer, keras.layers.Normalization):
            layer.finalize_state()  # It computes with copies of its weights.
