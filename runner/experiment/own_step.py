"""Builds the task and the loop for a model that trains by Keras's step or by its own.

What `compile` chose stands in for a default of the config, and is then recorded there.
"""

from dataclasses import replace
from typing import Any

import keras
import numpy as np
from keras.src.trainers.compile_utils import CompileLoss

from runner.config import OFFERED, Config, for_role, loss_terms, options, role_views
from runner.config.catalog import built_in
from runner.data.dataset import Spec
from runner.errors import ConfigError, listed, suggest
from runner.experiment import components
from runner.experiment.data import for_loss, terms_for
from runner.experiment.model import FIT_METHODS
from runner.experiment.updater import UpdaterBuilder
from runner.gradients.role import Role
from runner.keras_fit.loss import ConfiguredLoss
from runner.keras_fit.optimizers import become, held_optimizers, inner_of, with_options
from runner.keras_fit.task import OwnStep, OwnStepLoop, ScoredOwnStep
from runner.keras_fit.updater import KerasUpdater, role_of
from runner.nn.activations import plain
from runner.nn.keras_losses import Expects, expects
from runner.nn.network import NeedsClasses, lone, named_heads, overridden, with_heads
from runner.nn.objective import KerasLoss, Objective
from runner.tasks.task import Context
from runner.training.loop import Mode

_ANY_LOSS = "keras.losses.Loss"
_THE_MODELS = ("compiled", "none")


class OtherTargets(Exception):
    """The config now has a loss that encodes the targets otherwise, so they must be read again."""


def why_needed(config: Config, context: Context, model: keras.Model) -> str | None:
    """Return why the runner's own step can't train this model, if it can't."""
    if own := overridden(model, FIT_METHODS):
        return f"the model has its own {listed(own)}"
    if model.compiled:
        return "the model is compiled"
    if any(term["kind"] in _THE_MODELS for term in loss_terms(config).values()):
        raise ConfigError(
            f"loss={config['loss']['kind']} leaves the loss to the model, which is not compiled "
            "and has no train_step or compute_loss. Choose another loss."
        )
    # A loss that is a layer must be made only once, or its variables would get other paths.
    targets = (components.locate(term, "loss") for term in loss_terms(config).values())
    if any(isinstance(target, type) and issubclass(target, keras.Layer) for target in targets):
        return None
    objectives = (context.objective(head) for head in named_heads(context.spec))
    return "the loss is of a whole batch" if any(one.whole_batch for one in objectives) else None


def build_task(config: Config, context: Context, model: keras.Model, why: str) -> OwnStep:
    """Return the task, and settle `loss` and `optimizer` in the config."""
    _refuse_idle(config, model, why)
    was_compiled = model.compiled and not getattr(model, "_compiled_for_run", False)
    terms = loss_terms(config).values()
    is_guessed = all(term.get("_guessed_") and term["kind"] != "compiled" for term in terms)
    is_open = all(term["_target_"] == _ANY_LOSS and "_predicts_" not in term for term in terms)
    if was_compiled and (is_guessed or is_open):
        _record_loss(config, model, context.spec)
    is_models = all(term["kind"] in _THE_MODELS for term in loss_terms(config).values())
    heads = {} if is_models else named_heads(context.spec)
    objectives = {head: context.objective(head) for head in heads}

    own_form = next((one.own_form for one in objectives.values() if one.own_form), None)
    task = _task(
        config, context, model, needs_heads=bool(heads) and not is_guessed, own_form=own_form
    )
    if was_compiled and isinstance(task, ScoredOwnStep):  # Otherwise own code may read the labels.
        task.numbered = [
            name
            for name, output in task.outputs.items()
            if not _takes_labels(terms_for(config, name), output.spec)
        ]
    if not held_optimizers(model):
        keras.Model.compile(model, _optimizer(config["optimizer"]))
        model._compiled_for_run = True
    elif not model.compiled:
        keras.Model.compile(model, None)
    vars(model).pop("_compile_config", None)  # So that an export needs no loss or optimizer.
    if own_form:
        _set_loss(model, own_form, config["loss"].get("weight"))
    elif heads and isinstance(task, ScoredOwnStep):
        soft = for_loss(config)["soft_labels"]
        losses = {
            name: ConfiguredLoss(one, task.outputs[name], soft, name in task.numbered)
            for name, one in objectives.items()
        }
        _set_loss(model, lone(losses))
        task.must_use_loss = not (is_guessed or "_run_" in config["data"])
    elif heads:
        config["loss"] = built_in().option("loss", "compiled")
    _settle_optimizers(config, model)
    task.start()
    task.notes = {**task.notes, "step": f"the model's, since {why}"}
    return task


def build_loop(config: Config, task: OwnStep, mode: Mode) -> OwnStepLoop:
    """Return the loop for a planned config. `mode` is what another task would have."""

    def updater(name: str, role: Role | None, optimizer: keras.Optimizer) -> KerasUpdater:
        vars(optimizer).setdefault("_first_state", [v.numpy() for v in optimizer.variables])
        view = for_role(config, name)
        return UpdaterBuilder(name, role or role_of(optimizer), view).around(optimizer)

    if config["compile"] == "xla" and task.varies:
        raise ConfigError(
            "XLA needs batches of one size, and a model's own step gets a short last one. Use "
            "compile=auto, or a train.batch_size that divides the number of training examples."
        )
    if config["compile"] == "auto" and (task.context.eager or task.varies or not task.roles):
        mode = "eager" if task.context.eager else "graph"
    loop = OwnStepLoop(task, updater, config["seed"], mode)
    known = [*loop.updaters, *(() if task.roles else held_optimizers(task.network))]
    for name in config["roles"].keys() - known:
        raise ConfigError(f"The model's step has no role {name}. {suggest(name, loop.updaters)}")
    return loop


def _task(
    config: Config, context: Context, model: keras.Model, needs_heads: bool, own_form: Any
) -> OwnStep:
    """One that scores predictions, unless the model's output doesn't fit the targets."""
    heads = {k: replace(v, target_scaling=None) for k, v in named_heads(context.spec).items()}
    spec = with_heads(context.spec, heads)
    context = replace(
        context,
        spec=spec,
        model=lambda *_: plain(model),
        objective=lambda head: Objective({}, heads[head]),
        eager=context.eager or (config["compile"] == "auto" and model.run_eagerly),
    )
    needs_heads = needs_heads and not own_form
    try:
        if own_form or spec.predicts == "nothing" or not overridden(model, ["call"]):
            raise ConfigError(
                "The model makes no prediction of each target, so remove the keys loss, metrics "
                "and data.class_weight."
            )
        scored = ScoredOwnStep(context, model)
        losses = _compiled_losses(model, spec) if model.compiled and not needs_heads else {}
        if needs_heads or not any(
            output.estimates_labels or (name in losses and losses[name].estimates_labels(output))
            for name, output in scored.outputs.items()
        ):
            return scored
    except ConfigError as error:
        if isinstance(error, NeedsClasses) and "int" in heads[error.head].target_dtype:
            raise
        if needs_heads or config["metrics"] or context.class_weight != "none":
            raise
    return OwnStep(context, model)


def _refuse_idle(config: Config, model: keras.Model, why: str) -> None:
    """Refuse the keys that need the runner to take the gradient, or to own the optimizer."""
    precision = config["precision"]
    usual = options(built_in().options("precision").get(precision["kind"]) or precision)
    idle = {
        "train.accumulate": config["train"]["accumulate"] > 1,
        "strategy": config["strategy"]["kind"] != "single",
        "A key of precision": options(precision) != usual,
    }
    for prefix, view in role_views(config):
        idle |= {
            prefix + key: view[key] for key in ("penalties", "constraints", "groups", "no_decay")
        }
        idle[f"{prefix}average.decay"] = view["average"]["decay"]
        idle[f"{prefix}clip=per_example"] = view["clip"].get("_per_example_")
    for key in (key for key in idle if idle[key]):
        raise ConfigError(
            f"{key} needs the runner's own step, and this run takes Keras's, since {why}. "
            "Remove the key, or use a plain, uncompiled model and a loss for each example."
        )
    if any(inner_of(one).use_ema for one in held_optimizers(model).values()):
        raise ConfigError("An optimizer's use_ema needs the end of a fit. Use runner.fit.")


def _record_loss(config: Config, model: keras.Model, spec: Spec) -> None:
    """Put the compiled loss in the config, where it decides how the targets are encoded."""
    losses, terms, differs = _compiled_losses(model, spec), {}, False
    for name, head in named_heads(spec).items():
        known = losses.get(name)
        terms[name] = built_in().option("loss", "compiled") | {"_guessed_": True}
        wanted = known.expects.predicts if known else None
        if known and wanted and not (wanted == "flags" and len(head.classes or ()) > 2):
            terms[name] |= {"_target_": known.target, "ignore_class": known.ignore_class}
            differs |= (wanted, known.ignore_class) != (head.predicts, head.ignore_class)
    summed = built_in().option("loss", "sum") | {"terms": terms}
    config["loss"] = terms.get("", summed)
    if differs:
        raise OtherTargets


def _compiled_losses(model: keras.Model, spec: Spec) -> dict[str, KerasLoss]:
    given = getattr(model, "loss", None)
    if isinstance(given, list | tuple):
        names = getattr(model, "output_names", ()) if spec.heads else [""]
        given = dict(zip(names, given, strict=False))
    losses = {k: given.get(k) if isinstance(given, dict) else given for k in named_heads(spec)}
    return {
        name: KerasLoss(keras.losses.get(loss))
        for name, loss in losses.items()
        if loss and loss not in ("ce", "crossentropy")
    }


def _takes_labels(terms: Config, head: Spec) -> bool:
    """Whether the source's labels have a meaning in Keras: to own code, or -1 and 1 to a hinge."""
    targets = [term["_target_"] for term in terms.values()]
    are_hinges = all(expects(target) == Expects("flags", "scores") for target in targets)
    return _ANY_LOSS in targets or (are_hinges and head.classes == [-1, 1])


def _set_loss(model: keras.Model, loss: Any, weight: float | None = None) -> None:
    names = getattr(model, "output_names", None)
    model.loss, model._compile_loss = loss, CompileLoss(loss, weight, output_names=names)


def _settle_optimizers(config: Config, model: keras.Model) -> None:
    held = held_optimizers(model)
    nodes = {}
    for name, outer in held.items():
        name, optimizer = name if len(held) > 1 else "model", inner_of(outer)
        # A builder may return a model that it keeps, and a sweep's job must start as the first did.
        for variable, first in zip(
            outer.variables, vars(outer).get("_first_state", ()), strict=False
        ):
            if variable is not optimizer._learning_rate:
                variable.assign(first)
        node, own = for_role(config, name)["optimizer"], _node_of(optimizer)
        is_ours = getattr(model, "_compiled_for_run", False)
        if OFFERED in node and not is_ours:  # No optimizer was chosen, but some keys may be.
            given = options(node, without=tuple(node[OFFERED]))
            for key in given.keys() - own.keys():
                raise ConfigError(
                    f"The model's {own['kind']} has no {key}. {suggest(key, options(own))}"
                )
            node = own | given
            if "learning_rate" in given and callable(optimizer._learning_rate):
                node["_constant_"] = True  # Even if the schedule starts at that very rate.
        changes = {k: v for k, v in options(node, without=("lazy",)).items() if own.get(k) != v}
        changes |= {"learning_rate": node["learning_rate"]} if "_constant_" in node else {}
        if is_ours or node["_target_"] != own["_target_"]:
            become(outer, _optimizer(node))
        elif changes and (new := with_options(optimizer, changes)):
            become(outer, new)
        nodes[name] = node
    if len(nodes) == 1 and "optimizer" not in config["roles"].get("model", {}):
        config["optimizer"] = nodes["model"]
    else:
        own = {name: config["roles"].get(name, {}) | {"optimizer": n} for name, n in nodes.items()}
        config["roles"] = config["roles"] | own


def _optimizer(node: Config) -> keras.Optimizer:
    return components.call(node, "optimizer", without=("lazy",))


def _node_of(optimizer: keras.Optimizer) -> Config:
    """A live optimizer as the built-in choice of its class, if there is one."""
    kind, module = type(optimizer).__name__, type(optimizer).__module__
    target = f"keras.optimizers.{kind}" if module.startswith("keras.") else f"{module}.{kind}"
    node = built_in().options("optimizer").get(kind.lower(), {})
    if node.get("_target_") != target:
        node = {"kind": kind.lower(), "_target_": target, **built_in().shared("optimizer")}
    node |= {key: getattr(optimizer, key) for key in options(node) if hasattr(optimizer, key)}
    return node | {"learning_rate": float(str(np.float32(optimizer.learning_rate)))}
