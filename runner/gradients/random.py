"""Randomness as a pure function of a key, so that any step can be repeated on its own.

A key is two non-negative int64s, which `tf.random.stateless_*` takes as its seed.
"""

import math
import zlib
from collections.abc import Sequence
from typing import TypeAlias

import tensorflow as tf

Key: TypeAlias = tf.Tensor

_PRIME = 2**31 - 1
_MULTIPLIER = 1_583_458_089


def key_for(seed: tf.Tensor, step: tf.Tensor) -> Key:
    """The key of one step of a run."""
    return tf.stack([tf.cast(seed, tf.int64), tf.cast(step, tf.int64)])


def fold(key: Key, *labels: int | str | tf.Tensor) -> Key:
    """An independent key for each sequence of labels."""
    stream, step = tf.unstack(key, 2)
    for label in labels:
        number = zlib.crc32(label.encode()) if isinstance(label, str) else label
        number = tf.cast(number, tf.int64) if tf.is_tensor(number) else number
        stream = (stream * _MULTIPLIER + (number + 1)) % _PRIME
    return tf.stack([stream, step])


def layer_seed(key: Key, layer: int) -> tf.Tensor:
    """State for a Keras seed generator, which counts its own draws in the second place."""
    stream = fold(key, layer, key[1])[0]
    return tf.stack([stream, tf.zeros_like(stream)])


def uniform(key: Key, shape: Sequence[int]) -> tf.Tensor:
    """Draws in (0, 1). They are made from integers, as XLA's floats differ from a graph's."""
    draws = tf.random.stateless_uniform(shape, key, 0, 2**23, dtype=tf.int32, alg="philox")
    return (tf.cast(draws, tf.float32) + 0.5) / 2**23


def normal(key: Key, shape: Sequence[int]) -> tf.Tensor:
    """Standard normal draws, by the Box-Muller transform."""
    radius, angle = tf.unstack(uniform(key, [2, *shape]))
    return tf.sqrt(-2 * tf.math.log(radius)) * tf.cos(2 * math.pi * angle)
