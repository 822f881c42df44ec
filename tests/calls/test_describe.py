"""What makes two calls the same one, for a run's name."""

import functools

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from fits import X, Y, assert_close, fit, line
from runner.calls import describe
from runner.calls.call import Call


def defined(source, name, **constants):
    namespace = {"__name__": "script", "tf": tf, "keras": keras, **constants}
    exec(source, namespace)
    return namespace[name]


def with_loss(loss):
    model = line()
    model.compile("sgd", loss)
    return model


def powered(y, prediction, power):
    return abs(y - prediction) ** power


def wired(connect):
    inputs = keras.Input((4,))
    hidden = layers.Dense(4)(inputs)
    model = keras.Model(inputs, connect(inputs, hidden, layers.Dense(4)(hidden)))
    model.compile("sgd", "mse")
    return model


class Holder(keras.Model):
    def __init__(self, held):
        super().__init__()
        self.held = held
        self.compile()


DECORATED = """
class Own(keras.Model):
    @tf.function
    def train_step(self, data):
        return {}
"""
HELPED = "def helper(x): return x * {}\ndef loss(y, p): return helper(y - p)"
MODELS = {
    "a decorated step": lambda n: line(kind=defined(DECORATED.format(n), "Own")),
    "a partial": lambda n: with_loss(functools.partial(powered, power=n)),
    "a default": lambda n: with_loss(lambda y, p, power=n: powered(y, p, power)),
    "a global": lambda n: with_loss(defined("def loss(y, p): return K * p", "loss", K=n)),
    "an array": lambda n: with_loss(defined("def loss(y, p): return K * p", "loss", K=X * n)),
    "a helper": lambda n: with_loss(defined(HELPED.format(n), "loss")),
    "a held loss": lambda n: Holder(keras.losses.Huber(n / 2)),
    "a held word": lambda n: Holder(["hinge", "wasserstein"][n - 1]),
    "a Lambda": lambda n: line(None, lambda: layers.Lambda([lambda x: -x, lambda x: x][n - 1])),
    "the weight of an output called code": lambda n: line(loss_weights={"code": n}),
    "a connection": lambda n: wired(lambda *tensors: tensors[n - 1] + tensors[2]),
    "a constant": lambda n: wired(lambda *tensors: tensors[2] * n),
}


@pytest.mark.parametrize("change", MODELS)
def test_a_model_is_another_one_after_a_change_of(change):
    first, again, other = (describe.of_model(MODELS[change](n)) for n in (1, 1, 2))
    assert first == again != other


def test_a_model_that_is_built_again_without_a_seed_is_the_same():
    def model():
        model = keras.Sequential([layers.RandomCrop(2, 2), layers.RandomFlip(), layers.Dense(1)])
        model.compile("sgd", "mse")
        return model

    assert describe.of_model(model()) == describe.of_model(model())


def test_a_layer_whose_config_fails_or_holds_bytes_is_described():
    class Broken(layers.Identity):
        def get_config(self):
            return {"units": self.units}

    assert describe.of_model(line(None, Broken))["layers"] == "Broken Dense(1)"
    assert describe.digest(np.array([b"a"])) != describe.digest(np.array([b"b"]))


def test_a_pipeline_is_another_one_with_other_batches_or_another_map():
    def pipeline(size=8, noise=0.1, count=3):
        dataset = tf.data.Dataset.from_tensor_slices((X, Y)).shuffle(48).batch(size).take(count)
        return describe.of_data(Call.of(line(), dataset.map(lambda x, y: (x + noise, y))))

    assert pipeline() == pipeline()
    assert pipeline() not in (pipeline(size=4), pipeline(noise=0.2), pipeline(count=2))


@pytest.mark.parametrize(
    "make",
    [
        lambda n: tf.data.Dataset.from_tensor_slices(tf.ragged.constant([[n], [2, 3]])),
        lambda n: tf.data.Dataset.from_tensor_slices(tf.sparse.eye(2) * float(n)),
        lambda n: tf.data.Dataset.from_tensors(f"word {n}"),
        lambda n: tf.data.Dataset.from_tensor_slices(np.eye(2)[[0, 0, n - 1]]),
        lambda n: tf.data.Dataset.from_tensor_slices((X, np.roll(Y, n))),
        lambda n: tf.data.Dataset.from_tensor_slices(X).shard(3, n),
        lambda n: tf.data.Dataset.from_generator(lambda rows=X * n: rows, tf.float32),
        lambda n: tf.data.Dataset.from_generator(range, tf.int32, args=[n]),
    ],
)
def test_a_pipeline_is_known_by_any_tensors_that_it_holds(make):
    first, again, other = (describe.of_data(Call.of(line(), make(n))) for n in (1, 1, 2))
    assert first == again != other


def test_a_callbacks_list_of_numbers_is_among_the_arguments():
    class Drops(keras.callbacks.Callback):
        def __init__(self, milestones, factor):
            self.milestones = milestones
            self._by = factor

    described = describe.of_arguments(Call.of(line(), callbacks=[Drops([10, 20], 0.5)]))
    assert described["callbacks"] == ["Drops(milestones=[10, 20], factor=0.5)"]


def test_a_pipeline_is_the_same_with_its_rows_in_another_order_and_other_tuning():
    def pipeline(order, ahead):
        rows = tf.data.Dataset.from_tensor_slices((X[order], Y[order])).shuffle(9, seed=ahead)
        return describe.of_data(Call.of(line(), rows.map(tf.add, ahead).prefetch(ahead)))

    assert pipeline(np.arange(48), 1) == pipeline(np.arange(48)[::-1], 2)


def test_an_optimizer_whose_schedule_has_no_config_is_described_and_overridden():
    class Flat(keras.optimizers.schedules.LearningRateSchedule):
        def __call__(self, step):
            return 0.1

    model, twin = (line(keras.optimizers.SGD(Flat(), weight_decay=d)) for d in (0.25, 0.5))
    assert describe.of_optimizer(model.optimizer)["weight_decay"] == 0.25
    fit(model, X, Y, 48, overrides=["optimizer.weight_decay=0.5"])
    twin.fit(X, Y, 48, verbose=0)
    assert_close(model.get_weights(), twin.get_weights())
