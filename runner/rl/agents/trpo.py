"""Trust region policy optimization (Schulman et al. 2015), with GAE."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import keras
import tensorflow as tf

from runner.errors import ConfigError
from runner.gradients.batch import Batch, Terms
from runner.gradients.chain import Grads
from runner.gradients.optimizers import CustomUpdate
from runner.gradients.random import Key
from runner.gradients.role import layers_of
from runner.gradients.updater import Updater
from runner.rl.agents.on_policy import OnPolicy, batch_of
from runner.rl.collector import Rollout
from runner.rl.returns import gae, mean, standardized
from runner.rl.trust_region import TrustRegion
from runner.tasks.task import repeat


@dataclass(eq=False, kw_only=True)
class TRPO(OnPolicy):
    """The actor takes a natural-gradient step within a KL limit, and the critic several updates."""

    gae_lambda: float
    max_kl: float
    damping: float
    cg_iterations: int
    backtracks: int
    critic_updates: int

    def __post_init__(self) -> None:
        super().__post_init__()
        for layer in layers_of(self.policy.network):
            if isinstance(layer, keras.layers.BatchNormalization | keras.layers.Dropout):
                raise ConfigError(
                    f"The trust region needs one fixed policy, and {layer.name} acts differently "
                    "in training. Keep it to the critic, as in networks.critic.dropout=0.1."
                )
        self._region = TrustRegion(self.max_kl, self.damping, self.cg_iterations, self.backtracks)
        self.add_critic()

    def learn(
        self, rollout: Rollout, step: tf.Tensor, key: Key, updaters: Mapping[str, Updater]
    ) -> Mapping[str, tf.Tensor]:
        values = self.values(rollout)
        advantages = gae(self.rewarded(rollout), values, self.gamma, self.gae_lambda)
        targets = advantages + values[:-1]
        batch = batch_of(rollout, standardized(advantages, rollout.weight), targets)
        metrics = self._update_actor(batch, step, key, updaters["actor"])
        critic = updaters["critic"]
        repeat(self.critic_updates, lambda _: critic.update(self.value_loss, batch, step, key))
        return metrics

    def surrogate_loss(self, batch: Batch, key: Key) -> tuple[Terms, Terms]:
        """−A π(a|s) / π_old(a|s), less the entropy bonus."""
        steps, old_log_prob = batch.data
        pi = self.policy(steps.observations)
        ratio = tf.exp(pi.log_prob(steps.actions) - old_log_prob)
        return self.with_entropy({"surrogate": -ratio * steps.advantages}, pi.entropy())

    def _update_actor(
        self, batch: Batch, step: tf.Tensor, key: Key, actor: Updater
    ) -> dict[str, tf.Tensor]:
        observations = batch.data.observations
        old: Any = self.policy(observations)
        batch = batch._replace(data=(batch.data, old.log_prob(batch.data.actions)))

        def loss() -> tf.Tensor:
            return mean(sum(self.surrogate_loss(batch, key)[0].values()), batch.weight)

        def kl() -> tf.Tensor:
            return mean(old.kl(self.policy(observations)), batch.weight)

        def move(grads: Grads) -> tf.Tensor:
            params = [actor.params[path].value for path in grads]
            return self._region.step(params, list(grads.values()), loss, kl)

        assert isinstance(actor.optimizers, CustomUpdate)
        actor.optimizers.rule = move
        actor.update(self.surrogate_loss, batch, step, key)
        return {"policy/kl": kl(), "policy/accepted": actor.optimizers.rate > 0}
