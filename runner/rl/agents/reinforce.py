"""REINFORCE (Williams 1992): whole episodes, each action credited with the return that followed."""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from runner.gradients.random import Key
from runner.gradients.role import Role
from runner.gradients.updater import Updater
from runner.rl.agents.on_policy import OnPolicy, batch_of
from runner.rl.collector import Rollout
from runner.rl.returns import discounted_returns
from runner.tasks.task import Context


class Reinforce(OnPolicy):
    def __init__(self, context: Context, *, baseline: bool, **shared: Any) -> None:
        super().__init__(context, **shared)
        self._baseline = baseline
        roles = {"actor": self.policy.role()}
        if baseline:
            self.critic = context.network("critic", self.shape, (1,))
            roles["critic"] = Role(self.critic)
        self.roles = roles

    def learn(
        self, rollout: Rollout, step: tf.Tensor, key: Key, updaters: Mapping[str, Updater]
    ) -> None:
        values = (
            self.values(rollout) if self._baseline else tf.zeros(rollout.observations.shape[:2])
        )
        returns = discounted_returns(self.rewarded(rollout), values, self.gamma)
        batch = batch_of(rollout, advantages=returns - values[:-1], targets=returns)
        updaters["actor"].update(self.policy_loss, batch, step, key)
        if self._baseline:
            updaters["critic"].update(self.value_loss, batch, step, key)
