"""Deep Q-learning (Mnih et al. 2015), optionally double (van Hasselt et al. 2016)."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from runner.gradients.batch import Batch, Terms
from runner.gradients.random import Key
from runner.gradients.role import Role
from runner.gradients.updater import Updater
from runner.rl.agents.off_policy import OffPolicy, soft_update, with_target
from runner.rl.policies import chosen
from runner.rl.replay import Transitions
from runner.rl.returns import td_targets


@dataclass(eq=False, kw_only=True)
class DQN(OffPolicy):
    """Q-learning with ε-greedy exploration, a target network and the Huber loss."""

    double: bool
    target_every: int
    epsilon_start: float
    epsilon_end: float
    epsilon_steps: int

    def __post_init__(self) -> None:
        super().__post_init__()
        self.q, self.target = with_target(self.context, "q", self.shape, (self.actions.size,))
        self.roles = {"model": Role(self.q)}
        self.untrained = [self.target]
        self.act_with(self.q)

    def epsilon(self, env_steps: int) -> float:
        """The chance of a random action."""
        start, end = self.epsilon_start, self.epsilon_end
        return start + (end - start) * min(env_steps / self.epsilon_steps, 1)

    def explore(self, outputs: np.ndarray, env_steps: int, rng: np.random.Generator) -> np.ndarray:
        actions = outputs.argmax(-1)
        if (at_random := rng.random(len(actions)) < self.epsilon(env_steps)).any():
            actions[at_random] = self.actions.random(int(at_random.sum()), rng)
        return actions

    def host_metrics(self) -> dict[str, float]:
        return super().host_metrics() | {"env/epsilon": self.epsilon(self.collector.steps)}

    def learn(
        self, batch: Batch, step: tf.Tensor, key: Key, updaters: Mapping[str, Updater]
    ) -> None:
        data = batch.data.observations, batch.data.actions, self.targets(batch.data)
        updaters["model"].update(self.loss, batch._replace(data=data), step, key)
        is_due = (step + 1) % self.target_every == 0
        tf.cond(is_due, lambda: soft_update(self.target, self.q), lambda: None)

    def targets(self, data: Transitions) -> tf.Tensor:
        """r + γ Q′(s′, a′), where the target network picks a′ or, in double Q, the online one."""
        values = self.target(data.next_observations, training=False)
        picker = self.q(data.next_observations, training=False) if self.double else values
        best = chosen(values, tf.argmax(picker, -1))
        return td_targets(data.rewards, data.terminated, best, self.gamma)

    def loss(self, batch: Batch, key: Key) -> tuple[Terms, Terms]:
        """The Huber loss of the TD error, with δ = 1."""
        observations, actions, targets = batch.data
        q = chosen(self.q(observations, training=True), actions)
        error = tf.abs(q - targets)
        return {"huber": tf.where(error < 1, error**2 / 2, error - 0.5)}, {"q": q}
