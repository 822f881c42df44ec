"""Schedules: the factor on the learning rate, as a function of the steps done since warm-up.

`step` is a float64 scalar, and `steps` the span of the decay.
"""

import math
from collections.abc import Sequence

import tensorflow as tf

from runner.gradients import random


def constant(step: tf.Tensor) -> tf.Tensor:
    """Always 1."""
    return tf.ones_like(step)


def cosine(step: tf.Tensor, steps: int, final: float = 0.0) -> tf.Tensor:
    """Half a cosine from 1 to `final`."""
    return final + (1 - final) * _half_cosine(tf.minimum(step / steps, 1))


def exponential(step: tf.Tensor, steps: int, rate: float, staircase: bool = False) -> tf.Tensor:
    """rate^(step / steps), in whole powers with `staircase`."""
    return tf.exp(math.log(rate) * _spans(step, steps, staircase))


def inverse_time(step: tf.Tensor, steps: int, rate: float, staircase: bool = False) -> tf.Tensor:
    """1 / (1 + rate · step / steps), in whole spans with `staircase`."""
    return 1 / (1 + rate * _spans(step, steps, staircase))


def polynomial(
    step: tf.Tensor, steps: int, final: float = 0.0, power: float = 1.0, cycle: bool = False
) -> tf.Tensor:
    """(1 − step / steps)^power, down to `final`. With `cycle`, a span that is passed grows."""
    span = steps * tf.maximum(tf.math.ceil(step / steps), 1) if cycle else steps
    return final + (1 - final) * (1 - tf.minimum(step / span, 1)) ** power


def piecewise(
    step: tf.Tensor, warmup: int, boundaries: Sequence[int], factors: Sequence[float]
) -> tf.Tensor:
    """The next factor applies once the run has done that many steps, warm-up included."""
    passed = step + warmup >= tf.constant(boundaries, tf.float64)
    return tf.gather(tf.constant(factors, tf.float64), tf.reduce_sum(tf.cast(passed, tf.int64)))


def cosine_restarts(
    step: tf.Tensor,
    steps: int,
    cycles: int,
    stretch: float = 2.0,
    shrink: float = 1.0,
    final: float = 0.0,
) -> tf.Tensor:
    """`cycles` cosines fill the span, each `stretch` times as long and `shrink` times as high.

    SGDR, Loshchilov and Hutter 2017.
    """
    # The small offset keeps rounding from putting a restart's own step in the cycle before.
    if stretch == 1:
        cycle = tf.floor(step * cycles / steps + 1e-9)
        within = step * cycles / steps - cycle
    else:
        grown = 1 + step / steps * (stretch**cycles - 1)
        cycle = tf.floor(tf.math.log(grown) / math.log(stretch) + 1e-9)
        within = (grown / tf.exp(cycle * math.log(stretch)) - 1) / (stretch - 1)
    return final + (1 - final) * tf.exp(cycle * math.log(shrink)) * _half_cosine(within)


def linear_cosine(
    step: tf.Tensor,
    steps: int,
    periods: float = 0.5,
    alpha: tf.Tensor | float = 0.0,
    beta: float = 0.001,
) -> tf.Tensor:
    """A falling line times a cosine wave. Bello et al. 2017."""
    done = tf.minimum(step / steps, 1)
    return (alpha + 1 - done) * _half_cosine(2 * periods * done) + beta


def noisy_linear_cosine(
    step: tf.Tensor,
    key: random.Key,
    steps: int,
    periods: float = 0.5,
    alpha: float = 0.0,
    beta: float = 0.001,
    variance: float = 1.0,
    decay: float = 0.55,
) -> tf.Tensor:
    """`linear_cosine`, with N(0, variance / (1 + step)^decay) added to its linear part."""
    deviation = tf.sqrt(variance / (1 + tf.minimum(step, steps)) ** decay)
    noise = deviation * tf.cast(random.normal(key, []), tf.float64)
    return linear_cosine(step, steps, periods, alpha + noise, beta)


class Plateau:
    """Times `factor` after `patience` validations in a row without improvement, down to `final`."""

    def __init__(
        self, factor: float, patience: int, min_delta: float = 0.0, final: float = 0.0
    ) -> None:
        self._factor, self._final = factor, final
        self._patience, self._min_delta = patience, min_delta
        start = {"factor": 1.0, "best": tf.float64.min, "stale": 0.0}
        self.state = {
            k: tf.Variable(v, dtype=tf.float64, trainable=False) for k, v in start.items()
        }

    def __call__(self, step: tf.Tensor) -> tf.Tensor:
        return self.state["factor"].read_value()

    def observe(self, score: float) -> None:
        """Take note of a validation score, where higher is better."""
        factor, best, stale = self.state.values()
        if score > float(best) + self._min_delta:
            best.assign(score)
            stale.assign(0.0)
        elif stale.assign_add(1.0) >= self._patience:
            factor.assign(max(float(factor) * self._factor, self._final))
            stale.assign(0.0)


def _half_cosine(phase: tf.Tensor) -> tf.Tensor:
    """From 1 at phase 0 down to 0 at phase 1."""
    return (1 + tf.cos(math.pi * phase)) / 2


def _spans(step: tf.Tensor, steps: int, staircase: bool) -> tf.Tensor:
    return tf.floor(step / steps + 1e-12) if staircase else step / steps
