"""The settings that a fit's code reads from objects."""

import functools
import gc
import logging
import types
from argparse import Namespace
from unittest.mock import MagicMock

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import callbacks, layers
from omegaconf import OmegaConf

from fits import Interrupt, X, Y, fit, interrupted, line, same_weights
from runner import ConfigError
from runner.calls import constants
from runner.calls.call import Call
from runner.keras_fit.function import model_for


def read(model=None, *data, **arguments):
    with constants.watched(Call.of(model or line(), *data, **arguments)) as found:
        return found


def with_loss(loss):
    model = line()
    model.compile("sgd", loss)
    return read(model)


def reading(expression, **named):
    return with_loss(eval(f"lambda y, p: {expression} * p", {"__name__": "script", **named}))


def own(base, k):
    class Own(base):
        def __init__(self):
            super().__init__()
            self._config, self.started = {"k": k}, np.random.default_rng().random()
            self.order = np.random.default_rng().permutation(8)

        def call(self, *x):
            return x[-1] * self._config["k"] + 0 * len(self.order)

        def export(self):
            return self.started

        if base not in (keras.Layer, keras.Loss):
            __call__ = __getitem__ = call

    return Own()


def module(**values):
    vars(made := types.ModuleType("settings")).update(values)
    return made


def helper(config):
    return config.k


def scaled(scale):
    yield X * scale, Y


def pipeline(augment):
    images = tf.data.Dataset.from_tensors((np.ones((2, 3, 3, 1), "float32"), Y[:2]))
    return read(None, images.map(lambda x, y: (augment(x), y)).prefetch(1))


def times(args):
    return lambda x: x * args.k


def own_optimizer(args):
    class Own(keras.optimizers.SGD):
        def update_step(self, gradient, variable, learning_rate):
            self.assign_sub(variable, args.k * gradient)

    return Own()


def generated(args):
    return read(None, tf.data.Dataset.from_generator(lambda: [X * args.k], tf.float32))


def words(text):
    vectorizer, texts = layers.TextVectorization(), tf.data.Dataset.from_tensors([text])
    vectorizer.adapt(texts)
    return read(None, texts.map(vectorizer))


CHANGES = {
    "an attribute": lambda n: reading("args.k", args=Namespace(k=n)),
    "a helper's argument": lambda n: reading("helper(args)", helper=helper, args=Namespace(k=n)),
    "a class's attribute": lambda n: reading("C.k", C=type("C", (), {"k": n})),
    "a module's attribute": lambda n: reading("settings.K", settings=module(K=n)),
    "a key": lambda n: reading("c['loss'].get('k')", c={"loss": {"k": n}}),
    "keywords": lambda n: reading("dict(**c)", c={"k": n}),
    "a config's list": lambda n: reading("c.w[0]", c=OmegaConf.create({"w": [n, 1]})),
    "a word": lambda n: reading("(MODE == 'l1')", MODE=f"l{n}"),
    "a variable": lambda n: reading("v", v=tf.Variable(float(n), trainable=False)),
    "a bfloat16": lambda n: reading("c.k", c=Namespace(k=tf.constant(n, tf.bfloat16))),
    "a Keras variable": lambda n: reading("v", v=keras.Variable(float(n), trainable=False)),
    "None": lambda n: reading("(c.cap or 1)", c=Namespace(cap=[None, 0.1][n - 1])),
    "a Lambda": lambda n: read(line(None, lambda: layers.Lambda(times(Namespace(k=n))))),
    "an activation": lambda n: read(line(None, lambda: layers.Dense(1, times(Namespace(k=n))))),
    "an optimizer": lambda n: read(line(own_optimizer(Namespace(k=n)))),
    "a dataset's generator": lambda n: generated(Namespace(k=n)),
    "a loss": lambda n: with_loss(own(keras.Loss, n)),
    "a callable": lambda n: with_loss(own(object, n)),
    "a layer": lambda n: read(line(None, lambda: own(keras.Layer, n))),
    "a regulariser": lambda n: read(
        line(None, lambda: layers.Dense(1, bias_regularizer=own(keras.Regularizer, n)))
    ),
    "a schedule": lambda n: read(
        line(keras.optimizers.SGD(own(keras.optimizers.schedules.LearningRateSchedule, n)))
    ),
    "a scheduler": lambda n: read(callbacks=[callbacks.LearningRateScheduler(own(object, n))]),
    "a step's object": lambda n: read(model_for(own(object, n).call, {"net": line()})),
    "a PyDataset": lambda n: read(None, own(keras.utils.PyDataset, n)),
    "a generator": lambda n: read(None, scaled(n)),
    "a vocabulary": lambda n: words([b"a a \xe9", b"\xe9 \xe9 a"][n - 1]),
    "an augmentation": lambda n: pipeline(
        layers.Pipeline([layers.RandomCrop(2, 2), layers.GaussianNoise(n / 4)])
    ),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_setting_is_found_in(change):
    first, again, other = (CHANGES[change](n) for n in (1, 1, 2))
    assert first == again
    assert sum(value != other[path] for path, value in first.items()) >= 1


def test_what_no_code_reads_and_a_secret_are_no_settings():
    def found(n):
        config = {"k": 1, "started": n, "api_key": "ab"[n], "run": f"run_2026010{n}"}
        expression = "c['k'] * sum({1: p}.values()) * log.info(c['api_key'], c['run'])"
        return reading(expression, c=config, log=logging.getLogger(str(n)))

    assert found(0) == found(1)


def test_functions_that_name_each_other_are_read_once():
    def down(x, n):
        return half(x)

    half = functools.partial(down, n=1)
    assert "loss.half.keywords.n" in with_loss(lambda y, p: half(p))


def test_attributes_that_are_made_on_demand_are_not_followed():
    class Anything:
        def __getattr__(self, name):
            return 3 if name == "k" else Anything()

    found = reading("mock.run.log(any.k, any.data.T)", mock=MagicMock(), any=Anything())
    assert [path for path in found if "any" in path or "mock" in path] == ["loss.any.k"]


def test_a_changed_setting_is_refused_by_its_name():
    beta = tf.Variable(0.0, trainable=False)

    def program(alpha, value):
        args, model = Namespace(alpha=alpha), line()
        beta.assign(value)
        model.compile("sgd", lambda y, p: beta * args.alpha * (y - p) ** 2, run_eagerly=True)
        fit(model, X, Y, 48, name="a")

    program(1, 1)
    for values, path in (((2, 1), "loss.args.alpha"), ((1, 2), "loss.beta")):
        with pytest.raises(ConfigError, match=f"another value of {path}"):
            program(*values)


def test_another_rate_between_two_fits_is_refused_though_a_callback_changes_it_too():
    def program(rate):
        model, halve = line(run_eagerly=True), callbacks.LearningRateScheduler(lambda _, r: r / 2)
        for between in (None, None, rate):
            model.optimizer.learning_rate = between or model.optimizer.learning_rate
            fit(model, X, Y, 48, callbacks=[halve], name="a")

    program(0.01)
    program(0.01)
    with pytest.raises(ConfigError, match="another value of the learning rate"):
        program(0.02)


def test_other_statistics_from_adapt_are_refused_and_another_order_of_the_rows_is_not():
    wide = np.random.default_rng(0).normal([0, 1, 1e3, 5], [1, 1e-3, 1, 0], (480, 4))

    def program(rows):
        model = line(None, layers.Normalization, run_eagerly=True)
        model.layers[1].adapt(tf.data.Dataset.from_tensor_slices(rows.astype("float32")).batch(32))
        fit(model, wide, np.ones(480), 480, name="a")

    program(wide)
    program(wide[::-1])
    with pytest.raises(ConfigError, match="after adapt"):
        program(wide[:400])


def test_state_is_forgotten_with_its_holder():
    holder, model = Namespace(k=1), line()
    model.compile("sgd", functools.partial(lambda y, p, c: c.k * p, c=holder))
    with constants.watched(Call.of(model)):
        holder.k = 2
    assert (place := (id(holder), "k")) in constants._state
    del holder, model
    gc.collect()
    assert place not in constants._state


def test_what_an_earlier_stage_changed_does_not_keep_the_next_from_resuming():
    def program(name):
        constants._state.clear()  # As in a new process.
        model, state, seen = line(), {"epoch": 0, "weight": 1.0}, Namespace(calls=0)

        def count(y, p):
            seen.calls += 1
            return (y - p) ** 2

        def begin(epoch, _):
            state["weight"] = 1 / (epoch + 1)

        hooks = [callbacks.LambdaCallback(on_epoch_begin=begin), Interrupt()]
        for loss in (count, lambda y, p: state["weight"] * count(y, p)):
            model.compile("sgd", loss, run_eagerly=True)
            fit(model, X, Y, 24, 2, callbacks=hooks, name=name)
        return model

    assert same_weights(interrupted(lambda: program("cut"), ("batch", 7)), program("whole"))
