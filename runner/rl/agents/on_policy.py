"""Learning from fresh experience: each step gathers one batch with the policy as it is."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from runner.errors import ConfigError
from runner.gradients.batch import Batch, Terms
from runner.gradients.random import Key
from runner.gradients.role import Role
from runner.gradients.updater import Updater
from runner.rl.agents.agent import Agent, as_inputs
from runner.rl.collector import Rollout
from runner.rl.policies import Policy


class Steps(NamedTuple):
    """The data of a batch. `targets` are the values for the critic to learn."""

    observations: tf.Tensor
    actions: tf.Tensor
    advantages: tf.Tensor
    targets: tf.Tensor


@dataclass(eq=False, kw_only=True)
class OnPolicy(Agent):
    """An agent whose batch is fresh steps, shared among `envs`, or else whole episodes."""

    entropy: float

    def __post_init__(self) -> None:
        super().__post_init__()
        batch_size = self.context.batch_size
        if self.envs and batch_size % self.envs:
            raise ConfigError(
                f"A batch of {batch_size} steps can't be shared out evenly among {self.envs} "
                "environments. Make train.batch_size a multiple of task.envs."
            )
        self._length = batch_size // self.envs if self.envs else self.factory.encoding["time_limit"]
        actor = self.context.network("actor", self.shape, (self.actions.size,))
        self.policy = Policy(actor, self.actions)
        self.act_with(actor)

    def add_critic(self) -> None:
        """Build the critic, and make it and the actor a role each."""
        self.critic = self.context.network("critic", self.shape, (1,))
        self.roles = {"actor": self.policy.role(), "critic": Role(self.critic)}

    @abstractmethod
    def learn(
        self, rollout: Rollout, step: tf.Tensor, key: Key, updaters: Mapping[str, Updater]
    ) -> Mapping[str, tf.Tensor] | None:
        """Update the roles from a rollout whose observations are scaled, and rewards still raw."""

    def collect(self, step: int, seed: int) -> tuple[Any, int]:
        rng = np.random.default_rng([seed, step])
        self.scaler.adopt()  # Not in between acting and learning, which must see one policy.
        explore = self.policy.sampler(rng)
        rollout = self.gather(explore, self._length, rng, episodes=not self.envs)
        return as_inputs(rollout, self.collector.metrics()), step + 1

    def step(
        self, inputs: Any, step: tf.Tensor, key: Key, updaters: Mapping[str, Updater]
    ) -> Mapping[str, tf.Tensor]:
        rollout, metrics = inputs
        raw = rollout.observations
        rollout = rollout._replace(observations=tf.reshape(self.scaler(flat(raw)), raw.shape))
        return {**metrics, **(self.learn(rollout, step, key, updaters) or {})}

    def values(self, rollout: Rollout) -> tf.Tensor:
        """V(s) for each of the rollout's observations."""
        values = self.critic(flat(rollout.observations), training=False)
        return tf.reshape(values, rollout.observations.shape[:2])

    def policy_loss(self, batch: Batch, key: Key) -> tuple[Terms, Terms]:
        """−A log π(a|s), less the entropy bonus."""
        pi = self.policy(batch.data.observations, training=True)
        terms = {"policy": -batch.data.advantages * pi.log_prob(batch.data.actions)}
        return self.with_entropy(terms, pi.entropy())

    def with_entropy(self, terms: Terms, entropy: tf.Tensor) -> tuple[Terms, Terms]:
        """The terms with the entropy bonus, and the entropy as a metric."""
        bonus = {"entropy_bonus": -self.entropy * entropy} if self.entropy else {}
        return terms | bonus, {"entropy": entropy}

    def value_loss(self, batch: Batch, key: Key) -> Terms:
        """The critic's squared error."""
        values = self.critic(batch.data.observations, training=True)[:, 0]
        return {"value": (values - batch.data.targets) ** 2}


def batch_of(rollout: Rollout, advantages: tf.Tensor, targets: tf.Tensor) -> Batch:
    """The rollout's steps as one batch."""
    steps = Steps(*map(flat, (rollout.observations[:-1], rollout.actions, advantages, targets)))
    return weighted_as(rollout, steps)


def weighted_as(rollout: Rollout, data: Any) -> Batch:
    """A batch with an example for each of the rollout's steps, and that step's weight."""
    weight, divisor = tf.nest.map_structure(flat, (rollout.weight, rollout.divisor))
    return Batch.without_rows(data, weight, divisor)


def flat(tensor: tf.Tensor) -> tf.Tensor:
    """The tensor with its axes of steps and of environments made one."""
    return tf.reshape(tensor, [-1, *tensor.shape[2:]])
