"""Advantage actor-critic: the synchronous form of A3C (Mnih et al. 2016), with GAE."""

from collections.abc import Mapping
from dataclasses import dataclass

import tensorflow as tf

from runner.gradients.batch import Batch, Loss, Terms
from runner.gradients.random import Key
from runner.gradients.updater import Updater
from runner.rl.agents.on_policy import OnPolicy, batch_of
from runner.rl.collector import Rollout
from runner.rl.returns import gae


@dataclass(eq=False, kw_only=True)
class A2C(OnPolicy):
    """One update of the actor and of the critic on each batch, with advantages from GAE."""

    gae_lambda: float
    shared_optimizer: bool

    def __post_init__(self) -> None:
        super().__post_init__()
        self.add_critic(one_role=self.shared_optimizer)
        self.losses: dict[str, Loss] = {
            "actor": self.policy_loss,
            "critic": self.value_loss,
            "model": self.joint_loss,
        }

    def learn(
        self, rollout: Rollout, step: tf.Tensor, key: Key, updaters: Mapping[str, Updater]
    ) -> None:
        batch = self.batch(rollout)
        for role, updater in updaters.items():
            updater.update(self.losses[role], batch, step, key)

    def batch(self, rollout: Rollout) -> Batch:
        """The rollout's steps, with their advantages and the critic's targets."""
        values = self.values(rollout)
        advantages = gae(self.rewarded(rollout), values, self.gamma, self.gae_lambda)
        return batch_of(rollout, advantages, targets=advantages + values[:-1])

    def joint_loss(self, batch: Batch, key: Key) -> tuple[Terms, Terms]:
        """Both losses, for a shared optimizer."""
        pi, values = self.policy_and_value(batch.data.observations, training=True)
        terms, metrics = self.policy_terms(pi, batch.data)
        return terms | {"value": self.value_weight * (values - batch.data.targets) ** 2}, metrics
