"""Deep deterministic policy gradient (Lillicrap et al. 2016)."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import keras
import numpy as np
import tensorflow as tf

from runner.gradients.batch import Batch, Terms
from runner.gradients.norms import limited
from runner.gradients.random import Key
from runner.gradients.role import Role
from runner.gradients.updater import Updater
from runner.rl.agents.off_policy import OffPolicy, soft_update, with_target
from runner.rl.replay import Transitions
from runner.rl.returns import td_targets


@dataclass(eq=False, kw_only=True)
class DDPG(OffPolicy):
    """A deterministic actor that climbs its critic's Q, in units where actions are within ±1."""

    tau: float
    action_noise: float
    dqda_clip_value: float | None
    dqda_clip_norm: float | None

    def __post_init__(self) -> None:
        super().__post_init__()
        context, size = self.context, self.actions.size
        self.actor, self.target_actor = with_target(context, "actor", self.shape, (size,))
        pair = (math.prod(self.shape) + size,)
        self.critic, self.target_critic = with_target(context, "critic", pair, (1,))
        self.roles = {"actor": Role(self.actor), "critic": Role(self.critic)}
        self.untrained = [self.target_actor, self.target_critic]
        self.act_with(self.actor, squash=True)

    def explore(self, outputs: np.ndarray, env_steps: int, rng: np.random.Generator) -> np.ndarray:
        return (outputs + self.action_noise * rng.standard_normal(outputs.shape)).clip(-1, 1)

    def learn(
        self, batch: Batch, step: tf.Tensor, key: Key, updaters: Mapping[str, Updater]
    ) -> None:
        data = batch.data.observations, batch.data.actions, self.targets(batch.data)
        updaters["critic"].update(self.critic_loss, batch._replace(data=data), step, key)
        updaters["actor"].update(self.actor_loss, batch._replace(data=data[0]), step, key)
        soft_update(self.target_critic, self.critic, self.tau)
        soft_update(self.target_actor, self.actor, self.tau)

    def targets(self, data: Transitions) -> tf.Tensor:
        """r + γ Q′(s′, μ′(s′))."""
        actions = tf.tanh(self.target_actor(data.next_observations, training=False))
        values = _q(self.target_critic, data.next_observations, actions)
        return td_targets(data.rewards, data.terminated, values, self.gamma)

    def critic_loss(self, batch: Batch, key: Key) -> Terms:
        """The squared TD error."""
        observations, actions, targets = batch.data
        return {"value": (_q(self.critic, observations, actions, training=True) - targets) ** 2}

    def actor_loss(self, batch: Batch, key: Key) -> tuple[Terms, Terms]:
        """A loss whose gradient moves each action along dq/da."""
        actions = tf.tanh(self.actor(batch.data, training=True))
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(actions)
            q = _q(self.critic, batch.data, actions)
        dqda = tape.gradient(q, actions)
        loss = dqda_loss(actions, dqda, self.dqda_clip_value, self.dqda_clip_norm)
        return {"dqda": loss}, {"q": q, "dqda_norm": tf.norm(dqda, axis=-1)}


def dqda_loss(
    actions: tf.Tensor, dqda: tf.Tensor, clip_value: float | None, clip_norm: float | None
) -> tf.Tensor:
    """½‖a* − a‖² for a fixed a* = a + dq/da, so its gradient in a is −dq/da, as clipped."""
    if clip_value:
        dqda = tf.clip_by_value(dqda, -clip_value, clip_value)
    if clip_norm:
        norms = tf.norm(tf.cast(dqda, tf.float64), axis=-1, keepdims=True)
        dqda = limited(dqda, norms, clip_norm)
    # In this order, a small dq/da isn't lost to rounding beside a.
    gap = tf.stop_gradient(dqda) + (tf.stop_gradient(actions) - actions)
    return tf.reduce_sum(gap**2, -1) / 2


def _q(
    critic: keras.Model, observations: tf.Tensor, actions: tf.Tensor, training: bool = False
) -> tf.Tensor:
    pairs = tf.concat([tf.reshape(observations, [actions.shape[0], -1]), actions], -1)
    return critic(pairs, training=training)[:, 0]
