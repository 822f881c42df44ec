"""Everything that training changes, by kind and by its name in a checkpoint."""

import hashlib
from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from runner.errors import ConfigError, listed
from runner.gradients.updater import Updater
from runner.gradients.variables import value_of
from runner.tasks.task import Task, other_variables

Arrays = Mapping[str, np.ndarray]

_HOST = "host/"
CALLBACKS = f"{_HOST}callbacks/"  # Their arrays are the trainer's to restore.


class State:
    """The state of a task and its updaters. A checkpoint holds every kind but `settings`.

    Attributes:
        learned: Weights and the state of optimizers and transforms. A skipped update keeps them.
        frozen: The weights that don't train, other than the statistics of layers that do.
        progress: What moves on whether or not an update is skipped, such as the loss scale.
        settings: Numbers that can change without compiling again, such as a learning rate.
        host: The feed, whose position and buffers are NumPy arrays.
    """

    def __init__(
        self, task: Task, updaters: Mapping[str, Updater], settings: Mapping[str, tf.Variable]
    ) -> None:
        self.learned: dict[str, tf.Variable] = {}
        self.frozen: dict[str, tf.Variable] = {}
        self.progress = {name: other.value for name, other in other_variables(task).items()}
        self.settings = settings
        self.host = task
        self._roles = [updater.role for updater in updaters.values()]
        for role, updater in updaters.items():
            frozen = {id(weight.value) for weight in updater.role.frozen}
            for name, variable in updater.learned.items():
                kind = self.frozen if id(variable) in frozen else self.learned
                kind[f"{role}/{name}"] = variable
            self.progress |= {f"{role}/{name}": v for name, v in updater.progress.items()}

    @property
    def variables(self) -> dict[str, tf.Variable]:
        """The variables that a checkpoint holds."""
        return self.learned | self.frozen | self.progress

    @property
    def trained(self) -> dict[str, tf.Variable]:
        """Those that steps change, and so a rescue takes back. A callback's rate stays."""
        named = self.learned | self.progress
        return {k: v for k, v in named.items() if k.partition("/")[2] != "learning_rate"}

    def snapshot(self) -> dict[str, np.ndarray]:
        """Return a copy of all that a checkpoint holds."""
        host = {_HOST + name: array for name, array in self.host.host_state().items()}
        return {name: value_of(variable) for name, variable in self.variables.items()} | host

    def restore(self, snapshot: Arrays) -> None:
        """Go back to a snapshot. One that doesn't fit is refused before anything changes."""
        variables, host = self.variables, host_part(snapshot)
        shapes = {name: tuple(variable.shape) for name, variable in variables.items()}
        saved = {k: array.shape for k, array in snapshot.items() if not k.startswith(_HOST)}
        if wrong := [name for name in shapes | saved if shapes.get(name) != saved.get(name)]:
            raise ConfigError(
                f"The checkpoint doesn't fit the model as it is built now, in: {listed(wrong, 4)}. "
                "Go back to the code and library versions that made the run."
            )
        for name, variable in variables.items():
            variable.assign(snapshot[name])
        self.host.restore_host_state({k.removeprefix(_HOST): v for k, v in host.items()})

    def not_finite(self, snapshot: Arrays) -> str | None:
        """Return the name of an array that training has made non-finite, if there is one."""
        changing = (k for k in snapshot if k not in self.frozen and not k.startswith(CALLBACKS))
        return next((name for name in changing if not np.isfinite(snapshot[name]).all()), None)

    def weights_sha256(self) -> str:
        """Return a hash of every role's weights, as they are and not averaged."""
        digest = hashlib.sha256()
        for role in self._roles:
            for weight in role.weights.values():
                digest.update(weight.numpy().tobytes())
        return digest.hexdigest()


def host_part(snapshot: Arrays) -> dict[str, np.ndarray]:
    """Return the arrays of a snapshot that belong to the feed."""
    names = (k for k in snapshot if k.startswith(_HOST) and not k.startswith(CALLBACKS))
    return {name: snapshot[name] for name in names}
