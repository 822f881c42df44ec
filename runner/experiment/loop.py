"""Builds a task's updaters and the compiled loop around them."""

import logging

import keras
import tensorflow as tf

from runner.config import Config, for_role
from runner.errors import ConfigError, listed, suggest
from runner.experiment import own_step
from runner.experiment.runtime import Runtime
from runner.experiment.updater import UpdaterBuilder
from runner.gradients.role import seed_states
from runner.keras_fit.task import OwnStep
from runner.tasks.task import Task
from runner.training.loop import CompiledLoop, Mode, xla_refusal

log = logging.getLogger(__name__)


def build_loop(config: Config, task: Task, runtime: Runtime) -> CompiledLoop:
    """Return the loop for a planned config. Nothing is traced yet."""
    if isinstance(task, OwnStep):
        return own_step.build_loop(config, task, _mode(config, task, runtime))
    for name in config["roles"].keys() - task.roles.keys():
        raise ConfigError(
            f"task={config['task']['kind']} has no role {name}. {suggest(name, task.roles)}"
        )
    seeds = seed_states(task.roles.values())
    settings: dict[str, tf.Variable] = {}
    updaters = {}
    for name, role in task.roles.items():
        builder = UpdaterBuilder(name, role, for_role(config, name))
        updaters[name] = builder.build(seeds, runtime.replicas)
        settings |= builder.settings
    mode = _mode(config, task, runtime)
    loop = CompiledLoop(task, updaters, config["seed"], mode, runtime.replicas, settings)
    if config["callbacks"]:  # They may change a rate, so checkpoints must hold it.
        rates = {f"{name}/learning_rate": one.optimizers.rate for name, one in updaters.items()}
        loop.state.progress |= rates
    return loop


def warm_up(loop: CompiledLoop, config: Config) -> None:
    """Compile the loop, as a graph if XLA can't, and warn of variables that get no gradient."""
    try:
        loop.warm_up()
    except (tf.errors.InvalidArgumentError, tf.errors.UnimplementedError) as error:
        if loop.mode != "xla":
            raise
        if config["compile"] == "xla":
            raise xla_refusal(error) from None
        loop.compile("graph")
        loop.warm_up()
    for updater in loop.updaters.values():
        if unreached := [path for path in updater.params if path not in updater.reached]:
            log.warning(
                "These variables get no gradient, and are left alone: %s.", listed(unreached)
            )
    groups = [group for one in loop.updaters.values() for group in one.optimizers.groups.values()]
    if (lazy := [g for g in groups if g.lazy]) and not any(g.updated_by_rows for g in lazy):
        log.warning("optimizer.lazy has no effect, as it trains no embedding.")


def _mode(config: Config, task: Task, runtime: Runtime) -> Mode:
    """A fixed rule and never a timing, because the mode changes the last bits."""
    if config["compile"] != "auto":
        return config["compile"]
    layers = [layer for role in task.roles.values() for layer in role.layers]
    if "CPU" in runtime.device:  # Convolutions are many times slower inside an XLA loop.
        slow = any(hasattr(layer, "kernel_size") for layer in layers)
    else:  # XLA has no cuDNN, and its deterministic scatter may go a row at a time.
        embeds = any(isinstance(layer, keras.layers.Embedding) for layer in layers)
        slow = (embeds and config["deterministic"]) or not all(x.supports_jit for x in layers)
    slow |= "_hub_" in config["model"]  # XLA would pad each batch of text to the full length.
    return "graph" if slow or config["strategy"]["kind"] != "single" else "xla"
