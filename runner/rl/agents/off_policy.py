"""Learning from a replay buffer, in rounds: some interaction, and then a step for each update."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from runner.gradients.batch import Batch
from runner.gradients.random import Key
from runner.gradients.updater import Updater
from runner.rl.agents.agent import Agent, as_inputs
from runner.rl.replay import Replay
from runner.tasks.task import Context


@dataclass(eq=False, kw_only=True)
class OffPolicy(Agent):
    """Gathers `collect_steps` steps, and then makes `updates` from its replay buffer."""

    replay_size: int
    random_steps: int
    collect_steps: int
    updates: int

    def __post_init__(self) -> None:
        super().__post_init__()
        self.on_host["replay"] = self._replay = Replay(self.replay_size)
        self._gathered_for = -1  # The first step of the latest round.

    @abstractmethod
    def explore(self, outputs: np.ndarray, env_steps: int, rng: np.random.Generator) -> np.ndarray:
        """The actions to try, given the acting network's outputs. This runs on the host."""

    @abstractmethod
    def learn(
        self, batch: Batch, step: tf.Tensor, key: Key, updaters: Mapping[str, Updater]
    ) -> None:
        """Update the roles from a batch of `Transitions`, scaled and ready for the networks."""

    def host_metrics(self) -> dict[str, float]:
        """What the trace records of the interaction so far."""
        return self.collector.metrics()

    def collect(self, step: int, seed: int) -> tuple[Any, int]:
        start = step - step % self.updates
        if start > self._gathered_for:  # A checkpoint from within a round has its experience.
            self._interact(np.random.default_rng([seed, start, 0]))
            self._gathered_for = start
        rng = np.random.default_rng([seed, start, 1])
        batches = self._replay.sample((self.updates, self.context.batch_size), rng)
        experience = batches, self.collector.divisor(batches.weight)
        return as_inputs(experience, self.host_metrics()), start + self.updates

    def step(
        self, inputs: Any, step: tf.Tensor, key: Key, updaters: Mapping[str, Updater]
    ) -> Mapping[str, tf.Tensor]:
        experience, metrics = inputs
        nth = step % self.updates
        data, divisor = tf.nest.map_structure(lambda batches: tf.gather(batches, nth), experience)
        data = self.rewarded(data)._replace(
            observations=self.scaler(data.observations),
            next_observations=self.scaler(data.next_observations),
        )
        self.learn(Batch.without_rows(data, data.weight, divisor), step, key, updaters)
        return dict(metrics)

    def host_state(self) -> Mapping[str, np.ndarray]:
        return {**super().host_state(), "round": np.array(self._gathered_for)}

    def restore_host_state(self, state: Mapping[str, np.ndarray]) -> None:
        super().restore_host_state(state)
        self._gathered_for = int(state["round"])

    def _interact(self, rng: np.random.Generator) -> None:
        envs, before = self.collector.count, self.collector.steps
        if not before and self.random_steps:
            steps = -(-self.random_steps // envs)
            rollout = self.gather(lambda _: self.actions.random(envs, rng), steps, rng)
        else:
            counts = iter(range(before, before + envs * self.collect_steps, envs))
            rollout = self.gather(
                lambda outputs: self.explore(outputs, next(counts), rng), self.collect_steps, rng
            )
        self._replay.add(rollout)
        self.scaler.adopt()


def with_target(context: Context, *network: Any) -> tuple[keras.Model, keras.Model]:
    """A network, from the arguments of `context.network`, and a copy of it."""
    online = context.network(*network)
    with keras.name_scope("target"):
        target = context.network(*network)
    soft_update(target, online)
    return online, target


def soft_update(target: keras.Model, online: keras.Model, rate: float = 1.0) -> None:
    """θ′ ← θ′ + rate · (θ − θ′), batch-norm statistics included."""
    for old, new in zip(target.weights, online.weights, strict=True):
        mixes = rate < 1 and "float" in old.dtype
        old.value.assign(old.value + rate * (new.value - old.value) if mixes else new.value)
