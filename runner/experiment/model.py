"""Makes the configured model's builder, which may start from an origin's network and weights."""

import inspect
import math
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import keras
import numpy as np

from runner import own_code
from runner.config import Config, for_role, is_users
from runner.data.dataset import Spec
from runner.errors import ConfigError, listed
from runner.experiment import components, edits, hub, origin, pretrained
from runner.gradients.device import on_gpu
from runner.gradients.role import Role, layers_of
from runner.nn import frozen, lora
from runner.nn import hub as hub_layers
from runner.nn.lookups import check_looks_back
from runner.nn.network import Builder, Network, overridden
from runner.runs.run import Run

FIT_METHODS = ("train_step", "test_step", "compute_loss", "compute_metrics")


def builder(config: Config, spec: Spec) -> tuple[Builder, Spec, bool]:
    """The builder, the data's description, and whether its scaling holds whatever the layers.

    A built-in model expects scaled inputs, and a run's network what it was trained on.
    """
    node, always_scale = config["model"], config["train"]["scale_inputs"] == "always"
    if node.get("_hub_"):
        return lambda _, outputs: _from_hub(node, spec, outputs), spec, True
    if not node.get("_pretrained_"):
        always_scale |= not is_users(node)
        return lambda shape, outputs: _for_data(config, spec, shape, outputs), spec, always_scale
    if spec.predicts == "tokens":
        raise ConfigError(
            "model=pretrained fine-tunes classifiers and regressors. To go on training a model of "
            "sequences, use `runner resume` or `runner fork`."
        )
    found = origin.find(config)
    if "architecture" in found.record:
        fed = spec if always_scale else pretrained.unstandardized(spec)
        network, known = pretrained.from_file(found, node["code"], fed)
        check_runs_as_written(network, config)
    else:
        (network, known), always_scale = _from_run(found, config), True
    build, spec = pretrained.adapted(network, known, spec, node["head"], tell="_run_" not in node)
    if not config["train"]["keras_semantics"]:
        frozen.unfreeze_all(network)
    elif found.file:
        frozen.restart_adapters(network)
    groups = [g for g in for_role(config, "model")["groups"].values() if not g["frozen"]]
    patterns = [(group["match"], group["exclude"]) for group in groups]
    return lambda *shapes: frozen.unfrozen(build(*shapes), patterns), spec, always_scale


def may_take_steps(config: Config) -> bool:
    """Whether the task would let a model train by its own `train_step`."""
    is_supervised = config["task"]["_target_"] == "runner.tasks.supervised.Supervised"
    is_new = not config["model"].get("_pretrained_")
    return is_supervised and is_new and config["train"]["keras_semantics"]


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
        for layer in role.layers:
            if isinstance(layer, keras.layers.Normalization):
                layer.finalize_state()  # It computes with copies of its weights.


def restore_first_weights(roles: Mapping[str, Role], first: dict[int, np.ndarray]) -> None:
    """Note new variables' values in `first`, and put back those of variables seen before.

    A builder may return layers that it keeps, and a sweep's job must not start from the last one's.
    Nor must what the last one's groups froze stay frozen.
    """
    for role in roles.values():
        role.undo_freezing()
    for weight in (weight for role in roles.values() for weight in role.weights.values()):
        if id(weight) in first:
            weight.assign(first[id(weight)])
        else:
            first[id(weight)] = weight.numpy()
            weakref.finalize(weight, first.pop, id(weight))


def built(node: Config, shape: Any, outputs: Any, where: str = "model", **more: Any) -> keras.Model:
    """What a choice's builder returns for these shapes. `where` is the choice's config key."""
    if not is_users(node) and (isinstance(shape, dict) or isinstance(outputs, dict)):
        raise ConfigError(
            f"{where}={node['kind']} has one input and one output, and the data has a dictionary "
            "of them. Use a model of your own: model=file model.path=net.py:build"
        )
    if "_run_" in node and not is_users(node) and node.get("weights") != "imagenet":
        node = node | {"weights": None}  # The checkpoint replaces a file that may be gone by now.
    model = components.call(node, where, shape, outputs, **more)
    if not isinstance(model, keras.Model):
        raise ConfigError(
            f"{components.name_of(node)} returned {type(model).__name__}. Return a keras.Model."
        )
    return model


def asked(node: Config, where: str, **offered: Any) -> dict[str, Any]:
    """What a builder asks for by naming it as a parameter, unless the config gives that."""
    parameters = inspect.signature(components.locate(node, where)).parameters
    wanted = parameters.keys() - node.keys()
    return {name: value for name, value in offered.items() if name in wanted and value is not None}


def check_runs_as_written(model: keras.Model, config: Config, may_step: bool = False) -> None:
    """Refuse a model of which training would ignore a part, or that would ignore `precision`."""
    for layer in (layer for layer in layers_of(model) if getattr(layer, "stateful", False)):
        raise ConfigError(
            f"The layer {layer.name} is stateful, so each batch must continue the one before, and "
            "batches are shuffled. Remove stateful=True, and make each example a whole sequence."
        )
    if not config["train"]["keras_semantics"]:
        return
    ignored = ["predict_step", *(() if may_step else FIT_METHODS)]
    if own := overridden(model, ignored):
        raise ConfigError(
            f"{type(model).__name__} overrides {listed(own)}, which would never be called here. "
            "Move that into call, a loss or a task of your own, or use runner.fit."
        )
    if model.compiled and not may_step:
        raise ConfigError(
            f"The model is compiled, which task={config['task']['kind']} would ignore. Remove "
            "compile(), or load it with compile=False, and choose with optimizer=."
        )
    wanted = config["precision"]["_policy_"]
    layers = (layer for layer in layers_of(model) if not isinstance(layer, keras.Model))
    found = {layer.dtype_policy.name for layer in layers if layer.weights}
    if found and wanted not in found and any("mixed" in name for name in (wanted, *found)):
        raise ConfigError(
            f"precision={config['precision']['kind']} would not apply, as the model's layers were "
            f"made for {listed(sorted(found))}. Make them inside the builder without a dtype, or "
            "choose their precision."
        )


def _for_data(config: Config, spec: Spec, shape: Any, outputs: Any) -> keras.Model:
    node, continues = config["model"], spec.predicts == "tokens"
    each_step = (*shape, outputs) if continues else None
    cudnn = None if is_users(node) else not config["deterministic"] and on_gpu()
    more = asked(node, "model", vocabulary=spec.vocabulary, output_shape=each_step, cudnn=cudnn)
    is_text = (spec.encoding or {}).get("kind") == "text"
    if (continues or is_text) and not is_users(node) and "vocabulary" not in more:
        raise ConfigError(
            f"model={node['kind']} doesn't take sequences of tokens. "
            "Choose model=gru, model=lstm or model=transformer."
        )
    if spec.positions and not is_users(node):  # It has one flat output.
        outputs *= math.prod(spec.positions)
    model = built(node, shape if isinstance(shape, dict) else tuple(shape), outputs, **more)
    if is_users(node):
        check_runs_as_written(model, config, may_take_steps(config))
        if continues:
            check_looks_back(model, shape, outputs)
    return model


def _from_hub(node: Config, spec: Spec, outputs: Any) -> keras.Model:
    record = hub.record(node)
    if spec.inputs or spec.heads or spec.positions:
        raise ConfigError("model=hub takes one text or image, and gives classes or numbers for it.")
    if "images" in record and not spec.black_and_white:
        raise ConfigError(
            f"{node['name']} takes images whose pixels are scaled to [0, 1]. Use data=images, "
            "with data.normalize=true."
        )
    network = hub_layers.backbone(record, None if "_run_" in node else hub.weights(node))
    if node["lora"]:
        lora.adapt(network, node["lora"])
    if node["freeze"]:
        network.trainable = False
    if spec.predicts == "tokens":
        return hub_layers.language_model(network)
    return hub_layers.with_head(network, record, spec, outputs)


def _from_run(found: origin.Origin, config: Config) -> tuple[keras.Model, Spec]:
    record = found.record
    own_code.search_in(Path(record["project_dir"]))
    train = record.get("train") or {"keras_semantics": False, "scale_inputs": "always"}
    then = config | {"model": record["model"], "train": train, "groups": {}, "roles": {}}
    build, spec, always_scale = builder(then, Spec.from_json(record["spec"]))
    network = Network(
        build, spec, always_scale=always_scale, keras_semantics=train["keras_semantics"]
    )
    if found.checkpoint:
        assign({"model": Role(network.core)}, found.checkpoint.state)
        edits.check_origin(network, found.checkpoint, Run(record["source"]), config)
    return network.core, network.spec
