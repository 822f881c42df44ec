"""Builds the configured task, with its model and loss."""

import contextlib
import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import keras
import tensorflow as tf

from runner.config import Config, flatten, is_users
from runner.config.catalog import Catalog
from runner.data.dataset import Spec, Split
from runner.errors import ConfigError
from runner.experiment import components, model, own_step
from runner.experiment.data import ignored_class, terms_for, with_loss_chosen
from runner.experiment.metrics import build_metrics
from runner.experiment.networks import Networks
from runner.nn.network import input_shapes, output_sizes
from runner.nn.objective import KerasLoss, Objective
from runner.runs.run import Run
from runner.tasks.supervised import Supervised
from runner.tasks.task import Context, Task


def build_task(config: Config, spec: Spec, splits: Mapping[str, Split]) -> Task:
    """The task, as a fresh process would build it.

    If a user's task has no use for `model` or `loss`, that is recorded in the config.
    """
    used: set[str] = set()

    def objective(head: str | None = None) -> Objective:
        used.add("loss")
        nodes = terms_for(config, head)
        terms = {name: (node["weight"], _loss(node, config)) for name, node in nodes.items()}
        made = Objective(terms, spec.heads[head] if spec.heads and head else spec)
        if made.whole_batch and not (len(terms) == 1 and model.may_take_steps(config)):
            raise ConfigError(
                "A loss of a whole batch, such as one with reduction=sum, must be the only loss of "
                "task=supervised, on a model that isn't pretrained. Use a mean over examples."
            )
        return made

    def build_model(shape: Any, outputs: Any) -> keras.Model:
        used.add("model")
        return build(shape, outputs)

    # Only the first job imports a user's module, so that must not draw from the job's seed.
    named = {f"networks.{name}": node for name, node in config["networks"].items()}
    for where, node in {"task": config["task"], "model": config["model"], **named}.items():
        if where == "task" or node.get("_target_"):
            components.locate(node, where)
    with fresh_keras(config):
        build, spec, always_scale = model.builder(config, spec)
        networks = Networks(config, spec)
        context = Context(
            spec,
            splits,
            batch_size=config["train"]["batch_size"] * config["train"]["accumulate"],
            model=build_model,
            network=networks,
            objective=objective,
            eager=config["compile"] == "eager",
            always_scale=always_scale,
            keras_semantics=config["train"]["keras_semantics"],
            metrics=lambda head: build_metrics(config["metrics"], head),
            class_weight=config["data"].get("class_weight", "none"),
        )
        task = _task(config, context)
    networks.check_all_built()
    asked = {"metrics": config["metrics"], "data.class_weight": context.class_weight != "none"}
    for key in (key for key in asked if asked[key] and not isinstance(task, Supervised)):
        raise ConfigError(f"task={config['task']['kind']} has no use for {key}. Remove it.")
    used |= {"model"} if networks.built else set()
    if is_users(config["task"]):
        _mark_unused(config, spec, [key for key in ("model", "loss") if key not in used])
    if "_run_" in config["model"]:  # Its origin was not read, and tracing copies some weights.
        model.assign(task.roles, Run(config["model"]["_run_"]).checkpoints.select("last").state)
    return task


def _task(config: Config, context: Context) -> Task:
    if not model.may_take_steps(config):
        return components.bound(config["task"], "task")(context)
    network = context.model(input_shapes(context.spec), output_sizes(context.spec))
    if why := own_step.why_needed(config, context, network):
        return own_step.build_task(config, context, network, why)
    return components.bound(config["task"], "task")(replace(context, model=lambda *_: network))


def _mark_unused(config: Config, spec: Spec, unused: list[str]) -> None:
    """Refuse a choice that would do nothing. The defaults are recorded as unused."""
    task, catalog = config["task"], Catalog()
    defaults = {"model": catalog.option("model", "mlp"), "loss": catalog.option("loss", "auto")}
    chosen = with_loss_chosen(config | defaults | {"task": {}}, spec)
    for key in unused if config["train"]["keras_semantics"] else []:
        node = config[key]
        if node["kind"] not in ("none", "auto") and flatten(node, ".") != flatten(chosen[key], "."):
            asks = "context.model or context.network" if key == "model" else "context.objective"
            raise ConfigError(
                f"task={task['kind']} never calls {asks} in its constructor, so "
                f"{key}={node['kind']} and its keys would do nothing. Call it, or remove them."
            )
    config["task"] = task | {"_unused_": list(dict.fromkeys([*task.get("_unused_", ()), *unused]))}


def _loss(node: Config, config: Config) -> Callable[..., tf.Tensor]:
    """A term of the loss. One that has `from_logits` is told that it gets them."""
    target = components.locate(node, "loss")
    asked = inspect.signature(target).parameters
    told = {"from_logits": True} if "from_logits" in asked else {}
    # Whatever has the ignored label gets a weight of 0, which no function needs to know.
    handled = ignored_class(config, node) is not None or node["_target_"].startswith("runner.")
    without = ("weight", "ignore_class") if handled else ("weight",)
    loss = components.bound(node, "loss", without=without, **told)
    if inspect.isclass(target):
        components.check_call(loss, node, "loss")
        loss = loss()
    else:
        offered = dict.fromkeys(asked.keys() & {"sample_weight", "spec"})
        components.check_call(loss, node, "loss", "y", "prediction", **offered)
    is_keras = isinstance(loss, keras.losses.Loss) or node["_target_"].startswith("keras.")
    as_in_fit = is_keras and config["train"]["keras_semantics"]
    return KerasLoss(loss, numbered="_predicts_" in node) if as_in_fit else loss


@contextlib.contextmanager
def fresh_keras(config: Config) -> Iterator[None]:
    """Make layer names, initial weights and precision independent of what was built before."""
    callers_policy = keras.config.dtype_policy()
    keras.utils.clear_session(free_memory=False)
    keras.utils.set_random_seed(config["seed"])
    keras.config.set_dtype_policy(config["precision"]["_policy_"])
    try:
        yield
    finally:
        keras.config.set_dtype_policy(callers_policy)
