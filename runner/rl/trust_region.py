"""A natural-gradient step that stays within a KL limit. Schulman et al. 2015, appendix C."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import tensorflow as tf

Scalar = Callable[[], tf.Tensor]
Product = Callable[[tf.Tensor], tf.Tensor]

_SHRINK = 0.8


@dataclass(frozen=True)
class TrustRegion:
    """The settings of the step, as TRPO's keys of the same names give them."""

    max_kl: float
    damping: float
    cg_iterations: int
    backtracks: int

    def step(
        self, params: Sequence[tf.Variable], grads: Sequence[tf.Tensor], loss: Scalar, kl: Scalar
    ) -> tf.Tensor:
        """Move `params` against F⁻¹g, and return the step size: 0 where no step would do.

        `loss` and `kl` read the variables, and `kl` is 0 where they now stand.
        """

        def damped(vector: tf.Tensor) -> tf.Tensor:
            return fisher_times(kl, params, vector) + self.damping * vector

        # At length 1, because the rule ignores the gradient's size and 16-bit layers don't.
        gradient = joined(grads)
        length = tf.norm(gradient)
        unit = tf.math.divide_no_nan(gradient, length)
        direction = conjugate_gradient(damped, unit, self.cg_iterations)
        # To second order the KL is ½ xᵀFx, so this is the size that reaches the limit.
        size = tf.sqrt(2 * self.max_kl / _dot(direction, damped(direction)))
        fraction = self.line_search(params, -size * direction, loss, kl)
        return tf.where(fraction > 0, fraction * size / length, 0.0)

    def line_search(
        self, params: Sequence[tf.Variable], change: tf.Tensor, loss: Scalar, kl: Scalar
    ) -> tf.Tensor:
        """Shrink the change until it lowers the loss within the limit, or else go back."""
        start, before = joined(params), loss()

        def attempt(index: tf.Tensor, _: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            fraction = _SHRINK**index
            _assign(params, start + fraction * change)
            return index + 1, tf.where((kl() <= self.max_kl) & (loss() < before), fraction, 0.0)

        _, fraction = tf.while_loop(
            lambda index, fraction: (index <= self.backtracks) & (fraction == 0),
            attempt,
            (tf.zeros(()), tf.zeros(())),
            parallel_iterations=1,
        )
        _assign(params, tf.where(fraction > 0, joined(params), start))
        return fraction


def fisher_times(kl: Scalar, params: Sequence[tf.Variable], vector: tf.Tensor) -> tf.Tensor:
    """The Fisher matrix is the KL's Hessian, so Fv = ∇(∇KL · v), and F is never formed."""
    with tf.GradientTape() as outer:
        with tf.GradientTape() as inner:
            divergence = kl()
        slope = _dot(joined(inner.gradient(divergence, params, None, "zero")), vector)
    return joined(outer.gradient(slope, params, None, "zero"))


def conjugate_gradient(times: Product, b: tf.Tensor, iterations: int) -> tf.Tensor:
    """The x with Ax = b, or near it, for a positive definite A that is known by its products."""

    def iterate(i: tf.Tensor, x: tf.Tensor, residual: tf.Tensor, p: tf.Tensor) -> object:
        product, squared = times(p), _dot(residual, residual)
        alpha = squared / _dot(p, product)
        residual -= alpha * product
        return i + 1, x + alpha * p, residual, residual + _dot(residual, residual) / squared * p

    return tf.while_loop(
        lambda i, x, residual, p: (
            (i < iterations) & (_dot(residual, residual) > 1e-10 * _dot(b, b))
        ),
        iterate,
        (0, tf.zeros_like(b), b, b),
        parallel_iterations=1,
    )[1]


def joined(tensors: Sequence[tf.Tensor | tf.Variable]) -> tf.Tensor:
    """All their entries as one vector."""
    return tf.concat([tf.reshape(tensor, [-1]) for tensor in tensors], 0)


def _assign(params: Sequence[tf.Variable], vector: tf.Tensor) -> None:
    pieces = tf.split(vector, [param.shape.num_elements() for param in params])
    for param, piece in zip(params, pieces, strict=True):
        param.assign(tf.reshape(piece, param.shape))


def _dot(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(a * b)
