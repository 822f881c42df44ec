"""The gradient noise scale: the batch size past which larger batches stop paying.

McCandlish et al. 2018, appendix A.1. The small batch is the run's own, and the large one is all
the batches together, so each batch takes one gradient and none is split.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from runner.analysis.step.probes import GradientCall, compiled, hooked_step, unclipped
from runner.experiment.build import Experiment
from runner.gradients.differentiate import Gradients
from runner.gradients.variables import value_of

BATCHES = 200
# Data on disk is read a block at a time, so this many steps share a seed there.
_STEPS_PER_READ = 10


@dataclass(frozen=True)
class NoiseScale:
    """`value` and `batch_size` count examples. Without a value, `message` says why."""

    value: float | None
    message: str
    batches: int = 0
    batch_size: float | None = None


def noise_scales(experiment: Experiment, step: int) -> dict[str, NoiseScale]:
    """Each role's, at its present weights, from the step after `step` as other seeds would feed it.

    The steps that follow wouldn't do: an epoch's batches share no example, so aren't independent.
    But a stream has no others to give.
    """
    loop, train = experiment.loop, experiment.data.splits.get("train")
    sums = {role: _GradientSums(updater.params) for role, updater in loop.updaters.items()}
    run = compiled(partial(hooked_step, loop, lambda call: sums[call.role].hold(call)), loop.mode)
    seed, before = int(loop.seed), loop.state.snapshot()
    per_seed = _STEPS_PER_READ if train and train.streamed else 1
    try:
        for index in range(BATCHES):
            draw, offset = divmod(index, BATCHES if experiment.data.stream else per_seed)
            loop.seed.assign((seed + 1 + draw) % 2**31)
            run(loop.collect(step + offset)[0], tf.constant(step + offset, tf.int64))
            for each in sums.values():
                each.add_held()
    finally:
        loop.seed.assign(seed)
        loop.state.restore(before)
    return {role: each.scale() for role, each in sums.items()}


class _GradientSums:
    """One role's gradients. A variable carries each out of the step's loops and conditions."""

    def __init__(self, params: Mapping[str, Any]) -> None:
        self._params = params
        size = sum(int(np.prod(param.shape)) for param in params.values())
        self._held = tf.Variable(tf.zeros(size), trainable=False)
        self._examples = tf.Variable(0, dtype=tf.int64, trainable=False)
        self._sum, self._squares = np.zeros(size), 0.0
        self._sizes: list[int] = []

    def hold(self, call: GradientCall) -> Gradients:
        grads = unclipped(gradients := call.gradients())
        each = (grads.get(path, tf.zeros(param.shape)) for path, param in self._params.items())
        self._held.assign(tf.concat([tf.reshape(tf.cast(g, tf.float32), [-1]) for g in each], 0))
        self._examples.assign(tf.math.count_nonzero(call.batch.weight))
        return gradients

    def add_held(self) -> None:
        size, grad = int(value_of(self._examples)), value_of(self._held).astype(np.float64)
        self._examples.assign(0)
        if size and np.isfinite(grad).all():
            self._sum += grad
            self._squares += float(grad @ grad)
            self._sizes.append(size)

    def scale(self) -> NoiseScale:
        if (count := len(self._sizes)) < BATCHES // 10:
            return NoiseScale(None, f"only {count} of {BATCHES} batches gave a finite gradient")
        small = 1 / float(np.mean(np.reciprocal(self._sizes, dtype=float)))
        large = small * count
        of_small, of_large = self._squares / count, float(self._sum @ self._sum) / count**2
        noise = (of_small - of_large) / (1 / small - 1 / large)
        signal = (large * of_large - small * of_small) / (large - small)
        if of_small - of_large <= 1e-9 * of_small:
            return NoiseScale(0.0, "none, as every batch gives the same gradient", count, small)
        sample = f"from {count} batches of {small:.0f}"
        if signal <= 0:
            message = f"above {large:,.0f} examples: the mean gradient is lost in noise, {sample}"
            return NoiseScale(None, message, count, small)
        value = noise / signal
        gain = "would" if value > small else "would hardly"
        rough = "very roughly " if value > large else ""
        shown = f"{value:,.0f}" if value >= 10 else f"{value:.2g}"
        message = f"{rough}{shown} examples, {sample}, so a larger batch {gain} improve a step"
        return NoiseScale(value, message, count, small)
