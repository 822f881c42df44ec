"""Proximal policy optimization (Schulman et al. 2017), with the clipped objective and GAE."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import tensorflow as tf

from runner.errors import ConfigError
from runner.gradients.batch import Batch, Terms
from runner.gradients.random import Key, fold, uniform
from runner.gradients.updater import Updater
from runner.rl.agents.on_policy import OnPolicy, flat, weighted_as
from runner.rl.collector import Rollout
from runner.rl.returns import gae, mean, standardized
from runner.tasks.task import repeat


class Steps(NamedTuple):
    """A batch's data. `log_probs` and `values` are those of the networks that played."""

    observations: tf.Tensor
    actions: tf.Tensor
    log_probs: tf.Tensor
    values: tf.Tensor
    advantages: tf.Tensor
    returns: tf.Tensor


@dataclass(eq=False, kw_only=True)
class PPO(OnPolicy):
    """A step gathers a batch, and makes `epochs` passes over it in shuffled `minibatches`."""

    gae_lambda: float
    epochs: int
    minibatches: int
    clip_range: float
    value_clip: float | None
    normalize_advantages: bool

    def __post_init__(self) -> None:
        super().__post_init__()
        size, extra = divmod(self.context.batch_size, self.minibatches)
        if extra or (size < 2 and self.normalize_advantages):
            raise ConfigError(
                f"A batch of {self.context.batch_size} steps can't be cut into {self.minibatches} "
                "equal minibatches of several steps. Change train.batch_size or task.minibatches."
            )
        self.add_critic(one_role=True)

    def learn(
        self, rollout: Rollout, step: tf.Tensor, key: Key, updaters: Mapping[str, Updater]
    ) -> Mapping[str, tf.Tensor]:
        # What the old policy and critic made of the rollout.
        values = self.values(rollout)
        advantages = gae(self.rewarded(rollout), values, self.gamma, self.gae_lambda)
        observations, actions = flat(rollout.observations[:-1]), flat(rollout.actions)
        log_probs = self.policy(observations).log_prob(actions)
        values, advantages = flat(values[:-1]), flat(advantages)
        steps = Steps(observations, actions, log_probs, values, advantages, advantages + values)
        batch = weighted_as(rollout, steps)

        # The rows of every minibatch, in a new order for each epoch.
        draws = uniform(fold(key, "shuffle"), [self.epochs, self.context.batch_size])
        rows = tf.reshape(tf.argsort(draws, stable=True), [self.epochs * self.minibatches, -1])

        def update(index: tf.Tensor) -> None:
            minibatch = tf.nest.map_structure(lambda all_: tf.gather(all_, rows[index]), batch)
            if self.normalize_advantages:
                normalized = standardized(minibatch.data.advantages, minibatch.weight)
                minibatch = minibatch._replace(data=minibatch.data._replace(advantages=normalized))
            updaters["model"].update(self.loss, minibatch, step, key)

        repeat(self.epochs * self.minibatches, update)

        def variance(x: tf.Tensor) -> tf.Tensor:
            return mean((x - mean(x, batch.weight)) ** 2, batch.weight)

        return {"policy/explained_variance": 1 - variance(advantages) / variance(steps.returns)}

    def loss(self, batch: Batch, key: Key) -> tuple[Terms, Terms]:
        """−L^CLIP + c₁ L^VF − c₂ S, which is the paper's equation 9 with its sign turned."""
        old: Steps = batch.data
        pi, values = self.policy_and_value(old.observations, training=True)

        log_ratio = pi.log_prob(old.actions) - old.log_probs
        ratio = tf.exp(log_ratio)
        clipped = tf.clip_by_value(ratio, 1 - self.clip_range, 1 + self.clip_range)
        surrogate = tf.minimum(ratio * old.advantages, clipped * old.advantages)

        error = (values - old.returns) ** 2
        if limit := self.value_clip:
            near = old.values + tf.clip_by_value(values - old.values, -limit, limit)
            error = tf.maximum(error, (near - old.returns) ** 2)

        terms = {"policy": -surrogate, "value": self.value_weight * error}
        terms, metrics = self.with_entropy(terms, pi.entropy())
        return terms, metrics | {
            "approx_kl": ratio - 1 - log_ratio,
            "clip_fraction": tf.cast(ratio != clipped, tf.float32),
        }
