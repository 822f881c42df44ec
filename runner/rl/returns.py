"""Returns and advantages. Only termination zeroes the future; a time limit doesn't.

Arrays have the shape (steps, environments), and `values` one more step. An invalid step follows
each episode's end, and nothing is carried across it.
"""

import tensorflow as tf

from runner.rl.collector import Rollout


def td_targets(
    rewards: tf.Tensor, terminated: tf.Tensor, next_values: tf.Tensor, gamma: float
) -> tf.Tensor:
    """r + γ V(s′)."""
    return rewards + gamma * tf.where(terminated > 0, 0.0, next_values)


def discounted_returns(rollout: Rollout, values: tf.Tensor, gamma: float) -> tf.Tensor:
    """r₀ + γ r₁ + γ² r₂ + …, with `values` for what lies past an episode that was cut short."""
    goes_on = tf.pad(rollout.valid[1:], [[0, 1], [0, 0]])
    beyond = tf.where(goes_on > 0, 0.0, values[1:])
    rewards = td_targets(rollout.rewards, rollout.terminated, beyond, gamma)
    return _discounted(rewards, rollout.valid, gamma)


def gae(rollout: Rollout, values: tf.Tensor, gamma: float, lam: float) -> tf.Tensor:
    """δ₀ + γλ δ₁ + (γλ)² δ₂ + …, of the TD errors δ. Schulman et al. 2016."""
    errors = td_targets(rollout.rewards, rollout.terminated, values[1:], gamma) - values[:-1]
    return _discounted(errors, rollout.valid, gamma * lam)


def mean(values: tf.Tensor, weight: tf.Tensor) -> tf.Tensor:
    """The weighted mean, which no value of weight 0 can spoil."""
    share = tf.math.divide_no_nan(weight, tf.reduce_sum(weight))
    return tf.reduce_sum(tf.math.multiply_no_nan(values, share))


def standardized(values: tf.Tensor, weight: tf.Tensor) -> tf.Tensor:
    """The values with weighted mean 0 and variance 1."""
    centred = values - mean(values, weight)
    return centred / (tf.sqrt(mean(centred**2, weight)) + 1e-8)


def _discounted(terms: tf.Tensor, valid: tf.Tensor, factor: float) -> tf.Tensor:
    def earlier(later: tf.Tensor, step: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
        return tf.where(step[1] > 0, step[0] + factor * later, 0.0)

    return tf.scan(earlier, (terms, valid), tf.zeros_like(terms[0]), reverse=True)
