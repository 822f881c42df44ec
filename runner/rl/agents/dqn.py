"""Deep Q-learning (Mnih et al. 2015), optionally double (van Hasselt et al. 2016)."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from runner.gradients.batch import Batch, Terms
from runner.gradients.random import Key
from runner.gradients.role import Role
from runner.gradients.updater import Updater
from runner.rl.agents.off_policy import OffPolicy, follow, with_target
from runner.rl.policies import chosen
from runner.rl.replay import Transitions
from runner.rl.returns import td_targets
from runner.tasks.task import Context


class DQN(OffPolicy):
    def __init__(
        self,
        context: Context,
        *,
        double: bool,
        target_every: int,
        epsilon_start: float,
        epsilon_end: float,
        epsilon_steps: int,
        **shared: Any,
    ) -> None:
        super().__init__(context, **shared)
        self._double, self._target_every = double, target_every
        self._epsilons, self._epsilon_steps = (epsilon_start, epsilon_end), epsilon_steps
        self.q, self.target = with_target(context, "q", self.shape, (self.actions.size,))
        self.roles = {"model": Role(self.q)}
        self.untrained = [self.target]
        self.act_with(self.q)

    def epsilon(self, env_steps: int) -> float:
        start, end = self._epsilons
        return start + (end - start) * min(env_steps / self._epsilon_steps, 1)

    def explore(self, outputs: np.ndarray, env_steps: int, rng: np.random.Generator) -> np.ndarray:
        actions = outputs.argmax(-1)
        if (at_random := rng.random(len(actions)) < self.epsilon(env_steps)).any():
            actions[at_random] = self.actions.random(int(at_random.sum()), rng)
        return actions

    def figures(self) -> dict[str, float]:
        return super().figures() | {"env/epsilon": self.epsilon(self.collector.steps)}

    def learn(
        self, batch: Batch, step: tf.Tensor, key: Key, updaters: Mapping[str, Updater]
    ) -> None:
        data = batch.data.observations, batch.data.actions, self.targets(batch.data)
        updaters["model"].update(self.loss, batch._replace(data=data), step, key)
        is_due = (step + 1) % self._target_every == 0
        tf.cond(is_due, lambda: follow(self.target, self.q), lambda: None)

    def targets(self, data: Transitions) -> tf.Tensor:
        """r + γ Q′(s′, a′), where the target network picks a′ or, in double Q, the online one."""
        values = self.target(data.next_observations, training=False)
        judged = self.q(data.next_observations, training=False) if self._double else values
        best = chosen(values, tf.argmax(judged, -1))
        return td_targets(data.rewards, data.terminated, best, self.gamma)

    def loss(self, batch: Batch, key: Key) -> tuple[Terms, Terms]:
        observations, actions, targets = batch.data
        q = chosen(self.q(observations, training=True), actions)
        error = tf.abs(q - targets)
        return {"huber": tf.where(error < 1, error**2 / 2, error - 0.5)}, {"q": q}
