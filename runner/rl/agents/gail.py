"""Generative adversarial imitation learning (Ho and Ermon 2016): TRPO on a learned reward."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from runner.gradients.batch import Batch, Terms
from runner.gradients.penalties import unit_slope
from runner.gradients.random import Key, fold, uniform
from runner.gradients.role import Role
from runner.gradients.updater import Updater
from runner.rl.actions import Continuous
from runner.rl.agents.on_policy import flat, weighted_as
from runner.rl.agents.trpo import TRPO
from runner.rl.collector import Rollout
from runner.rl.returns import mean
from runner.tasks.task import repeat


@dataclass(eq=False, kw_only=True)
class GAIL(TRPO):
    """TRPO on a discriminator's reward. The expert's steps come as the split `train`."""

    demonstrations: str | None
    demonstration_episodes: int | None
    gradient_penalty: float
    discriminator_updates: int

    def __post_init__(self) -> None:
        super().__post_init__()
        pair = (math.prod(self.shape) + self.actions.size,)
        self.discriminator = self.context.network("discriminator", pair, (1,))
        self.roles = {**self.roles, "discriminator": Role(self.discriminator)}

    def collect(self, step: int, seed: int) -> tuple[Any, int]:
        (rollout, metrics), until = super().collect(step, seed)
        split, rng = self.context.splits["train"], np.random.default_rng([seed, step, 1])
        rows = rng.integers(len(split), size=self.context.batch_size)
        expert = tf.constant(split.x[rows]), tf.constant(split.y[rows])
        return (rollout._replace(rewards=()), metrics, expert), until

    def step(
        self, inputs: Any, step: tf.Tensor, key: Key, updaters: Mapping[str, Updater]
    ) -> Mapping[str, tf.Tensor]:
        rollout, metrics, expert = inputs
        ours = self._pairs(flat(rollout.observations[:-1]), flat(rollout.actions))
        theirs, weight = self._pairs(*expert), flat(rollout.weight)

        def discriminate(index: tf.Tensor) -> None:
            mix = uniform(fold(key, "mix", index), [self.context.batch_size, 1])
            batch = weighted_as(rollout, (ours, theirs, mix))
            updaters["discriminator"].update(self.discriminator_loss, batch, step, key)

        repeat(self.discriminator_updates, discriminate)
        # −log(1 − D), where D is the chance that a step is the expert's.
        rewards = tf.nn.softplus(self.discriminator(ours, training=False)[:, 0])
        imitating: Rollout = rollout._replace(rewards=tf.reshape(rewards, rollout.valid.shape))
        metrics = {**metrics, "policy/reward": mean(rewards, weight)}
        return super().step((imitating, metrics), step, key, updaters)

    def discriminator_loss(self, batch: Batch, key: Key) -> tuple[Terms, Terms]:
        """The cross-entropy of telling the expert's steps from the policy's, and the penalty."""
        ours, theirs, mix = batch.data
        logits = self.discriminator(tf.concat([ours, theirs], 0), training=True)[:, 0]
        on_ours, on_theirs = tf.split(logits, 2)
        terms = {"cross_entropy": tf.nn.softplus(on_ours) + tf.nn.softplus(-on_theirs)}
        if self.gradient_penalty:
            between = mix * ours + (1 - mix) * theirs
            penalty = unit_slope(lambda x: self.discriminator(x, training=False), between)
            terms["gradient_penalty"] = self.gradient_penalty * penalty
        right = tf.cast(on_ours < 0, tf.float32) + tf.cast(on_theirs > 0, tf.float32)
        return terms, {"accuracy": right / 2}

    def _pairs(self, raw: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
        """The discriminator's inputs. A continuous action is clipped, as the environment got it."""
        if isinstance(space := self.actions, Continuous):
            actions = tf.clip_by_value(actions, *space.from_env(np.stack([space.low, space.high])))
        else:
            actions = tf.one_hot(actions, space.size)
        return tf.concat([tf.reshape(self.scaler(raw), [raw.shape[0], -1]), actions], -1)
