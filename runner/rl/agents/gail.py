"""Generative adversarial imitation learning (Ho and Ermon 2016): TRPO on a learned reward."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from runner.gradients.batch import Batch, Terms
from runner.gradients.random import Key, fold, uniform
from runner.gradients.role import Role
from runner.gradients.updater import Updater
from runner.rl.actions import Continuous
from runner.rl.agents.agent import batch_without_rows
from runner.rl.agents.on_policy import flat
from runner.rl.agents.trpo import TRPO, repeat
from runner.rl.collector import Rollout
from runner.rl.returns import mean
from runner.tasks.task import Context


class GAIL(TRPO):
    """The demonstrations come as the split `train`, read as the two options of that name say."""

    def __init__(
        self,
        context: Context,
        *,
        demonstrations: str | None,
        demonstration_episodes: int | None,
        gradient_penalty: float,
        discriminator_updates: int,
        **shared: Any,
    ) -> None:
        super().__init__(context, **shared)
        self._penalty, self._discriminator_updates = gradient_penalty, discriminator_updates
        pair = (math.prod(self.shape) + self.actions.size,)
        self.discriminator = context.network("discriminator", pair, (1,))
        self.roles = {**self.roles, "discriminator": Role(self.discriminator)}
        self._expert, self._batch_size = context.splits.get("train"), context.batch_size

    def collect(self, step: int, seed: int) -> tuple[Any, int]:
        assert self._expert is not None
        (rollout, figures), until = super().collect(step, seed)
        rows = np.random.default_rng([seed, step, 1]).integers(
            len(self._expert), size=self._batch_size
        )
        expert = tf.constant(self._expert.x[rows]), tf.constant(self._expert.y[rows])
        return (rollout._replace(rewards=()), figures, expert), until

    def step(
        self, inputs: Any, step: tf.Tensor, key: Key, updaters: Mapping[str, Updater]
    ) -> Mapping[str, tf.Tensor]:
        rollout, figures, expert = inputs
        ours = self._pairs(flat(rollout.observations[:-1]), flat(rollout.actions))
        theirs, weight = self._pairs(*expert), flat(rollout.weight)

        def discriminate(index: tf.Tensor) -> None:
            mix = uniform(fold(key, "mix", index), [self._batch_size, 1])
            batch = batch_without_rows((ours, theirs, mix), weight)
            updaters["discriminator"].update(self.discriminator_loss, batch, step, key)

        repeat(self._discriminator_updates, discriminate)
        # −log(1 − D), where D is the chance that a step is the expert's.
        rewards = tf.nn.softplus(self.discriminator(ours, training=False)[:, 0])
        imitating: Rollout = rollout._replace(rewards=tf.reshape(rewards, rollout.valid.shape))
        figures = {**figures, "policy/reward": mean(rewards, weight)}
        return super().step((imitating, figures), step, key, updaters)

    def discriminator_loss(self, batch: Batch, key: Key) -> tuple[Terms, Terms]:
        ours, theirs, mix = batch.data
        logits = self.discriminator(tf.concat([ours, theirs], 0), training=True)[:, 0]
        on_ours, on_theirs = tf.split(logits, 2)
        terms = {"cross_entropy": tf.nn.softplus(on_ours) + tf.nn.softplus(-on_theirs)}
        if self._penalty:  # (‖∇D‖ − 1)² between the two. Gulrajani et al. 2017.
            between = mix * ours + (1 - mix) * theirs
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(between)
                scores = self.discriminator(between, training=False)
            slope = tf.sqrt(tf.reduce_sum(tape.gradient(scores, between) ** 2, -1) + 1e-12)
            terms["gradient_penalty"] = self._penalty * (slope - 1) ** 2
        right = tf.cast(on_ours < 0, tf.float32) + tf.cast(on_theirs > 0, tf.float32)
        return terms, {"accuracy": right / 2}

    def _pairs(self, raw: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
        """A continuous action counts as the environment got it: within its bounds."""
        if isinstance(space := self.actions, Continuous):
            actions = tf.clip_by_value(actions, *space.from_env(np.stack([space.low, space.high])))
        else:
            actions = tf.one_hot(actions, space.size)
        return tf.concat([tf.reshape(self.observations(raw), [raw.shape[0], -1]), actions], -1)
