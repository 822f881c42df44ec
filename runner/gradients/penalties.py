"""Terms that are added to the loss once per update."""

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
