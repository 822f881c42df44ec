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
from runner.rl.policies import Categorical, Gaussian, Policy


class Steps(NamedTuple):
    """The data of a batch. `targets` are the values for the critic to learn."""

    observations: tf.Tensor
    actions: tf.Tensor
    advantages: tf.Tensor
    targets: tf.Tensor


@dataclass(eq=False, kw_only=True)
class OnPolicy(Agent):
    """An agent whose batch is fresh steps, shared among `envs`, or else whole episodes.

    With `shared_torso` there is one network, whose last layer has both heads: the policy's outputs,
    and then the value.
    """

    entropy: float
    value_weight: float = 1.0
    shared_torso: bool | str = False

    def __post_init__(self) -> None:
        super().__post_init__()
        batch_size = self.context.batch_size
        if self.envs and batch_size % self.envs:
            raise ConfigError(
                f"A batch of {batch_size} steps can't be shared out evenly among {self.envs} "
                "environments. Make train.batch_size a multiple of task.envs."
            )
        self.length = batch_size // self.envs if self.envs else self.factory.encoding["time_limit"]
        if self.shared_torso == "auto":
            self.shared_torso = self.factory.encoding["pixels"]
        name, extra = ("actor_critic", 1) if self.shared_torso else ("actor", 0)
        actor = self.context.network(name, self.shape, (self.actions.size + extra,))
        self.policy = Policy(actor, self.actions)
        self.act_with(actor)

    def add_critic(self, *, one_role: bool = False) -> None:
        """Build the critic. It and the actor are a role each, or the one role `model`."""
        if self.shared_torso:
            self.critic, self.roles = self.policy.network, {"model": self.policy.role()}
            return
        self.critic = self.context.network("critic", self.shape, (1,))
        apart = {"actor": self.policy.role(), "critic": Role(self.critic)}
        self.roles = {"model": self.policy.role(self.critic)} if one_role else apart

    @abstractmethod
    def learn(
        self, rollout: Rollout, step: tf.Tensor, key: Key, updaters: Mapping[str, Updater]
    ) -> Mapping[str, tf.Tensor] | None:
        """Update the roles from a rollout whose observations are scaled, and rewards still raw."""

    def collect(self, step: int, seed: int) -> tuple[Any, int]:
        rng = np.random.default_rng([seed, step])
        self.scaler.adopt()  # Not in between acting and learning, which must see one policy.
        explore = self.policy.sampler(rng)
        rollout = self.gather(explore, self.length, rng, episodes=not self.envs)
        return as_inputs(rollout, self.collector.metrics()), step + 1

    def step(
        self, inputs: Any, step: tf.Tensor, key: Key, updaters: Mapping[str, Updater]
    ) -> Mapping[str, tf.Tensor]:
        rollout, metrics = inputs
        return {**metrics, **(self.learn(self.scaled(rollout), step, key, updaters) or {})}

    def scaled(self, rollout: Rollout) -> Rollout:
        """The rollout with its observations as the networks take them."""
        raw = rollout.observations
        return rollout._replace(observations=tf.reshape(self.scaler(flat(raw)), raw.shape))

    def policy_and_value(
        self, observations: tf.Tensor, training: bool = False
    ) -> tuple[Categorical | Gaussian, tf.Tensor]:
        """π(·|s) and V(s). A shared torso runs once."""
        output = self.policy.network(observations, training=training)
        last = output if self.shared_torso else self.critic(observations, training=training)
        return self.policy.given(output), last[:, -1]

    def values(self, rollout: Rollout) -> tf.Tensor:
        """V(s) for each of the rollout's observations."""
        values = self.critic(flat(rollout.observations), training=False)[:, -1]
        return tf.reshape(values, rollout.observations.shape[:2])

    def policy_loss(self, batch: Batch, key: Key) -> tuple[Terms, Terms]:
        """−A log π(a|s), less the entropy bonus."""
        return self.policy_terms(self.policy(batch.data.observations, training=True), batch.data)

    def policy_terms(self, pi: Categorical | Gaussian, steps: Steps) -> tuple[Terms, Terms]:
        """The same, for the policy's distributions at these steps."""
        terms = {"policy": -steps.advantages * pi.log_prob(steps.actions)}
        return self.with_entropy(terms, pi.entropy())

    def with_entropy(self, terms: Terms, entropy: tf.Tensor) -> tuple[Terms, Terms]:
        """The terms with the entropy bonus, and the entropy as a metric."""
        bonus = {"entropy_bonus": -self.entropy * entropy} if self.entropy else {}
        return terms | bonus, {"entropy": entropy}

    def value_loss(self, batch: Batch, key: Key) -> Terms:
        """The critic's squared error, times `value_weight`."""
        values = self.critic(batch.data.observations, training=True)[:, 0]
        return {"value": self.value_weight * (values - batch.data.targets) ** 2}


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
