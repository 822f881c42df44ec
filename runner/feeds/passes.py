"""Reads a `tf.data.Dataset` many times over, with new random draws each time."""

import collections
import itertools
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from runner.data.readers import elements


class Passes:
    """An iterable whose n-th iterator has the order of the dataset's own n-th iterator.

    Under a global seed, each of the dataset's own iterators repeats the draws of `tf.random`, so
    every epoch would get the same augmentation. These are stretches of one iterator, which draws
    on.
    """

    def __init__(self, dataset: tf.data.Dataset) -> None:
        self._length = int(dataset.cardinality())
        options = tf.data.Options()
        # A pass must not begin before it is asked for, and must shuffle as it would alone.
        options.experimental_warm_start = False
        options.experimental_optimization.inject_prefetch = False
        options.experimental_optimization.shuffle_and_repeat_fusion = False
        self._dataset = dataset.with_options(options)
        self._unread = 0
        self._iterator: Iterator[Any] | None = None
        self._current: Iterator[Any] = iter(())

    def __iter__(self) -> Iterator[Any]:
        self._unread += 1
        return self._begun()

    def _begun(self) -> Iterator[Any]:
        if self._length != tf.data.INFINITE_CARDINALITY:
            collections.deque(self._current, maxlen=0)  # The rest of the pass before.
        self._current = self._pass()
        # Not `yield from`, which would close the pass with this reader of it.
        for element in self._current:  # noqa: UP028
            yield element

    def _pass(self) -> Iterator[Any]:
        for _ in range(self._unread - 1):
            iter(self._dataset)  # Even one that is never read takes its turn in a reshuffling.
        self._unread = 0
        iterator = self._iterator = self._iterator or iter(self._repeated())
        if self._length != tf.data.UNKNOWN_CARDINALITY:
            length = self._length if self._length >= 0 else None
            yield from itertools.islice(elements(iterator), length)
        else:
            while (element := next(iterator)).has_value():
                yield element.get_value()

    def _repeated(self) -> tf.data.Dataset:
        if self._length != tf.data.UNKNOWN_CARDINALITY:
            return self._dataset.repeat()
        optional = tf.experimental.Optional
        end = tf.data.Dataset.from_tensors(optional.empty(self._dataset.element_spec))
        wrapped = self._dataset.enumerate().map(lambda _, element: optional.from_value(element))
        return wrapped.concatenate(end).repeat()
