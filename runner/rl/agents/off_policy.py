"""Learning from a replay buffer, in rounds: some interaction, and then a step for each update."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from runner.gradients.batch import Batch
from runner.gradients.random import Key
from runner.gradients.updater import Updater
from runner.rl.agents.agent import Agent, batch_without_rows, figures_of, tensors
from runner.rl.replay import Replay, Transitions
from runner.tasks.task import Context


class OffPolicy(Agent):
    def __init__(
        self,
        context: Context,
        *,
        replay_size: int,
        random_steps: int,
        collect_steps: int,
        updates: int,
        **shared: Any,
    ) -> None:
        super().__init__(context, **shared)
        self.on_host["replay"] = self._replay = Replay(replay_size)
        self._random_steps, self._collect_steps = random_steps, collect_steps
        self._updates, self._batch_size = updates, context.batch_size
        self._gathered_for = -1  # The first step of the latest round.

    @abstractmethod
    def explore(self, outputs: np.ndarray, env_steps: int, rng: np.random.Generator) -> np.ndarray:
        """On the host: from the acting network's outputs to the actions to try."""

    @abstractmethod
    def learn(
        self, batch: Batch, step: tf.Tensor, key: Key, updaters: Mapping[str, Updater]
    ) -> None:
        """Compiled. The batch's data are `Transitions`, ready for the networks."""

    def figures(self) -> dict[str, float]:
        return self.collector.figures()

    def collect(self, step: int, seed: int) -> tuple[Any, int]:
        start = step - step % self._updates
        if start > self._gathered_for:  # A checkpoint from within a round has its experience.
            self._interact(np.random.default_rng([seed, start, 0]))
            self._gathered_for = start
        rng = np.random.default_rng([seed, start, 1])
        batches = self._replay.sample((self._updates, self._batch_size), rng)
        return (tensors(batches), figures_of(self.figures())), start + self._updates

    def step(
        self, inputs: Any, step: tf.Tensor, key: Key, updaters: Mapping[str, Updater]
    ) -> Mapping[str, tf.Tensor]:
        batches, figures = inputs
        data = Transitions(*(tf.gather(column, step % self._updates) for column in batches))
        data = self.rewarded(data)._replace(
            observations=self.observations(data.observations),
            next_observations=self.observations(data.next_observations),
        )
        self.learn(batch_without_rows(data, data.weight), step, key, updaters)
        return dict(figures)

    def host_state(self) -> Mapping[str, np.ndarray]:
        return {**super().host_state(), "round": np.array(self._gathered_for)}

    def restore_host_state(self, state: Mapping[str, np.ndarray]) -> None:
        super().restore_host_state(state)
        self._gathered_for = int(state["round"])

    def _interact(self, rng: np.random.Generator) -> None:
        envs, before = self.collector.count, self.collector.steps
        if not before and self._random_steps:
            steps = -(-self._random_steps // envs)
            self._replay.add(self.gather(lambda _: self.actions.random(envs, rng), steps, rng))
        else:
            counts = iter(range(before, before + envs * self._collect_steps, envs))
            rollout = self.gather(
                lambda outputs: self.explore(outputs, next(counts), rng), self._collect_steps, rng
            )
            self._replay.add(rollout)
        self.observations.adopt()


def with_target(context: Context, *network: Any) -> tuple[keras.Model, keras.Model]:
    """A network, from the arguments of `context.network`, and a copy of it."""
    online = context.network(*network)
    with keras.name_scope("target"):
        target = context.network(*network)
    follow(target, online)
    return online, target


def follow(target: keras.Model, online: keras.Model, rate: float = 1.0) -> None:
    """θ′ ← θ′ + rate · (θ − θ′), batch-norm statistics included."""
    for old, new in zip(target.weights, online.weights, strict=True):
        mixes = rate < 1 and "float" in old.dtype
        old.value.assign(old.value + rate * (new.value - old.value) if mixes else new.value)
