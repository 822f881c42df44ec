"""Builds the configured task, with its model and loss."""

import contextlib
import inspect
from collections.abc import Callable, Iterator, Mapping

import keras
import tensorflow as tf

from runner.config import Config
from runner.data.dataset import Spec, Split
from runner.experiment import components, model
from runner.experiment.data import terms_for
from runner.experiment.networks import Networks
from runner.nn.objective import Objective
from runner.runs.run import Run
from runner.tasks.task import Context, Task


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
