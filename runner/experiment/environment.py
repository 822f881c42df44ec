"""A task's environment in the place of data: checked and described before TensorFlow loads."""

from pathlib import Path
from typing import TYPE_CHECKING

from runner import own_code
from runner.config import Config
from runner.config.catalog import Catalog
from runner.data.dataset import Dataset, Split
from runner.errors import ConfigError, listed
from runner.experiment import origin, runtime
from runner.runs.run import Run

if TYPE_CHECKING:
    from runner.rl.environment import EnvFactory

_READ = (
    *("kind", "env", "time_limit", "stateful_wrappers", "potential"),
    *("demonstrations", "demonstration_episodes"),
)
_KINDS = {"discrete": "a Discrete", "continuous": "a float Box", "bounded": "a bounded float Box"}
_DEMONSTRATED_EPISODES = 10


def is_needed(config: Config) -> bool:
    """Whether the task has an environment: its `_actions_` list the spaces that it can handle."""
    return "_actions_" in config["task"]


def settings(config: Config) -> Config:
    """The task's keys that `load` depends on."""
    task = pinned(config)["task"]
    return {key: task.get(key) for key in _READ} if is_needed(config) else {}


def pinned(config: Config) -> Config:
    """The config with the expert's folder in place of a name, an id or `last`."""
    task = config["task"]
    if not (is_needed(config) and task.get("demonstrations")):
        return config
    path = Path(task["demonstrations"])
    if path.is_file() or path.suffix == ".npz":
        return config
    try:
        run = origin.run_at(config, "task", "demonstrations")
    except ConfigError as error:
        raise ConfigError(f"task.demonstrations needs an .npz file or a run. {error}") from None
    return config | {"task": task | {"demonstrations": str(run.dir)}}


def load(config: Config) -> Dataset:
    """Check the environment, and return its spec with any demonstrations as the split `train`."""
    from runner.rl.environment import EnvFactory, UnknownEnvironment, is_file, users_function
    from runner.rl.wrappers import refuse_stateful

    task = pinned(config)["task"]
    own_code.search_in(Path.cwd())
    try:
        factory = EnvFactory(task["env"], task["time_limit"])
    except UnknownEnvironment as error:
        raise ConfigError(
            f"{error} With Discrete actions it can train {_tasks_for('discrete')}, and with a Box "
            f"{_tasks_for('continuous', 'bounded')}."
        ) from None
    with factory.make() as env:
        spec, action_space = factory.spec, env.action_space
    kinds = factory.actions.kinds if factory.encoding["actions"] else ()
    if not set(kinds) & set(task["_actions_"]):
        able = _tasks_for(*kinds)
        raise ConfigError(
            f"task={task['kind']} needs {' or '.join(_KINDS[k] for k in task['_actions_'])} of "
            f"actions, and {task['env']} has {action_space}. "
            + (f"These tasks can handle it: {able}." if able else "No task can: wrap it in one.")
        )
    if not task.get("stateful_wrappers"):
        refuse_stateful(factory)
    if task["potential"]:
        users_function(task["potential"], "task.potential")
    fingerprint = {
        "environment": Path(task["env"]).name if is_file(task["env"]) else task["env"],
        "spaces": f"observations {spec.input_shape}, actions {action_space}",
        "time limit": f"{factory.encoding['time_limit']:,} steps",
    }
    if "demonstrations" not in task:
        return Dataset({}, spec, fingerprint)
    expert, source = _demonstrations(config | {"task": task}, factory)
    return Dataset({"train": expert}, spec, fingerprint | {"demonstrations": source})


def _tasks_for(*kinds: str) -> str:
    tasks = Catalog().options("task")
    return listed(name for name in tasks if set(tasks[name].get("_actions_", ())) & set(kinds))


def _demonstrations(config: Config, factory: "EnvFactory") -> tuple[Split, str]:
    """The expert's steps, and what tells them from any others."""
    from runner.rl import demonstrations

    source, episodes = config["task"]["demonstrations"], config["task"]["demonstration_episodes"]
    if source and not Run.holds(Path(source)):
        split = demonstrations.read(Path(source), factory)
        if episodes:
            raise ConfigError("A file's steps are all used. Remove task.demonstration_episodes.")
        return split, demonstrations.digest(split)
    episodes = episodes or _DEMONSTRATED_EPISODES
    if source:
        return _played_by(Run(Path(source)), episodes, config, factory)
    if not factory.name.startswith("CartPole"):
        raise ConfigError(
            f"Only CartPole has a scripted expert. For task.env={factory.name}, set "
            "task.demonstrations to an .npz file or an earlier run."
        )
    split = demonstrations.recorded(factory, demonstrations.balance_pole, episodes)
    return split, f"{episodes} episodes of the scripted expert"


def _played_by(run: Run, episodes: int, config: Config, factory: "EnvFactory") -> tuple[Split, str]:
    from runner.experiment.load import load_task, model_of
    from runner.rl import demonstrations

    step = run.checkpoint("best").step
    spec = origin.stored_spec(run)
    if not (is_needed(run.config) and factory.fits(spec)):
        raise ConfigError(
            f"{run.dir} holds no policy for the observations and actions of {factory.name}. "
            "Set task.env to that run's environment, or task.demonstrations to another run."
        )
    runtime.start(config)
    import tensorflow as tf

    model = model_of(load_task(run, step), run)
    expert = tf.function(lambda raw: model(raw, training=False), autograph=False)
    split = demonstrations.recorded(factory, expert, episodes)
    return split, f"{episodes} episodes of run {run.summary['run_id']} at step {step:,}"
