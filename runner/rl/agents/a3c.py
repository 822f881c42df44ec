"""Asynchronous advantage actor-critic (Mnih et al. 2016)."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from runner.gradients.random import Key, fold
from runner.gradients.updater import Updater
from runner.rl.agents.agent import as_inputs
from runner.rl.agents.asynchronous import Asynchronous


@dataclass(eq=False, kw_only=True)
class A3C(Asynchronous):
    """A step applies the gradient of one worker's rollout, taken at that worker's own weights.

    The worker then copies the shared weights, and plays on.
    """

    envs: int = 1  # In a batch.

    def collect(self, step: int, seed: int) -> tuple[Any, int]:
        self.scaler.adopt()
        if not self.episodes:
            self._idle = list(range(self.workers))
            self._copied: dict[int, tuple[int, list[tf.Tensor]]] = {}
        weights = [tf.identity(variable) for variable in self._variables()]
        for worker in self._idle:
            rng = np.random.default_rng([seed, step, worker])
            if not self.episodes:
                self.start(rng)
            self._copied[worker] = step, weights
            self.send(worker, self.policy_copy(rng), rng)

        worker, played = self.receive()
        self._idle = [worker]
        copied_at, weights = self._copied[worker]
        rollout = self.observed(self.collector.record([played]))
        metrics = self.collector.metrics() | {"policy/staleness": step - copied_at}
        return (*as_inputs(rollout, metrics), weights), step + 1

    def step(
        self, inputs: Any, step: tf.Tensor, key: Key, updaters: Mapping[str, Updater]
    ) -> Mapping[str, tf.Tensor]:
        rollout, metrics, weights = inputs
        keys = {role: fold(key, role, 0) for role in updaters}  # As in `Updater.update`.
        with _holding(self._variables(), weights):
            batch = self.batch(self.scaled(rollout))
            gradients = {
                role: updater.gradients(self.losses[role], batch, keys[role])
                for role, updater in updaters.items()
            }
        for role, updater in updaters.items():
            updater.apply(gradients[role], step, keys[role])
        return dict(metrics)

    def _variables(self) -> list[tf.Variable]:
        """What a worker has its own copy of: the weights, and the observations' statistics."""
        trained = (weight for role in self.roles.values() for weight in role.trainable.values())
        return [weight.value for weight in (*trained, *self.scaler.weights)]


@contextlib.contextmanager
def _holding(variables: Sequence[tf.Variable], values: Sequence[tf.Tensor]) -> Iterator[None]:
    before = [variable.read_value() for variable in variables]
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)
    yield
    for variable, value in zip(variables, before, strict=True):
        variable.assign(value)
