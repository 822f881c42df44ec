"""`clip=per_example` against a loop over the examples."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from bench import Bench, assert_all_close, batch_of, norm
from runner.gradients.role import Role

COUNT = 5


def ids(x):
    return keras.ops.cast(keras.ops.abs(2 * x), "int32") % 4


def twice(layer, x):
    return layer(keras.ops.tanh(layer(x)))


class Tied(keras.Layer):
    """Looks rows up in a table, and multiplies by the same table."""

    def build(self, _):
        self.table = self.add_weight((4, 6), "random_normal")

    def call(self, x):
        return keras.ops.take(self.table, ids(x), axis=0) @ keras.ops.transpose(self.table)


class Penalised(layers.Dense):
    def call(self, x):
        return super().call(x) * keras.ops.sum(self.kernel**2) / 24  # About 1.


# An input's shape, the layers, and whether the largest variable's gradient is never held whole.
CASES = {
    "dense": ((30,), lambda x: layers.Dense(20, "tanh")(x), True),
    "dense, shared": ((3, 24), lambda x: twice(layers.Dense(24), x), True),
    "dense, many positions": ((9, 2), lambda x: layers.Dense(3)(x), False),
    "dense, also used otherwise": ((30,), lambda x: Penalised(20)(x), False),
    "convolution": ((7, 7, 2), lambda x: layers.Conv2D(3, 3, 2, "same")(x), False),
    "convolution, wide": ((6, 6, 8), lambda x: layers.Conv2D(16, 3, dilation_rate=2)(x), True),
    "convolution, 1D and shared": (
        (3, 8),
        lambda x: twice(layers.Conv1D(8, 3, 1, "same"), x),
        True,
    ),
    "convolution, depthwise": ((5, 5, 2), lambda x: layers.SeparableConv2D(3, 3)(x), False),
    "convolution, transposed": ((2, 2, 8), lambda x: layers.Conv2DTranspose(9, 3, 2)(x), True),
    "embedding": ((6,), lambda x: layers.Embedding(90, 3)(ids(x)), True),
    "embedding, tied": ((6,), lambda x: Tied()(x), False),
    "attention": ((3, 16), lambda x: layers.MultiHeadAttention(2, 8)(x, x), True),
    "layer norm": ((3, 4), lambda x: layers.LayerNormalization()(layers.Dense(4)(x)), False),
    "recurrent": ((3,), lambda x: layers.GRU(3)(layers.Embedding(4, 2)(ids(x))), False),
}


@pytest.mark.slow
@pytest.mark.parametrize("xla", [False, pytest.param(True, marks=pytest.mark.exhaustive)])
@pytest.mark.parametrize("case", CASES)
def test_it_equals_a_loop_over_the_examples(case, xla):
    shape, apply, is_factored = CASES[case]
    keras.utils.set_random_seed(0)
    model = keras.Model(inputs := keras.Input(shape), apply(inputs))
    x, weight = np.random.normal(size=(COUNT, *shape)).astype("float32"), [1, 2, 0, 3, 4]

    def losses(x):
        return tf.reduce_mean(tf.reshape(tf.cos(model(x) + 1), [x.shape[0], -1]), axis=1)

    each = []
    for example in x:
        with tf.GradientTape() as tape:
            loss = losses(example[None])
        each.append([tf.convert_to_tensor(g).numpy() for g in tape.gradient(loss, model.weights)])
    limit = np.median([norm(grads) for grads in each])
    shares = [w / 10 * min(1, limit / norm(grads)) for w, grads in zip(weight, each, strict=True)]
    expected = [np.tensordot(shares, part, 1) for part in zip(*each, strict=True)]

    updater = Bench(Role(model), "clip=per_example", f"clip.threshold={limit}").updater

    @tf.function(autograph=False, jit_compile=xla)
    def gradients():
        key = tf.zeros(2, tf.int64)
        return updater.gradients(lambda b, _: {"x": losses(b.data)}, batch_of(x, weight), key).grads

    found = gradients()
    assert_all_close([found[path] for path in updater.params], expected, rtol=1e-5, atol=1e-7)
    if is_factored:
        size = max(weight.numpy().size for weight in model.weights)
        graph = gradients.get_concrete_function().graph
        shapes = (out.shape for op in graph.get_operations() for out in op.outputs)
        assert all((shape.num_elements() or 0) < COUNT * size for shape in shapes)


class Divergence(layers.Identity):
    def call(self, x):
        self.add_loss(keras.ops.mean(x**2))
        return x


@pytest.mark.parametrize("traced", [False, True])
def test_what_layers_add_for_an_example_is_clipped_with_it_and_a_weights_regulariser_is_not(traced):
    keras.utils.set_random_seed(0)
    dense = layers.Dense(
        3, activity_regularizer="l1", bias_regularizer="l2", bias_initializer="ones"
    )
    model = keras.Sequential([keras.Input((4,)), dense, Divergence()])
    x = np.random.normal(size=(COUNT, 4)).astype("float32")
    kernel, bias = model.get_weights()
    outputs = x @ kernel + bias
    slopes = np.cos(outputs) + 0.01 * np.sign(outputs) + 2 * outputs / 3
    norms = np.linalg.norm(slopes, axis=1) * np.sqrt((x**2).sum(axis=1) + 1)
    slopes *= np.minimum(1, np.median(norms) / norms)[:, None] / COUNT
    expected = [x.T @ slopes, slopes.sum(axis=0) + 0.02 * bias]

    updater = Bench(Role(model), "clip=per_example", f"clip.threshold={np.median(norms)}").updater

    def gradients():
        def loss(batch, _):
            return {"x": tf.reduce_sum(tf.sin(model(batch.data)), axis=1)}

        return updater.gradients(loss, batch_of(x, [1] * COUNT), tf.zeros(2, tf.int64)).grads

    found = (tf.function(gradients, autograph=False) if traced else gradients)()
    assert_all_close([found[path] for path in updater.params], expected, rtol=1e-5, atol=1e-7)
