"""REINFORCE (Williams 1992): whole episodes, each action credited with the return that followed."""

from collections.abc import Mapping
from dataclasses import dataclass

import tensorflow as tf

from runner.gradients.random import Key
from runner.gradients.updater import Updater
from runner.rl.agents.on_policy import OnPolicy, batch_of
from runner.rl.collector import Rollout
from runner.rl.returns import discounted_returns


@dataclass(eq=False, kw_only=True)
class Reinforce(OnPolicy):
    """The policy gradient on discounted returns, less a learned value if `baseline`."""

    baseline: bool

    def __post_init__(self) -> None:
        super().__post_init__()
        self.roles = {"actor": self.policy.role()}
        if self.baseline:
            self.add_critic()

    def learn(
        self, rollout: Rollout, step: tf.Tensor, key: Key, updaters: Mapping[str, Updater]
    ) -> None:
        values = self.values(rollout) if self.baseline else tf.zeros(rollout.observations.shape[:2])
        returns = discounted_returns(self.rewarded(rollout), values, self.gamma)
        batch = batch_of(rollout, advantages=returns - values[:-1], targets=returns)
        updaters["actor"].update(self.policy_loss, batch, step, key)
        if self.baseline:
            updaters["critic"].update(self.value_loss, batch, step, key)
