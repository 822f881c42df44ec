"""Gradients of a few rows of a table, such as an embedding's, and updates of those rows alone.

Shapes never depend on which rows were looked up, so all of this compiles under XLA.
"""

import contextlib
from collections.abc import Iterator
from typing import Any, TypeVar

import keras
import tensorflow as tf
from keras import optimizers

from runner.errors import ConfigError
from runner.gradients.device import in_xla

F = TypeVar("F")


def keeps_sparse(transform: F) -> F:
    """Mark a clip or transform that leaves zeros as they are, and to which they make no difference.

    Of a sparse gradient, it is given the `values_of`.
    """
    transform.keeps_sparse = True  # type: ignore[attr-defined]
    return transform


def merged(grad: tf.IndexedSlices) -> tf.IndexedSlices:
    """The gradient with each row's parts added up in one place, and zeros in the places left."""
    order = tf.argsort(grad.indices, stable=True)
    rows, count = tf.gather(grad.indices, order), tf.size(order)
    places = tf.cumsum(tf.cast(rows != tf.concat([rows[:1], rows[:-1]], 0), tf.int32))
    values = tf.math.unsorted_segment_sum(tf.gather(grad.values, order), places, count)
    rows = tf.maximum(tf.math.unsorted_segment_max(rows, places, count), 0)
    return tf.IndexedSlices(tf.ensure_shape(values, grad.values.shape), rows, grad.dense_shape)


def values_of(grad: tf.Tensor | tf.IndexedSlices) -> tf.Tensor:
    """The entries that may differ from 0. Those of a sparse gradient must have been `merged`."""
    return grad.values if isinstance(grad, tf.IndexedSlices) else grad


def with_values(grad: tf.Tensor | tf.IndexedSlices, values: tf.Tensor) -> Any:
    """The gradient with other `values_of`."""
    if isinstance(grad, tf.IndexedSlices):
        return tf.IndexedSlices(values, grad.indices, grad.dense_shape)
    return values


def check_can_be_lazy(optimizer: keras.Optimizer) -> None:
    """Refuse an optimizer that can't update some rows of a table without the others."""
    if reason := _needs_all_rows(optimizer):
        raise ConfigError(
            f"{reason} works on a table as a whole, so the optimizer can't be lazy. "
            "Remove optimizer.lazy, or use another optimizer for the embeddings."
        )


def takes_rows(optimizer: keras.Optimizer, table: keras.Variable, grad: Any, lazy: bool) -> bool:
    """Whether to update just the rows that have a gradient: if `lazy`, or if that is exact."""
    if not isinstance(grad, tf.IndexedSlices):
        return lazy and table.name == "embeddings"
    kind = type(optimizer)
    at_rest = kind is optimizers.Adagrad or (kind is optimizers.SGD and not optimizer.momentum)
    exact = at_rest and not (
        optimizer.weight_decay or table.constraint or _needs_all_rows(optimizer)
    )
    return lazy or (exact and (grad.indices.shape[0] or 0) < table.shape[0])


def _needs_all_rows(optimizer: keras.Optimizer) -> str | None:
    whole = optimizers.Adafactor, optimizers.Lamb, optimizers.Muon, optimizers.LossScaleOptimizer
    if isinstance(optimizer, whole):
        return type(optimizer).__name__
    options = "use_ema", "gradient_accumulation_steps"
    return next((option for option in options if getattr(optimizer, option)), None)


def _slots(optimizer: keras.Optimizer, table: keras.Variable) -> list[keras.Variable]:
    """The optimizer's variables for one weight. Keras keeps a list for each kind of slot."""
    place, count = optimizer._get_variable_index(table), len(optimizer._trainable_variables)

    def search(node: Any) -> Iterator[int]:
        if isinstance(node, list | tuple) and len(node) == count:
            yield id(node[place])
        for child in node if isinstance(node, list | tuple) else ():
            yield from search(child)

    found = {key for attribute in vars(optimizer).values() for key in search(attribute)}
    return [v for v in optimizer.variables if id(v) in found and v.shape == table.shape]


@contextlib.contextmanager
def on_rows(optimizer: keras.Optimizer, table: keras.Variable, grad: Any) -> Iterator[tf.Tensor]:
    """Have a table and its slots be just the rows that have a gradient, and yield that gradient.

    Any optimizer that works entry by entry can then update them with its own code.
    """
    variables, values = [table, *_slots(optimizer, table)], values_of(grad)
    places = tf.range(tf.shape(values)[0])
    live = tf.reduce_any(values != 0, list(range(1, table.ndim)))
    # A place without a gradient repeats one that has, so that both write the same to its row.
    source = tf.where(live, places, tf.argmax(live, output_type=tf.int32))
    rows = tf.gather(grad.indices, source) if isinstance(grad, tf.IndexedSlices) else source
    views = [_Rows(variable.value, rows) for variable in variables]
    try:
        for variable, view in zip(variables, views, strict=True):
            variable._value, variable._shape = view, tuple(view.shape)
        yield tf.identity(values)  # Keras needs all gradients to be from one graph.
    finally:
        for variable, view in zip(variables, views, strict=True):
            variable._value, variable._shape = view.whole, tuple(view.whole.shape)
    for view in views:
        new = tf.where(tf.reduce_any(live), tf.gather(view.value, source), view.before)
        view.whole.scatter_update(tf.IndexedSlices(new, rows))
        if not in_xla():  # After a scatter, TensorFlow would copy the whole table at each lookup.
            tf.raw_ops.DisableCopyOnRead(resource=view.whole.handle)


class _Rows:
    """Stands in for a `tf.Variable`, and holds some of its rows as a tensor."""

    def __init__(self, whole: tf.Variable, rows: tf.Tensor) -> None:
        self.whole = whole
        self.before = self.value = whole.sparse_read(rows)
        self.shape = self.value.shape

    def __getattr__(self, name: str) -> Any:
        return getattr(self.whole, name)

    def __tf_tensor__(self, dtype: Any = None, name: str | None = None) -> tf.Tensor:
        return self.value

    def __mul__(self, factor: tf.Tensor) -> tf.Tensor:
        return self.value * factor

    __rmul__ = __mul__

    def assign(self, value: tf.Tensor) -> None:
        self.value = tf.convert_to_tensor(value)

    def assign_add(self, change: tf.Tensor) -> None:
        self.value += change

    def assign_sub(self, change: tf.Tensor) -> None:
        self.value -= change
