"""Advantage actor-critic: the synchronous form of A3C (Mnih et al. 2016), with GAE."""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from runner.gradients.batch import Batch, Loss, Terms
from runner.gradients.random import Key
from runner.gradients.role import Role
from runner.gradients.updater import Updater
from runner.rl.agents.on_policy import OnPolicy, batch_of
from runner.rl.collector import Rollout
from runner.rl.returns import gae
from runner.tasks.task import Context


class A2C(OnPolicy):
    def __init__(
        self,
        context: Context,
        *,
        gae_lambda: float,
        value_weight: float,
        shared_optimizer: bool,
        **shared: Any,
    ) -> None:
        super().__init__(context, **shared)
        self._lambda, self._value_weight = gae_lambda, value_weight
        self.critic = context.network("critic", self.shape, (1,))
        if shared_optimizer:
            self.roles = {"model": self.policy.role(self.critic)}
        else:
            self.roles = {"actor": self.policy.role(), "critic": Role(self.critic)}

    def learn(
        self, rollout: Rollout, step: tf.Tensor, key: Key, updaters: Mapping[str, Updater]
    ) -> None:
        values = self.values(rollout)
        advantages = gae(self.rewarded(rollout), values, self.gamma, self._lambda)
        batch = batch_of(rollout, advantages, targets=advantages + values[:-1])
        losses: dict[str, Loss] = {
            "actor": self.policy_loss,
            "critic": self.value_loss,
            "model": self.joint_loss,
        }
        for role, updater in updaters.items():
            updater.update(losses[role], batch, step, key)

    def value_loss(self, batch: Batch, key: Key) -> Terms:
        return {"value": self._value_weight * super().value_loss(batch, key)["value"]}

    def joint_loss(self, batch: Batch, key: Key) -> tuple[Terms, Terms]:
        terms, metrics = self.policy_loss(batch, key)
        return terms | self.value_loss(batch, key), metrics
