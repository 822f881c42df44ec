"""Programs that `Model.fit` accepts, though few are written so."""

from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import callbacks, layers, optimizers
from keras.src.backend.tensorflow.trainer import Trainer

from fits import X, Y, assert_close, fit, line
from runner import ConfigError
from runner.calls.record import monitor_of


class Doubling(keras.Model):
    def fit(self, x, y, **arguments):
        return super().fit(x, 2 * y, **arguments)


@pytest.mark.parametrize("owner", [keras.Model, Trainer])
def test_it_can_stand_in_the_place_of_model_fit(owner, monkeypatch):
    ours, theirs = (line(kind=Doubling, run_eagerly=True) for _ in range(2))
    theirs.fit(X, Y, shuffle=False, verbose=0)
    monkeypatch.setattr(owner, "fit", fit)
    assert ours.fit(X, Y, shuffle=False).run.summary["step"] == 2
    assert_close(ours.get_weights(), theirs.get_weights())


def test_a_fit_that_never_reaches_keras_s_is_an_error():
    class Own(keras.Model):
        def fit(self, *args, **kwargs):
            return "trained"

    with pytest.raises(ConfigError, match="no override acted"):
        fit(line(kind=Own), X, Y)


def test_a_layer_that_is_a_trainer_logs_anything_and_grows_a_variable():
    class Odd(Trainer, layers.Dense):
        def __init__(self):
            layers.Dense.__init__(self, 1, kernel_initializer="ones")
            Trainer.__init__(self)
            self.seen = tf.Variable([], shape=[None], trainable=False)
            self.compile("sgd", "mse")

        def train_step(self, data):
            self.seen.assign(tf.concat([self.seen, data[1][:, 0]], 0))
            odd = {"text": tf.constant("a"), "half": tf.constant(0.5, tf.bfloat16)}
            return super().train_step(data) | odd

    expected = Odd().fit(X, Y, 24, shuffle=False, verbose=0).history
    for model in (Odd(), Odd()):  # The second returns at once.
        history = fit(model, X, Y, 24, shuffle=False, name="a").history
        assert history == expected | {"loss": pytest.approx(expected["loss"])}
        assert np.array_equal(model.seen, Y[:, 0])


def test_an_eager_step_that_is_skipped_leaves_a_layers_plain_variable():
    class Counting(layers.Identity):
        def call(self, x):
            self.total.assign_add(tf.reduce_sum(x))
            return x

    layer = Counting()
    layer.total = tf.Variable(0.0, trainable=False)
    fit(line(None, lambda: layer, run_eagerly=True), X * np.nan, Y, 48)
    assert layer.total == 0


def test_a_short_last_group_ends_before_the_next_one_begins():
    calls = []
    hook = callbacks.LambdaCallback(
        on_train_batch_begin=lambda batch, logs: calls.append(("begin", batch)),
        on_train_batch_end=lambda batch, logs: calls.append(("end", batch)),
    )
    model = line(steps_per_execution=2, run_eagerly=True)
    fit(model, ((X, Y) for _ in range(3)), shuffle=False, callbacks=[hook])
    assert calls == [("begin", 0), ("end", 1), ("begin", 2), ("end", 3), ("begin", 4)]


def test_a_schedule_reaches_each_of_several_optimizers_under_a_loss_scale():
    def model(factor):
        rates = {".*bias": optimizers.SGD(0.1 * factor)}
        several = optimizers.OptimizerMap(optimizers.SGD(0.01 * factor), rates)
        scaled = optimizers.LossScaleOptimizer(optimizers.MultiOptimizer(several))
        return line(scaled, run_eagerly=True)

    ours, theirs = model(1), model(0.25)
    fit(ours, X, Y, 48, overrides=["schedule=constant", "schedule.warmup=4"])
    theirs.fit(X, Y, 48, verbose=0)
    assert_close(ours.get_weights(), theirs.get_weights())


def test_functions_run_eagerly_only_if_the_caller_says_so():
    seen = []

    class Looking(keras.Model):
        def train_step(self, data):
            seen.append((tf.executing_eagerly(), tf.config.functions_run_eagerly()))
            return self.inner()

        @tf.function
        def inner(self):
            return {"loss": tf.constant(1.0).numpy()}

    fit(line(kind=Looking, run_eagerly=True), X, Y, 48)
    tf.config.run_functions_eagerly(True)
    try:
        fit(line(kind=Looking), X, Y, 48)
    finally:
        tf.config.run_functions_eagerly(False)
    assert seen == [(True, False), (True, True)]


def test_a_model_whose_weights_were_never_finite_can_be_mended_and_fit_again():
    model = line(run_eagerly=True)
    weights = model.get_weights()
    model.set_weights([weight * np.nan for weight in weights])
    assert fit(model, X, Y).run.summary["status"] == "diverged"
    model.set_weights(weights)
    assert fit(model, X, Y).run.summary["status"] == "finished"


def test_no_secret_of_a_layer_a_loss_or_a_callback_is_stored():
    class Remote(layers.Identity):
        def __init__(self, token):
            super().__init__()

        def get_config(self):
            return {"token": "hunter2"}

    class Judged(keras.losses.MeanSquaredError):
        def __init__(self, api_key=None):
            super().__init__()

        def get_config(self):
            return {"api_key": "hunter2"}

    class Notify(callbacks.Callback):
        def on_train_begin(self, logs=None):
            self._token, self.headers = "hunter2", {"Authorization": "hunter2"}

    model = line(None, lambda: Remote("hunter2"))
    model.compile("sgd", Judged("hunter2"), run_eagerly=True)
    run = fit(model, X, Y, callbacks=[Notify()]).run
    assert "hunter2" not in str(run.checkpoints.latest().progress)
    assert not [f for f in Path(run.dir).rglob("*") if f.is_file() and b"hunter2" in f.read_bytes()]


def test_a_loss_that_is_named_after_a_score_is_best_when_lowest():
    hooks = callbacks.CallbackList()
    assert monitor_of(line(), hooks, "val/dice").maximize
    assert not monitor_of(line(), hooks, "val/dice_loss").maximize
