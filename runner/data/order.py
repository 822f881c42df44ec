"""Which examples each step sees: a function of the seed and the step, and of nothing else."""

import functools
import math

import numpy as np


class Order:
    """Each epoch is a fresh permutation, cut into batches of one size.

    The last batch of an epoch is filled up with examples from the epoch's start, marked as
    padding. They weigh nothing, and being real they do no harm to batch-norm statistics.
    """

    def __init__(self, examples: int, batch_size: int) -> None:
        self.steps_per_epoch = math.ceil(examples / batch_size)
        self._examples = examples
        self._batch_size = batch_size
        self._epoch = functools.lru_cache(maxsize=1)(self._shuffle)

    def batches(self, seed: int, start: int, steps: int) -> tuple[np.ndarray, np.ndarray]:
        """Indices of shape (steps, batch size), and a mask that is false for padding."""
        epochs, places = np.divmod(np.arange(start, start + steps), self.steps_per_epoch)
        indices = [self._epoch(seed, int(e))[places[epochs == e]] for e in np.unique(epochs)]
        real = places[:, None] * self._batch_size + np.arange(self._batch_size) < self._examples
        return np.concatenate(indices), real

    def _shuffle(self, seed: int, epoch: int) -> np.ndarray:
        # NumPy keeps RandomState's output frozen, so an upgrade can't reorder a resumed run.
        random = np.random.RandomState(np.random.PCG64([seed, epoch]))
        order = random.permutation(self._examples).astype(np.int32)
        return np.resize(order, (self.steps_per_epoch, self._batch_size))
