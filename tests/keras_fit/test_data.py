"""Arrays and streams under `runner.fit`."""

import itertools

import keras
import numpy as np
import pytest
import scipy.sparse
import tensorflow as tf
from keras import layers

from fits import X, Y, assert_close, fit, line


def values_seen(data, **arguments):
    """The first value of each batch, as the step got it."""
    step = lambda batch: tf.reshape(tf.nest.flatten(batch)[0], [-1])[0]  # noqa: E731
    history = fit(step, data, state={"none": tf.Variable(0.0)}, **arguments)
    return history.run.trace()["train/loss"].to_numpy()


def test_arrays_are_shuffled_anew_in_each_epoch():
    first, second = values_seen(np.arange(20.0), batch_size=1, epochs=2).reshape(2, 20)
    assert sorted(first) == sorted(second) == list(range(20))
    assert first.tolist() != second.tolist()


@pytest.mark.parametrize("known_length", [True, False])
def test_a_seeded_pipeline_draws_anew_in_each_epoch(known_length):
    keras.utils.set_random_seed(0)
    noise = tf.data.Dataset.range(3).map(lambda _: tf.random.uniform([1]))
    noise = noise if known_length else noise.filter(lambda _: True)
    assert len(set(values_seen(noise, epochs=3))) == 9


def test_an_endless_generator_is_read_no_further_than_it_is_trained_on():
    counter, buffer = itertools.count(), np.zeros((2, 4), "float32")

    def batches():
        for count in counter:
            buffer[:] = max(count, 1) / 100  # Keras looks at the first two before it uses one.
            yield buffer, buffer[:, :1]

    ours, theirs = line(), line()
    history = fit(ours, batches(), steps_per_epoch=40, epochs=2, shuffle=False)
    x = np.repeat(np.arange(80).clip(1) / 100, 8).reshape(160, 4)
    theirs.fit(x, x[:, :1], batch_size=2, shuffle=False, verbose=0)
    assert (next(counter), history.run.summary["step"]) == (80, 80)
    assert_close(ours.get_weights(), theirs.get_weights())


def test_arrays_too_large_for_the_device_train_after_a_stream_of_the_same_shapes(monkeypatch):
    monkeypatch.setattr("runner.keras_fit.sources.DEVICE_BYTES", 0)
    stream = tf.data.Dataset.from_tensor_slices((X, Y)).batch(16)
    ours, theirs = line(), line()
    for model, train in ((ours, fit), (theirs, keras.Model.fit)):
        train(model, stream, shuffle=False, verbose=0)
        train(model, X, -Y, 16, shuffle=False, verbose=0)
    assert_close(ours.get_weights(), theirs.get_weights())


def test_batches_may_differ_in_every_size():
    random = np.random.default_rng(0)
    shapes = [(3, 5), (3, 5), (2, 7), (3, 5), (4, 2), (4, 2), (1, 9)]
    batches = [(random.normal(size=(*shape, 4)), np.ones((*shape, 1))) for shape in shapes]

    def build():
        keras.utils.set_random_seed(0)
        model = keras.Sequential([keras.Input((None, 4)), layers.Dense(1)])
        model.compile("sgd", "mse")
        return model

    ours, theirs = build(), build()
    history = fit(ours, (batch for batch in batches), shuffle=False)
    for batch in batches:
        theirs.train_on_batch(*batch)
    assert_close(ours.get_weights(), theirs.get_weights())
    assert (history.run.summary["step"], history.run.summary["steps"]) == (7, 7)


@pytest.mark.parametrize("kind", ["sparse", "text"])
def test_inputs_that_are_not_dense_numbers_train_as_under_model_fit(kind):
    x = scipy.sparse.csr_matrix(X * (X > 0))
    if kind == "text":
        x = np.array([["a b", "b", "c a a"][i % 3] for i in range(48)], object)

    def build():
        keras.utils.set_random_seed(0)
        words = layers.TextVectorization(vocabulary=["a", "b"], output_mode="count")
        first = (
            [keras.Input((), dtype="string"), words]
            if kind == "text"
            else [keras.Input((4,), sparse=True)]
        )
        model = keras.Sequential([*first, layers.Dense(1)])
        model.compile("sgd", "mse")
        return model

    ours, theirs = build(), build()
    fit(ours, x, Y, 20, shuffle=False)
    theirs.fit(x, Y, 20, shuffle=False, verbose=0)
    assert_close(ours.get_weights(), theirs.get_weights())
