"""Combinations of valid values that can't work."""

from collections.abc import Iterator

from runner.config import (
    AUTO_RATE,
    Config,
    flatten,
    for_role,
    is_alone,
    is_unused,
    is_users,
    loss_terms,
    role_views,
)
from runner.errors import ConfigError


def refuse_impossible(config: Config) -> None:
    """Raise ConfigError for the first combination of values that can't work."""
    for reason in (*_task(config), *_run(config), *_rate(config)):
        raise ConfigError(reason)
    for prefix, view in role_views(config):
        for reason in _role(view):
            raise ConfigError(f"In {prefix[:-1]}: {reason}" if prefix else reason)


def _task(config: Config) -> Iterator[str]:
    task = config["task"]
    for group, idle in (("data", "none"), ("model", "none"), ("loss", "auto")):
        kind = config[group]["kind"]
        if is_unused(config, group) and kind != idle and not is_users(task):
            yield f"task={task['kind']} has no use for {group}={kind}. Choose {group}={idle}."
        if kind == idle == "none" and not (is_unused(config, group) or is_users(task)):
            yield f"task={task['kind']} needs {group}. `runner list {group}` shows the choices."
    on_numbers = task.get("_predicts_") not in (None, "tokens") and not is_users(task)
    if on_numbers and config["data"]["kind"] == "text" and not is_users(config["data"]):
        yield f"task={task['kind']} can't learn from text. Use task=sequence."
    if (model := config["model"]).get("_hub_"):
        if model["freeze"] and model["lora"]:
            yield "model.freeze trains the head alone, and model.lora adapters too. Choose one."
        if model["freeze"] and task.get("_predicts_") == "tokens":
            yield "A language model gets no new head for model.freeze to train. Use model.lora."
    if task["kind"] == "gan":
        if task["simultaneous"] and task["discriminator_updates"] > 1:
            yield "task.simultaneous updates each role once. Use task.discriminator_updates=1."
        bounded = task["gradient_penalty"] or for_role(config, "discriminator")["constraints"]
        if task["loss"] == "wasserstein" and not bounded:
            yield (
                "task.loss=wasserstein grows without limit unless the discriminator is bounded. "
                "Set task.gradient_penalty=10, or clip its weights as experiment=wgan does."
            )
    if task["kind"] in ("a3c", "ga3c") and not is_users(task):
        if not task["workers"]:
            yield f"task={task['kind']} needs task.workers=1 or more. task=a2c can do without."
        if config["strategy"]["kind"] == "multi_worker":
            yield f"task={task['kind']} has one learner. Use strategy=single or strategy=mirrored."
    if task["kind"] == "triplet" and config["train"]["batch_size"] < 3:
        yield "A triplet is three examples of one batch. Raise train.batch_size."


def _run(config: Config) -> Iterator[str]:
    strategy, terms = config["strategy"]["kind"], loss_terms(config)
    if (config["args"] or config["argv"]) and not config["script"]:
        yield "args and argv are passed to a script. Add script=FILE.py."
    if strategy != "single" and config["compile"] == "xla":
        yield (
            f"XLA can't compile a loop over the replicas of strategy={strategy}. Use compile=graph."
        )
    if strategy != "single" and ":" in config["device"]:
        yield (
            f"strategy={strategy} uses every visible GPU. Use device=gpu and CUDA_VISIBLE_DEVICES."
        )
    if config["script"] and config["task"]["kind"] != "fit":
        yield "A preset can't name a script. Give script= on the command line."
    if config["script"] and ":" in config["device"]:
        yield "A script places its own model. Choose its GPU with CUDA_VISIBLE_DEVICES."
    named = terms and all(term.get("_target_") for term in terms.values())
    if config["loss"]["kind"] == "sum" and not named:
        yield "A sum of losses needs named losses as its terms, such as 'loss=[mse,mae]'."
    exempting = [view for _, view in role_views(config) if view["no_decay"]]
    if exempting and not any(map(_decays, exempting)):
        yield "no_decay has no effect without weight decay. Set optimizer.weight_decay."
    for term in terms.values():
        if term["kind"] == "trimmed" and term["lower"] >= term["upper"]:
            yield "loss=trimmed keeps errors between two quantiles, so lower must be below upper."


def _rate(config: Config) -> Iterator[str]:
    flat, fix = flatten(config), "Give a number, or sweep over several."
    if auto := [key for key in flat if key.endswith(AUTO_RATE) and flat[key] == "auto"]:
        if not is_alone(config, 1) or config["task"]["kind"] == "gan":
            kind = config["task"]["kind"]
            yield f"{AUTO_RATE}=auto compares losses, and those of task={kind} needn't fall. {fix}"
        if auto != [AUTO_RATE] or any("optimizer" in own for own in config["roles"].values()):
            yield f"Only {AUTO_RATE} can be auto, and only if no role has its own optimizer. {fix}"


def _role(config: Config) -> Iterator[str]:
    per_example = config["clip"].get("_per_example_")
    if per_example and config["task"]["kind"] == "fit":
        yield (
            "clip=per_example needs each example's gradient, and a model's own step hands over "
            "their sum. Use clip=global_norm, or `runner train model=file`."
        )
    if per_example and is_users(config["clip"]):
        yield "clip=per_example limits each example's global norm, and takes no other _target_."
    for node in (config["task"], *loss_terms(config).values()):
        if node.get("_coupled_"):
            why = f"{node['kind']} compares the examples of a batch, so the batch can't be split."
            if config["train"]["accumulate"] > 1:
                yield f"{why} Use train.accumulate=1."
            if config["strategy"]["kind"] != "single":
                yield f"{why} Use strategy=single."
            if per_example:
                yield f"{why} Use clip=global_norm."
    for node in config["transforms"].values():
        if node.get("_per_example_") or not node.get("_target_"):
            yield f"{node['kind']} can't be a transform. Use clip={node['kind']}."
    for node in (config["clip"], *config["transforms"].values()):
        if node["kind"] == "value" and node["min"] == node["max"] == 0:
            yield "With min and max both 0, every gradient would be 0. Widen the range."
    for name, node in config["constraints"].items():
        if not is_users(node) and "max" in node and node.get("min", 0) >= node["max"]:
            yield f"constraints.{name}.max must be above {node.get('min', 0)}."
    for name, group in config["groups"].items():
        if group["match"] is None and group["exclude"] is None:
            yield f"The group {name} names no variables. Add groups.{name}.match=PATTERN."
        if group["frozen"] and (group["optimizer"] or group["lr_multiplier"] != 1):
            yield f"The group {name} is frozen, so it takes no optimizer or lr_multiplier."
    schedule = config["schedule"]
    if schedule["kind"] == "piecewise":
        boundaries, factors = schedule["boundaries"], schedule["factors"]
        if not factors or (boundaries is not None and len(factors) != len(boundaries) + 1):
            yield (
                "schedule=piecewise needs one more of schedule.factors than of schedule.boundaries."
            )
        if boundaries and boundaries != sorted(boundaries):
            yield "schedule.boundaries must be steps in rising order."


def _decays(config: Config) -> bool:
    optimizers = [config["optimizer"], *(group["optimizer"] for group in config["groups"].values())]
    keys = ("weight_decay", "adam_weight_decay")
    return any(is_users(node) or node.get(key) for node in optimizers if node for key in keys)
