"""All that a model's own step changes, by its name in a checkpoint."""

import hashlib
from collections.abc import Mapping

import keras
import numpy as np
import tensorflow as tf

from runner.errors import ConfigError, listed
from runner.gradients.role import Role
from runner.gradients.variables import value_of
from runner.keras_fit.optimizers import value_variable, with_rates
from runner.keras_fit.step import TrainStep
from runner.training.state import Arrays

WEIGHTS = "weights/"


class ModelState:
    """The variables of a model, its optimizers and whatever else its step touches.

    They are named by position, since Keras numbers the layers of a model that is built again.
    """

    def __init__(self, step: TrainStep) -> None:
        self._step = step
        self._others: list[tf.Variable] | None = None
        self._waiting: dict[str, np.ndarray] = {}
        step.on_new_role = self._assign_waiting

    @property
    def variables(self) -> dict[str, tf.Variable]:
        """The variables that a checkpoint holds."""
        step, model = self._step, self._step.model
        named = {f"{WEIGHTS}{i}": value_variable(w) for i, w in enumerate(model.weights)}
        for role, updater in step.updaters.items():
            own = updater.optimizers.state | updater.chain.state | updater.progress
            named |= {f"roles/{role}/{name}": variable for name, variable in own.items()}
        if not (step.captured and self._others is not None):
            known = set(map(id, named.values()))
            found = [*step.seeds(), *(step.captured or model.metrics_variables)]
            found = list({id(v): v for v in map(value_variable, found)}.values())
            self._others = [variable for variable in found if id(variable) not in known]
        return named | {f"other/{i}": variable for i, variable in enumerate(self._others)}

    @property
    def frozen(self) -> list[str]:
        """The names of the weights that don't train."""
        model = self._step.model
        frozen = set(map(id, Role(model).frozen))
        return [f"{WEIGHTS}{i}" for i, weight in enumerate(model.weights) if id(weight) in frozen]

    @property
    def trained(self) -> dict[str, tf.Variable]:
        """The variables that a rescue takes back. Rates and an epoch's metrics stay."""
        step, frozen = self._step, set(self.frozen)
        rates = [r._learning_rate for u in step.updaters.values() for r in with_rates(u.optimizer)]
        staying = {id(value_variable(v)) for v in (*rates, *step.model.metrics_variables)}
        return {k: v for k, v in self.variables.items() if id(v) not in staying and k not in frozen}

    def snapshot(self) -> dict[str, np.ndarray]:
        """Return a copy of every variable."""
        return self._waiting | {name: value_of(v) for name, v in self.variables.items()}

    def restore(self, snapshot: Arrays) -> None:
        """Go back to a snapshot. One that doesn't fit is refused before anything changes."""
        variables = self.variables
        saved = {k: v for k, v in snapshot.items() if k.startswith((WEIGHTS, "roles/", "other/"))}
        # An eager step makes a role when it first applies that optimizer.
        late = {
            k
            for k in saved
            if k.startswith("roles/") and k.split("/")[1] not in self._step.updaters
        }
        if wrong := [
            getattr(variables.get(name), "name", name).removesuffix(":0")
            for name in saved.keys() - late
            if name not in variables
            or not variables[name].shape.is_compatible_with(saved[name].shape)
        ]:
            raise ConfigError(
                f"The checkpoint doesn't fit the model as it is built now, in: {listed(wrong, 4)}. "
                "Go back to the code and library versions that made the run."
            )
        self._waiting = saved
        self._assign_waiting()

    def not_finite(self, snapshot: Arrays) -> str | None:
        """Return the name of a trained weight that is not finite, if there is one."""
        paths = {
            id(param.value): path
            for updater in self._step.updaters.values()
            for path, param in updater.params.items()
        }
        trained = (
            (name, v) for name, v in self.variables.items() if id(v) in paths and name in snapshot
        )
        return next(
            (paths[id(v)] for name, v in trained if not np.isfinite(snapshot[name]).all()), None
        )

    def weights_sha256(self) -> str:
        """Return a hash of the model's weights."""
        digest = hashlib.sha256()
        for weight in self._step.model.weights:
            digest.update(weight.numpy().tobytes())
        return digest.hexdigest()

    def _assign_waiting(self) -> None:
        if self._waiting:
            for name, variable in self.variables.items():
                if name in self._waiting:
                    variable.assign(self._waiting.pop(name))


def assign_weights(model: keras.Model, snapshot: Mapping[str, np.ndarray]) -> None:
    """Give a built model the weights of a snapshot, if they have the same shapes."""
    count = sum(name.startswith(WEIGHTS) for name in snapshot)
    saved = [snapshot[f"{WEIGHTS}{i}"] for i in range(count)]
    if [array.shape for array in saved] != [tuple(weight.shape) for weight in model.weights]:
        raise ConfigError(
            f"The checkpoint has {count} weights with {sum(a.size for a in saved):,} values, which "
            f"don't fit this model's {len(model.weights)}. Build the model as it was when it was "
            "trained, and call it once if it makes its weights then."
        )
    model.set_weights(saved)
