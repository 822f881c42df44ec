"""What makes two calls the same one, for a run's name."""

import argparse
import functools
import logging
import types

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from fits import X, Y, line
from runner.calls import describe
from runner.calls.call import Call
from runner.calls.fingerprint import digest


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
OWN = """
class Own({}):
    def __init__(self, k):
        super().__init__()
        self._k, self.config, self._calls = k, {{"k": 1}}, 0
    def {}(self, *x):
        self._calls += 1
        return x[-1] * self._k * self.config["k"]
"""


def own(base, method, *arguments):
    return defined(OWN.format(base, method), "Own")(*arguments)


def reading(expression, **constants):
    return with_loss(defined(f"def loss(y, p): return {expression} * p", "loss", **constants))


def module(**constants):
    vars(made := types.ModuleType("settings")).update(constants)
    return made


def configured(n):
    layer = own("keras.Layer", "call", 1)
    layer.config["k"] = n
    return layer


SCHEDULE = "keras.optimizers.schedules.LearningRateSchedule"
HELPED = "def helper(x): return x * {}\ndef loss(y, p): return helper(y - p)"
MODELS = {
    "a decorated step": lambda n: line(kind=defined(DECORATED.format(n), "Own")),
    "a partial": lambda n: with_loss(functools.partial(powered, power=n)),
    "a default": lambda n: with_loss(lambda y, p, power=n: powered(y, p, power)),
    "a global": lambda n: with_loss(defined("def loss(y, p): return K * p", "loss", K=n)),
    "an array": lambda n: with_loss(defined("def loss(y, p): return K * p", "loss", K=X * n)),
    "an attribute": lambda n: reading("args.k", args=argparse.Namespace(k=n)),
    "a class's attribute": lambda n: reading("C.k", C=type("C", (), {"k": n})),
    "a module's attribute": lambda n: reading("settings.K", settings=module(K=n)),
    "a key": lambda n: reading("c['loss'].get('k')", c={"loss": {"k": n}}),
    "a word": lambda n: reading("(MODE == 'a')", MODE="ab"[n - 1]),
    "a variable": lambda n: reading("v", v=tf.Variable(float(n), trainable=False)),
    "a layer that it calls": lambda n: reading("f(y)", f=layers.GaussianNoise(n / 4)),
    "a loss's setting": lambda n: with_loss(own("keras.Loss", "call", n)),
    "a callable's setting": lambda n: with_loss(own("object", "__call__", n)),
    "a layer's private setting": lambda n: line(None, lambda: own("keras.Layer", "call", n)),
    "a layer's config": lambda n: line(None, lambda: configured(n)),
    "a regulariser's setting": lambda n: line(
        None, lambda: layers.Dense(1, bias_regularizer=own("keras.Regularizer", "__call__", n))
    ),
    "a helper": lambda n: with_loss(defined(HELPED.format(n), "loss")),
    "a held loss": lambda n: Holder(keras.losses.Huber(n / 2)),
    "a held word": lambda n: Holder(["hinge", "wasserstein"][n - 1]),
    "a connection": lambda n: wired(lambda *tensors: tensors[n - 1] + tensors[2]),
    "a constant": lambda n: wired(lambda *tensors: tensors[2] * n),
}


@pytest.mark.parametrize("change", MODELS)
def test_a_model_is_another_one_after_a_change_of(change):
    first, again, other = (describe.of_model(MODELS[change](n)) for n in (1, 1, 2))
    assert first == again != other


def test_a_schedule_is_another_one_with_another_setting():
    optimizers = (keras.optimizers.SGD(own(SCHEDULE, "__call__", n)) for n in (1, 1, 2))
    first, again, other = map(describe.of_optimizer, optimizers)
    assert first == again != other


def test_what_the_code_does_not_read_or_only_counts_in_is_no_part_of_it():
    source = """
def loss(y, p):
    seen["calls"] += 1
    args.calls = args.calls + 1
    log.info("%s", seen["calls"])
    return args.k * p * loss.scale
loss.scale = 1
"""

    def described(n):
        args = argparse.Namespace(k=1, calls=n, started=n)
        named = {"args": args, "seen": {"calls": n}, "log": logging.getLogger(str(n))}
        return describe.of_model(with_loss(defined(source, "loss", **named)))

    assert described(1) == described(2)


def test_a_loss_that_names_itself_is_described():
    source = "class Own(keras.Loss):\n  def call(self, y, p): return it.name\nit = Own()"
    assert describe.of_model(with_loss(defined(source, "it")))["loss"] == "Own()"


def test_a_stream_is_known_by_its_numbers_as_they_were_before_any_fit():
    class Scaled(keras.utils.PyDataset):
        def __init__(self, scale):
            super().__init__()
            self.scale, self.order = scale, np.random.default_rng().permutation(48)

        def __len__(self):
            return 1

        def __getitem__(self, _):
            return X[self.order] * self.scale, Y[self.order]

    def scaled(scale):
        yield X * scale, Y

    def of(data):
        return describe.of_data(Call.of(line(), data))

    for make in (Scaled, scaled):
        assert of(make(1)) == of(make(1)) != of(make(2))
    before = of(data := Scaled(1))
    data.scale = 2  # As a callback may, which a rerun doesn't call for a finished fit.
    assert of(data) == before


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
    assert digest(np.array([b"a"])) != digest(np.array([b"b"]))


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
    ],
)
def test_a_pipeline_is_known_by_any_tensors_that_it_holds(make):
    first, again, other = (describe.of_data(Call.of(line(), make(n))) for n in (1, 1, 2))
    assert first == again != other


def test_a_callbacks_list_of_numbers_is_among_the_arguments():
    class Drops(keras.callbacks.Callback):
        def __init__(self, milestones):
            self.milestones = milestones

    described = describe.of_arguments(Call.of(line(), callbacks=[Drops([10, 20])]))
    assert described["callbacks"] == ["Drops(milestones=[10, 20])"]
