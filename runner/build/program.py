"""Assembles a task, its updaters and the compiled loop around them."""

import contextlib
import inspect
import logging
import re
from collections.abc import Callable, Iterator, Mapping

import keras
import tensorflow as tf

from runner.build import components, model
from runner.build.data import terms_for
from runner.build.networks import Networks
from runner.build.runtime import Runtime
from runner.build.updater import UpdaterBuilder
from runner.config import Config, for_role
from runner.data.dataset import Spec, Split
from runner.errors import ConfigError, listed, suggest
from runner.gradients.role import by_path
from runner.loop.program import Mode, Program
from runner.store.run import Run
from runner.tasks.objective import Objective
from runner.tasks.task import Context, Task

log = logging.getLogger(__name__)


def build_task(config: Config, spec: Spec, splits: Mapping[str, Split]) -> Task:
    def objective(head: str | None = None) -> Objective:
        terms = {
            name: (node["weight"], _loss(node)) for name, node in terms_for(config, head).items()
        }
        return Objective(terms, spec.heads[head] if spec.heads and head else spec)

    # Only the first job imports a user's module, so that must not draw from the job's seed.
    named = {f"networks.{name}": node for name, node in config["networks"].items()}
    for where, node in {"task": config["task"], "model": config["model"], **named}.items():
        if where == "task" or node.get("_target_"):
            components.locate(node, where)
    networks = Networks(config)
    with _fresh_keras(config):
        build, spec = model.builder(config, spec)
        context = Context(
            spec,
            splits,
            batch_size=config["train"]["batch_size"] * config["train"]["accumulate"],
            model=build,
            network=networks,
            objective=objective,
            eager=config["compile"] == "eager",
        )
        task: Task = components.bound(config["task"], "task")(context)
    networks.check_all_built()
    if "_run_" in config["model"]:  # Its origin was not read, and tracing copies some weights.
        model.assign(task.roles, Run(config["model"]["_run_"]).checkpoints.select("last").state)
    return task


def build_program(config: Config, task: Task, runtime: Runtime) -> Program:
    """`config` must be planned. Nothing is traced yet."""
    for name in config["roles"].keys() - task.roles.keys():
        raise ConfigError(
            f"task={config['task']['kind']} has no role {name}. {suggest(name, task.roles)}"
        )
    variables = (
        v for role in task.roles.values() for network in role.networks for v in network.variables
    )
    seeds = [v for v in by_path(variables).values() if v.name == "seed_generator_state"]
    settings = {"seed": tf.Variable(config["seed"], dtype=tf.int64, trainable=False)}
    updaters = {}
    for name, role in task.roles.items():
        builder = UpdaterBuilder(name, role, for_role(config, name))
        updaters[name] = builder.build(seeds, runtime.replicas)
        settings |= builder.settings
    return Program(task, updaters, settings, _mode(config, task, runtime), runtime.replicas)


def rehearse(program: Program, config: Config) -> None:
    """Compile the program, and say what that shows."""
    try:
        program.rehearse()
    except (tf.errors.InvalidArgumentError, tf.errors.UnimplementedError) as error:
        if program.mode != "xla":
            raise
        if config["compile"] == "xla":
            said = " ".join(error.message.split())
            lacking = re.search(r"No registered '(\w+)' OpKernel", said)
            reason = f"it lacks the operation {lacking[1]}" if lacking else said[:300]
            raise ConfigError(
                f"XLA can't compile this step: {reason}. Use compile=auto or compile=graph."
            ) from None
        program.compile("graph")
        program.rehearse()
    for updater in program.updaters.values():
        if unreached := [path for path in updater.params if path not in updater.reached]:
            log.warning(
                "These variables get no gradient, and are left alone: %s.", listed(unreached)
            )


def _loss(node: Config) -> Callable[..., tf.Tensor]:
    """Keras's losses expect probabilities unless they are told, and here a loss is given logits."""
    target = components.locate(node, "loss")
    asked = inspect.signature(target).parameters
    told = {"from_logits": True} if "from_logits" in asked else {}
    loss = components.bound(node, "loss", without=("weight",), **told)
    if inspect.isclass(target):
        components.check_call(loss, node, "loss")
        return loss()
    offered = dict.fromkeys(asked.keys() & {"sample_weight", "spec"})
    components.check_call(loss, node, "loss", "y", "prediction", **offered)
    return loss


def _mode(config: Config, task: Task, runtime: Runtime) -> Mode:
    """A fixed rule and never a timing, because the mode changes the last bits."""
    if config["compile"] != "auto":
        return config["compile"]
    layers = [layer for role in task.roles.values() for layer in role.layers]
    convolves = any(hasattr(layer, "kernel_size") for layer in layers)
    # On a CPU, convolutions are many times slower inside an XLA loop.
    slow = convolves and "CPU" in runtime.device
    return "graph" if slow or config["strategy"]["kind"] != "single" else "xla"


@contextlib.contextmanager
def _fresh_keras(config: Config) -> Iterator[None]:
    """Make layer names, initial weights and precision independent of what was built before."""
    callers_policy = keras.config.dtype_policy()
    keras.utils.clear_session(free_memory=False)
    keras.utils.set_random_seed(config["seed"])
    keras.config.set_dtype_policy(config["precision"]["_policy_"])
    try:
        yield
    finally:
        keras.config.set_dtype_policy(callers_policy)
