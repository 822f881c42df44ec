"""What a task hands to an updater: a batch, and a loss function of it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from runner.gradients.random import Key

Terms = dict[str, tf.Tensor]


class Batch(NamedTuple):
    """The examples of one update. Every tensor has one fixed first axis, and padding weighs 0.

    `row` is each example's row in the data, or -1. A loss term's weighted sum is divided by the sum
    of `divisor`, which is the whole data's mean weight for each example and 0 for padding. Left
    empty, it is `weight`, which is right for equal weights but makes a rare, heavy one count less.
    """

    data: Any
    weight: tf.Tensor
    row: tf.Tensor
    divisor: tf.Tensor | tuple[()] = ()

    @classmethod
    def without_rows(cls, data: Any, weight: tf.Tensor, divisor: Any = ()) -> "Batch":
        """A batch of examples that the task made itself."""
        return cls(data, weight, tf.fill(weight.shape, tf.constant(-1, tf.int64)), divisor)

    def counted(self, times: tf.Tensor) -> "Batch":
        """The batch with each example standing for `times` examples, such as its tokens."""
        weight, divisor = tf.nest.map_structure(lambda t: t * times, (self.weight, self.divisor))
        return self._replace(weight=weight, divisor=divisor)


# Returns named terms, or those and named metrics. Each has one value per example; a scalar term
# is a regulariser, which counts once per update.
Loss = Callable[[Batch, Key], Terms | tuple[Terms, Terms]]
