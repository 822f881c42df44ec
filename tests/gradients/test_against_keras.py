"""Layers, optimizers and example weights learn as they do under `Model.fit`."""

import importlib
import sys
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from keras import layers
from scipy.special import softmax

from bench import Bench, assert_all_close, batch_of
from runner import ConfigError, Role
from runner.gradients.random import key_for
from runner.gradients.updater import Updater
from support import interrupted_at, write

X = np.float32(np.random.default_rng(0).normal(size=(8, 4)))
Y = X[:, :1] + np.abs(X[:, 1:2])
STEPS = 4


def network(*middle):
    keras.utils.set_random_seed(0)
    return keras.Sequential([keras.Input((4,)), *(make() for make in middle), layers.Dense(1)])


def squared_error(model):
    return lambda b, _: {"mse": tf.square(model(b.data[0], training=True) - b.data[1])[:, 0]}


def fitted(model, optimizer, batches=((X, Y),) * STEPS):
    model.compile(optimizer, "mse", run_eagerly=True)
    model.fit((b for b in batches), steps_per_epoch=len(batches), shuffle=False, verbose=0)
    return model.get_weights()


def spectral():
    return layers.SpectralNormalization(layers.Dense(3, "tanh"))


@pytest.mark.parametrize(
    "middle",
    [
        [spectral],
        [lambda: layers.Dropout(0.5, seed=7), lambda: layers.GaussianNoise(1.0, seed=7)],
    ],
    ids=["a layer that assigns its kernel", "layers that were given a seed"],
)
def test_a_role_and_an_optimizer_train_as_under_fit(middle):
    model = network(*middle)
    updater = Updater("model", Role(model), keras.optimizers.SGD(0.1))

    @tf.function(autograph=False)
    def update(step):
        updater.update(squared_error(model), batch_of((X, Y)), step, key_for(5, step))
        updater.step_metrics.drain()

    for step in tf.range(STEPS, dtype=tf.int64):
        update(step)
    expected = fitted(network(*middle), keras.optimizers.SGD(0.1))
    assert_all_close(model.get_weights(), expected, atol=1e-5)


def test_micro_batches_hand_on_what_layers_assign():
    middle = spectral, lambda: layers.Dropout(0.5, seed=7)
    model = network(*middle)
    bench = Bench(Role(model), "train.accumulate=2")
    bench.update(squared_error(model), batch_of((X, Y)))
    optimizer = keras.optimizers.SGD(1.0, gradient_accumulation_steps=2)
    expected = fitted(network(*middle), optimizer, [(X[:4], Y[:4]), (X[4:], Y[4:])])
    assert_all_close(model.get_weights(), expected, atol=1e-5)


@pytest.mark.parametrize("overrides", [[], ["train.keras_semantics=false"]])
def test_a_kernel_is_not_assigned_by_a_skipped_update_nor_without_keras_semantics(overrides):
    model = network(spectral)
    bench = Bench(Role(model), "optimizer.learning_rate=0", *overrides)
    before = model.layers[0].kernel.numpy()
    bench.update(squared_error(model), batch_of((X, Y * np.nan)))
    assert (model.layers[0].kernel.numpy() == before).all()
    bench.update(squared_error(model), batch_of((X, Y)))
    assert (model.layers[0].kernel.numpy() == before).all() == bool(overrides)


@pytest.mark.slow
@pytest.mark.as_shipped
def test_noise_in_a_model_is_new_at_each_step_and_resumes_exactly(train, launcher):
    write(
        "noisy.py",
        "import keras\nimport tensorflow as tf\n"
        "def noise(x):\n"
        "    return tf.random.normal(tf.shape(x)) + keras.random.normal(tf.shape(x))\n"
        "def build(input_shape, outputs):\n"
        "    noisy = keras.layers.Lambda(noise, output_shape=input_shape)\n"
        "    return keras.Sequential([noisy, keras.layers.Dense(outputs)])\n",
    )
    np.savez("a.npz", x_train=X, y_train=np.zeros((8, 1)) + 0.5)
    words = "model=file model.path=noisy.py data=npz data.path=a.npz data.val_fraction=0 loss=mse"
    words += " data.normalize=false optimizer.learning_rate=0 train.steps=6 train.batch_size=8"
    cut, whole = interrupted_at(launcher, 3, *words.split()), train(*words.split())
    launcher.resume(cut)
    pd.testing.assert_frame_equal(cut.trace(), whole.trace(), check_exact=True)
    assert whole.summary["compile"] == "xla" and whole.trace()["train/loss"].round(4).is_unique


OPTIMIZERS = """
import keras

def scheduled(learning_rate):
    schedule = keras.optimizers.schedules.CosineDecay(0.0, 3, 0.1, "warm", learning_rate, 1)
    return keras.optimizers.Adam(schedule)

def halved(learning_rate):
    return keras.optimizers.SGD(learning_rate / 2)

def decayed(learning_rate, exempt=("gamma",)):
    optimizer = keras.optimizers.SGD(learning_rate, weight_decay=1.0)
    optimizer.exclude_from_weight_decay(var_names=exempt)
    return optimizer

def scaled(learning_rate):
    return keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(learning_rate))

def several(learning_rate):
    return keras.optimizers.MultiOptimizer(lambda variable: keras.optimizers.SGD(learning_rate))
"""


def own_optimizer(name):
    write("own.py", OPTIMIZERS)
    sys.path.append(str(Path.cwd()))
    write("conf/optimizer/own.yaml", f"_target_: own.{name}\nlearning_rate: 0.1\n")
    return "optimizer=own", "optimizer.learning_rate=0.1"


@pytest.mark.parametrize(
    ("name", "overrides", "options", "rates"),
    [
        ("scheduled", [], {}, [0, 0.1, 0.0775, 0.0325]),
        ("halved", [], {}, [0.05] * STEPS),
        ("decayed", ["no_decay=bias"], {"exempt": ["gamma", "bias"]}, [0.1] * STEPS),
    ],
)
def test_an_optimizer_keeps_its_own_rate_and_exclusions(name, overrides, options, rates):
    model = network(layers.LayerNormalization)
    bench = Bench(Role(model), *own_optimizer(name), *overrides)
    rows = [bench.update(squared_error(model), batch_of((X, Y))) for _ in range(STEPS)]
    optimizer = getattr(importlib.import_module("own"), name)(0.1, **options)
    expected = fitted(network(layers.LayerNormalization), optimizer)
    assert_all_close(model.get_weights(), expected, atol=1e-5)
    assert_all_close([row["lr"] for row in rows], rates)


@pytest.mark.parametrize(("name", "said"), [("scaled", "precision"), ("several", "groups.NAME")])
def test_an_optimizer_that_wraps_others_is_refused(name, said):
    with pytest.raises(ConfigError, match=said):
        Bench([[0]], *own_optimizer(name))


@pytest.mark.parametrize("batch_size", [None, 32])
def test_a_stateful_layer_is_refused(train, batch_size):
    write(
        "net.py",
        "import keras\ndef build(input_shape, outputs):\n"
        f"    first = [keras.Input(input_shape, {batch_size})] * {bool(batch_size)}\n"
        "    gru = keras.layers.GRU(2, stateful=True)\n"
        "    return keras.Sequential([*first, gru, keras.layers.Dense(outputs)])\n",
    )
    np.savez("a.npz", x_train=X.reshape(8, 2, 2), y_train=Y)
    with pytest.raises(ConfigError, match="Remove stateful=True"):
        train("model=file", "model.path=net.py", "data=npz", "data.path=a.npz")


@pytest.mark.parametrize(
    ("batch_size", "weighting", "chance"), [(1, "data", 0.5), (25, "data", 0.5), (1, "batch", 0.01)]
)
def test_weights_that_balance_a_rare_class_give_even_odds(train, batch_size, weighting, chance):
    y = np.arange(100) == 0
    np.savez("a.npz", x_train=np.zeros((100, 1)), y_train=y, w_train=np.where(y, 99, 1))
    words = "data=npz data.path=a.npz data.val_fraction=0 model.hidden=[] train.steps=1000"
    words += " compile=graph"
    words += f" train.batch_size={batch_size} train.weighting={weighting} optimizer=sgd"
    rate = 0.2 if weighting == "batch" else 0.005 * batch_size
    run = train(*words.split(), f"optimizer.learning_rate={rate}", "schedule=cosine")
    logits = run.checkpoints.select("last").state["model/weights/head/bias"]
    assert softmax(logits)[1] == pytest.approx(chance, abs=0.02)


def test_the_logged_loss_and_accuracy_are_weighted_means_over_the_examples(train):
    y = np.arange(20) == 0
    np.savez("a.npz", x_train=np.zeros((20, 1)), y_train=y, w_train=np.where(y, 57, 1))
    words = "data=npz data.path=a.npz data.val_fraction=0 model.hidden=[] compile=graph"
    words += " optimizer.learning_rate=0 train.batch_size=3 train.epochs=1 log.every=7"
    metrics = train(*words.split()).summary["metrics"]
    assert_all_close([metrics["train/loss"], metrics["train/accuracy"]], [np.log(2), 0.25], 1e-5)
    assert not [name for name in metrics if name.startswith("divisor")]


@pytest.mark.parametrize("overrides", [[], ["train.accumulate=2"], ["clip=per_example"]])
def test_a_weighted_term_is_divided_by_the_datas_mean_weight_and_a_scalar_counts_once(overrides):
    bench = Bench([[0.0]], *overrides)
    (param,) = bench.role.weights.values()
    batch = batch_of(np.array([0.5, 0.25, 1, 1]), [6, 2, 0, 0])
    batch = batch._replace(divisor=tf.constant([4.0, 4, 4, 0]))  # The last is padding.
    row = bench.update(
        lambda b, _: ({"each": b.data * (param + 1), "once": 3 * param[0]}, {"seen": b.data}), batch
    )
    assert_all_close(bench.weights, [[-3.5 / 12 - 3]])
    assert_all_close([row["train/loss"], row["train/seen"]], [3.5 / 12, 3.5 / 8])
