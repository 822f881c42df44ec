"""Learning from fresh experience: each step gathers one batch with the policy as it is."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from runner.errors import ConfigError
from runner.gradients.batch import Batch, Terms
from runner.gradients.random import Key
from runner.gradients.updater import Updater
from runner.rl.agents.agent import Agent, batch_without_rows, figures_of, tensors
from runner.rl.collector import Rollout
from runner.rl.policies import Policy
from runner.tasks.task import Context


class Steps(NamedTuple):
    """The data of a batch. `targets` are what the critic should have said."""

    observations: tf.Tensor
    actions: tf.Tensor
    advantages: tf.Tensor
    targets: tf.Tensor


class OnPolicy(Agent):
    """A batch is steps, shared out among `envs`. Without `envs` it is whole episodes."""

    critic: keras.Model

    def __init__(self, context: Context, *, entropy: float, **shared: Any) -> None:
        self._whole_episodes = "envs" not in shared
        super().__init__(context, **{"envs": context.batch_size, **shared})
        assert context.spec.encoding
        self._length, extra = divmod(context.batch_size, self.collector.count)
        if self._whole_episodes:
            self._length = context.spec.encoding["time_limit"]
        elif extra:
            raise ConfigError(
                f"A batch of {context.batch_size} steps can't be shared out evenly among "
                f"{self.collector.count} environments. "
                "Make train.batch_size a multiple of task.envs."
            )
        self.entropy = entropy
        self.policy = Policy(
            context.network("actor", self.shape, (self.actions.size,)), self.actions
        )
        self.act_with(self.policy.network)

    @abstractmethod
    def learn(
        self, rollout: Rollout, step: tf.Tensor, key: Key, updaters: Mapping[str, Updater]
    ) -> Mapping[str, tf.Tensor] | None:
        """Compiled. The observations are ready for the networks, and the rewards still raw."""

    def collect(self, step: int, seed: int) -> tuple[Any, int]:
        rng = np.random.default_rng([seed, step])
        self.observations.adopt()  # Not in between acting and learning, which must see one policy.
        explore = self.policy.sampler(rng)
        rollout = self.gather(explore, self._length, rng, episodes=self._whole_episodes)
        return (tensors(rollout), figures_of(self.collector.figures())), step + 1

    def step(
        self, inputs: Any, step: tf.Tensor, key: Key, updaters: Mapping[str, Updater]
    ) -> Mapping[str, tf.Tensor]:
        rollout, figures = inputs
        raw = rollout.observations
        rollout = rollout._replace(observations=tf.reshape(self.observations(flat(raw)), raw.shape))
        return {**figures, **(self.learn(rollout, step, key, updaters) or {})}

    def values(self, rollout: Rollout) -> tf.Tensor:
        values = self.critic(flat(rollout.observations), training=False)
        return tf.reshape(values, rollout.observations.shape[:2])

    def policy_loss(self, batch: Batch, key: Key) -> tuple[Terms, Terms]:
        """Its gradient is −A ∇log π(a|s), less the entropy bonus."""
        pi = self.policy(batch.data.observations, training=True)
        terms = {"policy": -batch.data.advantages * pi.log_prob(batch.data.actions)}
        return self.with_entropy(terms, pi.entropy())

    def with_entropy(self, terms: Terms, entropy: tf.Tensor) -> tuple[Terms, Terms]:
        bonus = {"entropy_bonus": -self.entropy * entropy} if self.entropy else {}
        return terms | bonus, {"entropy": entropy}

    def value_loss(self, batch: Batch, key: Key) -> Terms:
        values = self.critic(batch.data.observations, training=True)[:, 0]
        return {"value": (values - batch.data.targets) ** 2}


def batch_of(rollout: Rollout, advantages: tf.Tensor, targets: tf.Tensor) -> Batch:
    steps = Steps(*map(flat, (rollout.observations[:-1], rollout.actions, advantages, targets)))
    return batch_without_rows(steps, flat(rollout.weight))


def flat(tensor: tf.Tensor) -> tf.Tensor:
    """With the axes of steps and of environments made one."""
    return tf.reshape(tensor, [-1, *tensor.shape[2:]])
