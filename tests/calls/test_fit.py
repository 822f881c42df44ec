"""`runner.fit` as a function: its refusals, its record, and what it leaves alone."""

import gc
import random
import signal
import weakref
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import callbacks, optimizers

import runner
from fits import TwoOptimizers, X, Y, assert_close, fit, line, same_weights
from runner import ConfigError
from support import store


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("model=cnn", "model can't act on a fit"),
        ("train.steps=5", "Use train.epochs"),
        ("precision=mixed_float16", "set_global_policy"),
        ("clip=per_example", "each example's gradient"),
        ("clpi=norm", "Did you mean clip"),
        ("optimizer.beta_1=0.5", "SGD has no beta_1"),
        ("optimizer.lr=0.5", "learning_rate"),
        ("optimizer.learning_rate=fast", "must be"),
        ("roles.critic.clip=norm", "no role critic"),
        ("train.epochs=1.5", "whole epochs"),
    ],
)
def test_an_override_that_cannot_act_is_refused_before_anything_changes(override, words):
    model = line()
    with pytest.raises(ConfigError, match=words):
        fit(model, X, Y, overrides=[override])
    assert same_weights(model, line())
    assert not Path("outputs").exists()


@pytest.mark.parametrize(
    "arguments",
    [
        {"x": X, "y": Y[:5]},
        {"x": X, "y": Y, "validation_split": 0.999},
        {"x": X, "y": Y, "sample_weight": Y, "class_weight": {0: 1}},
        {"x": X, "y": Y, "validation_data": (X, Y), "validation_freq": "often"},
        {"x": X[:, :3], "y": Y},
        {"x": X, "y": Y, "epoch": 2},
        {"x": "data.csv"},
    ],
)
def test_a_bad_argument_raises_what_model_fit_does(arguments):
    with pytest.raises((ValueError, TypeError)) as theirs:
        line().fit(**arguments, verbose=0)
    with pytest.raises(theirs.type) as ours:
        fit(line(), **arguments)
    assert str(ours.value).split()[-6:] == str(theirs.value).split()[-6:] or "Input" in str(
        ours.value
    )
    assert not Path("outputs").exists()


def test_a_model_under_a_strategy_is_refused():
    with tf.distribute.OneDeviceStrategy("CPU").scope():
        model = line()
    with pytest.raises(ConfigError, match=r"tf\.distribute"):
        fit(model, X, Y)


def test_a_subclass_keeps_its_own_fit_and_evaluate():
    class Doubling(keras.Model):
        def fit(self, x, y, **arguments):
            return super().fit(x, 2 * y, validation_data=(x, y), shuffle=False, **arguments)

        def evaluate(self, *args, **kwargs):
            return super().evaluate(*args, **kwargs) | {"extra": 7.0}

    ours, theirs = line(kind=Doubling), line(kind=Doubling)
    history, expected = fit(ours, X, Y, epochs=2), theirs.fit(X, Y, epochs=2, verbose=0)
    assert history.history.keys() == expected.history.keys()
    assert_close(history.history.values(), expected.history.values())
    assert history.run.summary["metrics"]["val/extra"] == 7


@pytest.mark.slow
def test_the_process_is_left_as_it_was_and_the_model_is_an_ordinary_one():
    def process():
        functions = keras.Model.fit, optimizers.SGD.apply, tf.GradientTape.gradient
        handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
        return functions, handlers, random.getstate(), np.random.get_state()[1].tolist()

    gc.freeze()  # So that the collection below walks only what this test makes.
    model = line(optimizers.Adam(0.1))
    before = process()
    fit(model, X, Y, overrides=["clip=norm", "schedule=cosine"])
    assert process() == before

    model.save("model.keras")
    copy = keras.saving.load_model("model.keras")
    for each in (model, copy):
        each.fit(X, Y, shuffle=False, verbose=0)
    assert same_weights(model, copy)
    alive = weakref.ref(model)
    del model, each
    gc.collect()
    assert alive() is None


def test_a_run_records_the_call_and_keras_s_metrics(uploads_in_process, capsys):
    model = line(optimizers.Adam(0.3), metrics=["mae"])
    stop = callbacks.EarlyStopping("val_mae", patience=9)
    history = runner.fit(model, X, Y, 12, 6, callbacks=[stop], validation_split=0.25, name="a")
    run, best = history.run, int(np.argmin(history.history["val_mae"]))
    assert "Epoch 6/6" in capsys.readouterr().out
    assert (run.summary["metric"], run.summary["best"]["step"]) == ("val/mae", 3 * (best + 1))

    client, (stored,) = store()
    for name, key in {"train/loss": "loss", "val/mae": "val_mae"}.items():
        points = client.get_metric_history(stored.info.run_id, name)
        assert [(p.step, p.value) for p in points] == list(
            zip(range(3, 19, 3), history.history[key], strict=True)
        )
    expected = {"optimizer": "adam", "optimizer.learning_rate": "0.3", "train.batch_size": "12"}
    expected |= {"train.epochs": "6", "fit.validation_split": "0.25", "fit.layers": "Dense(1)"}
    assert expected.items() <= stored.data.params.items()
    assert stored.data.metrics["grad/norm"] > 0


def test_the_best_checkpoint_follows_the_metric_that_was_typed():
    model = TwoOptimizers(optimizers.SGD(0.1), optimizers.SGD(0.1))
    history = fit(
        model, X, Y, 48, 3, validation_data=(X, Y), overrides=["checkpoint.metric=val/fine"]
    )
    assert history.run.summary["best"]["metrics"]["val/fine"] == min(history.history["val_fine"])
    with pytest.raises(ConfigError, match="Did you mean train/fine"):
        fit(model, X, Y, overrides=["checkpoint.metric=train/fin"])
