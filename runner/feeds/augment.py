"""Random changes to training images. They follow from a key alone, so they resume exactly."""

import tensorflow as tf

from runner.data.dataset import Augmentation
from runner.gradients.random import Key, fold, normal, uniform


def augmented(images: tf.Tensor, how: Augmentation, key: Key) -> tf.Tensor:
    """Float32 images of the same shape: (examples, height, width, channels)."""
    images, count = tf.cast(images, tf.float32), images.shape[0]
    if how.flip:
        mirrored = uniform(fold(key, "flip"), [count, 1, 1, 1]) < 0.5
        images = tf.where(mirrored, tf.reverse(images, [2]), images)
    if how.crop:
        # The same as repeating the edges outwards by `crop` pixels, and cutting a window from that.
        for axis in (1, 2):
            draw = uniform(fold(key, "crop", axis), [count, 1])
            shift = tf.cast(draw * (2 * how.crop + 1), tf.int32) - how.crop
            side = images.shape[axis]
            window = tf.clip_by_value(tf.range(side) + shift, 0, side - 1)
            images = tf.gather(images, window, axis=axis, batch_dims=1)
    if how.noise_snr is not None:
        power = tf.reduce_mean(tf.square(images), axis=[1, 2, 3], keepdims=True)
        spread = tf.sqrt(power / 10 ** (how.noise_snr / 10))
        images += spread * normal(fold(key, "noise"), images.shape)
    return images
