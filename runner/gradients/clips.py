"""Gradient clips. Each takes a list of dense float32 gradients and returns new ones."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from runner.gradients.chain import Transform, Transformed
from runner.gradients.norms import joint_norm, limited, unit_norms
from runner.gradients.sparse import keeps_sparse

Tensors = list[tf.Tensor]


@keeps_sparse
def value(
    grads: Tensors, threshold: tf.Tensor, min: float | None = None, max: float | None = None
) -> Tensors:
    """Each entry into [−threshold, threshold], or [min, max] where those are given."""
    low, high = -threshold if min is None else min, threshold if max is None else max
    return [tf.clip_by_value(grad, low, high) for grad in grads]


@keeps_sparse
def norm(grads: Tensors, threshold: tf.Tensor) -> Tensors:
    """Each tensor times min(1, threshold / ‖g‖)."""
    return [limited(grad, joint_norm([grad]), threshold) for grad in grads]


@keeps_sparse
def global_norm(grads: Tensors, threshold: tf.Tensor) -> Tensors:
    """All tensors times min(1, threshold / √Σ‖g‖²). Pascanu et al. 2013."""
    total = joint_norm(grads)
    return [limited(grad, total, threshold) for grad in grads]


@keeps_sparse
def average_norm(grads: Tensors, threshold: tf.Tensor, params: Tensors | None = None) -> Tensors:
    """Each tensor times min(1, threshold · n / ‖g‖), where n counts its entries."""
    sizes = [whole.shape.num_elements() for whole in params or grads]
    return [limited(g, joint_norm([g]) / n, threshold) for g, n in zip(grads, sizes, strict=True)]


@keeps_sparse
def adaptive(grads: Tensors, params: Tensors, threshold: tf.Tensor) -> Tensors:
    """Each unit times min(1, threshold · max(‖w‖, 1e-3) / max(‖g‖, 1e-6)). Brock et al. 2021."""
    return [
        limited(g, tf.maximum(unit_norms(g), 1e-6) / tf.maximum(unit_norms(w), 1e-3), threshold)
        for g, w in zip(grads, params, strict=True)
    ]


@keeps_sparse
class Percentile(Transform):
    """Global norm, at a percentile of the last `window` unclipped norms, this one included.

    AutoClip, Seetharaman et al. 2020.
    """

    def __init__(self, percentile: float, window: int) -> None:
        self._share = percentile / 100
        self._window = window

    def initial_state(self) -> Mapping[str, Any]:
        # Unused places hold a number that sorts last. Infinity would read as a ruined checkpoint.
        unused = np.full(self._window, np.finfo(np.float64).max)
        return {"recent": unused, "sorted": unused, "count": np.int64(0)}

    def __call__(self, grads: Tensors, state: Mapping[str, tf.Tensor]) -> Transformed:
        total, place = joint_norm(grads), state["count"] % self._window
        ordered = _swap_sorted(state["sorted"], tf.gather(state["recent"], place), total)
        recent = tf.where(tf.range(self._window, dtype=tf.int64) == place, total, state["recent"])
        rank = self._share * tf.cast(tf.minimum(state["count"], self._window - 1), tf.float64)
        below, above = tf.unstack(
            tf.gather(ordered, tf.cast([tf.floor(rank), tf.math.ceil(rank)], tf.int64))
        )
        threshold = below + (above - below) * (rank - tf.floor(rank))
        return Transformed(
            [limited(grad, total, threshold) for grad in grads],
            {"recent": recent, "sorted": ordered, "count": state["count"] + 1},
        )


def _swap_sorted(ordered: tf.Tensor, old: tf.Tensor, new: tf.Tensor) -> tf.Tensor:
    """Replace one `old` by `new` in a sorted vector, in linear time: a sort would slow the step."""
    rest = tf.where(ordered[:-1] < old, ordered[:-1], ordered[1:])
    return tf.maximum(tf.concat([[new * 0], rest], 0), tf.minimum(new, tf.concat([rest, [new]], 0)))


@keeps_sparse
class ZScore(Transform):
    """Global norm, pulled back when it is over `threshold` deviations above its running mean.

    After ZClip (Kumar et al. 2025). The statistics learn from the norm capped at the threshold,
    not from the clipped norm as there, which would keep clipping for ever after a lasting rise.
    """

    WARMUP = 25
    DECAY = 0.97

    def __init__(self, threshold: tf.Tensor) -> None:
        self._threshold = threshold

    def initial_state(self) -> Mapping[str, Any]:
        return {"mean": np.float64(0), "variance": np.float64(0), "count": np.float64(0)}

    def __call__(self, grads: Tensors, state: Mapping[str, tf.Tensor]) -> Transformed:
        total, t = joint_norm(grads), tf.cast(self._threshold, tf.float64)
        mean, variance, count = state["mean"], state["variance"], state["count"] + 1
        warming = count <= self.WARMUP
        deviation = tf.sqrt(variance)
        z = (total - mean) / (deviation + 1e-6)
        target = tf.where(~warming & (z > t), mean + t**2 * deviation / z, total)

        seen = tf.where(warming, total, tf.minimum(total, mean + t * (deviation + 1e-6)))
        rate = tf.where(warming, 1 / count, 1 - self.DECAY)
        new_mean = mean + rate * (seen - mean)
        # While warming up this is Welford's update, which gives the plain variance.
        square = (seen - tf.where(warming, mean, new_mean)) * (seen - new_mean)
        return Transformed(
            [limited(grad, total, target) for grad in grads],
            {"mean": new_mean, "variance": variance + rate * (square - variance), "count": count},
        )
