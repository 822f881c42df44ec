"""Each example's gradient of a variable, held as the factors that it is made of.

A kernel's gradient is a sum of outer products, of the layer's inputs and its outputs' gradients.
Those give each example's norm, and any weighted sum of the examples, without a whole gradient for
each (Goodfellow 2015). The factors are read from the operation that would have made the gradient,
so they are right whatever layer it belongs to. Any other gradient is held whole.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import tensorflow as tf

from runner.gradients.sparse import merged

_KEEP_ORDER = ("Identity", "Cast", "Reshape")


class ExampleGradients(Protocol):
    """The gradients of one variable for the examples of a batch."""

    def squared_norms(self) -> tf.Tensor:
        """Return each example's, in float64."""

    def weighted_sum(self, weights: tf.Tensor) -> tf.Tensor:
        """Return the sum over examples, in float32 and in any shape of the right size."""


@dataclass
class Whole:
    """A row of `values` for each example."""

    values: tf.Tensor

    def squared_norms(self) -> tf.Tensor:
        return _squares(self.values)

    def weighted_sum(self, weights: tf.Tensor) -> tf.Tensor:
        return tf.tensordot(tf.cast(weights, tf.float32), self.values, 1)


@dataclass
class Products:
    """An example's gradient is `left`ᵀ `right`. Each has the axes example, position and unit."""

    left: tf.Tensor
    right: tf.Tensor

    def squared_norms(self) -> tf.Tensor:
        if self.left.shape[1] == 1:
            return _squares(self.left) * _squares(self.right)
        left, right = (tf.cast(factor, tf.float64) for factor in (self.left, self.right))
        grams = tf.matmul(left, left, transpose_b=True) * tf.matmul(right, right, transpose_b=True)
        return tf.abs(tf.reduce_sum(grams, (1, 2)))  # Rounding may leave it just below 0.

    def weighted_sum(self, weights: tf.Tensor) -> tf.Tensor:
        right = self.right * tf.cast(weights, tf.float32)[:, None, None]
        flat = (tf.reshape(factor, [-1, factor.shape[-1]]) for factor in (self.left, right))
        return tf.matmul(*flat, transpose_a=True)


@dataclass
class TableRows:
    """An example's gradient adds `values` to the `rows` of a table that has `count` of them."""

    values: tf.Tensor
    rows: tf.Tensor
    count: int

    def squared_norms(self) -> tf.Tensor:
        examples = self.rows.shape[0]
        places = (
            tf.cast(self.rows, tf.int64) + self.count * tf.range(examples, dtype=tf.int64)[:, None]
        )
        values = tf.reshape(self.values, [-1, self.values.shape[-1]])
        each = merged(tf.IndexedSlices(values, tf.reshape(places, [-1])))
        return tf.math.unsorted_segment_sum(
            _squares(each.values), each.indices // self.count, examples
        )

    def weighted_sum(self, weights: tf.Tensor) -> tf.Tensor:
        values = self.values * tf.cast(weights, tf.float32)[:, None, None]
        return tf.math.unsorted_segment_sum(values, self.rows, self.count)


class Factored(NamedTuple):
    """Tensors of one example, and what makes the gradients of a batch from a stack of each."""

    tensors: Any
    gradients: Callable[[Any], ExampleGradients]


class _Product(NamedTuple):
    """`arranged` gives the factors of `Products` from stacks of the two operands."""

    operands: tuple[tf.Tensor, tf.Tensor]
    arranged: Callable[[tf.Tensor, tf.Tensor], tuple[tf.Tensor, tf.Tensor]]
    shape: tuple[int, int]


def factored(grad: tf.Tensor | tf.IndexedSlices, shape: tf.TensorShape) -> Factored:
    """Return one example's gradient of a variable of this shape, in its smallest form."""
    # Factors can be stacked only if each example's are known to have the same shape.
    is_traced, is_sparse = not tf.executing_eagerly(), isinstance(grad, tf.IndexedSlices)
    if is_traced and is_sparse and shape.rank == 2 and grad.values.shape.is_fully_defined():
        rows = grad.values, tf.reshape(grad.indices, grad.values.shape[:1])
        return Factored(rows, lambda stacked: TableRows(stacked[0], stacked[1], shape[0]))
    grad = tf.convert_to_tensor(grad)
    terms = _products(grad) if is_traced else []
    if not all(one.shape.is_fully_defined() for term in terms for one in term.operands):
        terms = []
    if len({term.shape for term in terms}) != 1 or math.prod(terms[0].shape) != math.prod(shape):
        return Factored(tf.reshape(grad, [math.prod(shape)]), Whole)

    def gradients(stacked: Any) -> ExampleGradients:
        pairs = (term.arranged(*two) for term, two in zip(terms, stacked, strict=True))
        left, right = (
            tf.cast(tf.concat(parts, 1), tf.float32) for parts in zip(*pairs, strict=True)
        )
        if 2 * left.shape[1] ** 2 < math.prod(shape):
            return Products(left, right)
        # With so many positions, the gradients are smaller than the products of those.
        return Whole(tf.reshape(tf.matmul(left, right, transpose_a=True), [-1, math.prod(shape)]))

    return Factored([term.operands for term in terms], gradients)


def _products(grad: tf.Tensor) -> list[_Product]:
    """The matrix products that add up to it. None at all, if any part is something else."""
    operation = grad.op
    if operation.type in _KEEP_ORDER:
        return _products(operation.inputs[0])
    if operation.type == "AddN":  # A variable that is used several times.
        parts = [_products(part) for part in operation.inputs]
        return [term for part in parts for term in part] if all(parts) else []
    if operation.type == "Conv2DBackpropFilter":
        return _convolution(operation)
    if operation.type == "MatMul":
        return _matrix_product(operation, "transpose_a", "transpose_b")
    if operation.type == "Sum" and (summed := operation.inputs[0].op).type == "BatchMatMulV2":
        # A kernel that was broadcast over leading axes has its gradient summed over them.
        is_single = operation.inputs[0].shape[:-2].num_elements() == 1
        if is_single or operation.inputs[1].op.type == "BroadcastGradientArgs":
            return _matrix_product(summed, "adj_x", "adj_y")
    return []


def _matrix_product(operation: tf.Operation, *flags: str) -> list[_Product]:
    left, right = operation.inputs
    is_transposed = [operation.get_attr(flag) for flag in flags] == [True, False]
    if not (is_transposed and left.shape.rank and left.shape[:-1] == right.shape[:-1]):
        return []
    shape = left.shape[-1], right.shape[-1]
    return [_Product((left, right), lambda a, b: (_by_position(a), _by_position(b)), shape)]


def _convolution(operation: tf.Operation) -> list[_Product]:
    (images, _, right), kernel = operation.inputs, operation.outputs[0].shape
    strides, rates, padding, layout = map(
        operation.get_attr, ("strides", "dilations", "padding", "data_format")
    )
    is_plain = kernel.is_fully_defined() and kernel[2] == images.shape[-1]  # It has no groups.
    if not is_plain or layout != b"NHWC" or padding == b"EXPLICIT":
        return []

    def arranged(images: tf.Tensor, right: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        flat = tf.reshape(images, [-1, *images.shape[2:]])
        patches = tf.image.extract_patches(
            flat, [1, *kernel[:2], 1], strides, rates, padding.decode()
        )
        return tf.reshape(patches, [images.shape[0], -1, patches.shape[-1]]), _by_position(right)

    return [_Product((images, right), arranged, (math.prod(kernel[:3]), kernel[3]))]


def _by_position(stacked: tf.Tensor) -> tf.Tensor:
    return tf.reshape(stacked, [stacked.shape[0], -1, stacked.shape[-1]])


def _squares(values: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(tf.square(tf.cast(values, tf.float64)), list(range(1, values.shape.rank)))
