"""Terms that are added to the loss once per update."""

from collections.abc import Callable

import tensorflow as tf

from runner.gradients.norms import joint_norm


def l1(params: list[tf.Tensor]) -> tf.Tensor:
    """Σ|w|."""
    return tf.add_n([tf.reduce_sum(tf.abs(param)) for param in params])


def l2(params: list[tf.Tensor]) -> tf.Tensor:
    """Σw², as in Keras: its gradient is 2w."""
    return tf.add_n([tf.reduce_sum(tf.square(param)) for param in params])


def gradient_norm(grads: list[tf.Tensor]) -> tf.Tensor:
    """The global norm of the loss's gradient. Its own gradient is taken as 0 where it is 0."""
    flat = tf.stop_gradient(joint_norm(grads)) == 0
    safe = joint_norm([tf.where(flat, tf.ones_like(grad), grad) for grad in grads])
    return tf.where(flat, 0.0, tf.cast(safe, tf.float32))


def unit_slope(critic: Callable[[tf.Tensor], tf.Tensor], x: tf.Tensor) -> tf.Tensor:
    """(‖∇ₓ critic(x)‖ − 1)² for each example. Gulrajani et al. 2017.

    A loss scale multiplies the finished loss, so it never enters this tape.
    """
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(x)
        scores = critic(x)
    squares = tf.square(tape.gradient(scores, x))
    return tf.square(tf.sqrt(tf.reduce_sum(squares, list(range(1, x.shape.rank))) + 1e-12) - 1)
