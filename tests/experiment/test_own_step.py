"""A builder's model that is compiled or has its own step, against `Model.fit`."""

import json

import keras
import numpy as np
import pytest
import tensorflow as tf
from against_fit import given, stack
from keras import layers, ops
from trials import refusal, resumed, sha, trained

import runner
from support import cli, write

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(12, 3)).astype(np.float32)
LABELS, SIZES = X.argmax(1), 50 + 10 * X[:, :1]
AS_FIT = ("data.normalize=false", "data.val_fraction=0")


class Sharp(keras.Model):
    """Takes its gradient a little way uphill."""

    def train_step(self, data):
        def gradients():
            with tf.GradientTape() as tape:
                loss = self.compute_loss(y=data[1], y_pred=self(data[0], training=True))
            return tape.gradient(loss, self.trainable_weights)

        uphill = gradients()
        for weight, grad in zip(self.trainable_weights, uphill, strict=True):
            weight.assign_add(0.1 * grad)
        there = gradients()
        for weight, grad in zip(self.trainable_weights, uphill, strict=True):
            weight.assign_sub(0.1 * grad)
        self.optimizer.apply(there, self.trainable_weights)
        return {"height": tf.linalg.global_norm(uphill)}


class Penalised(keras.Model):
    def compute_loss(self, x=None, y=None, y_pred=None, sample_weight=None, training=True):
        return super().compute_loss(x, y, y_pred, sample_weight) + ops.mean(ops.abs(y_pred))


class Alone(keras.Model):
    def compute_loss(self, x=None, y=None, y_pred=None, sample_weight=None, training=True):
        return ops.mean((y - y_pred[:, :1]) ** 2 * ops.exp(-y_pred[:, 1:]) + y_pred[:, 1:])


def linear(kind=keras.Model, activation=None, units=None, **compiled):
    def make(shape, outputs):
        x = keras.Input(shape)
        model = kind(x, layers.Dense(units or outputs, activation)(x))
        if compiled:
            model.compile(**{"optimizer": keras.optimizers.SGD(0.05, momentum=0.5)} | compiled)
        return model

    return make


def assert_as_fit(make, data, *overrides, choice=None, compiled=None, **arguments):
    """Two steps on all the data leave the weights that `fit` does, with `compiled` if given."""
    made = []

    def recording(*shapes):
        made[:] = shapes, (model := make(*shapes)), model.get_weights()
        return model

    run = trained(*given(recording, data, choice), *AS_FIT, *overrides, steps=2)
    shapes, ours, first = made
    theirs = make(*shapes)
    theirs.set_weights(first)
    if compiled:
        theirs.compile(*compiled)
    theirs.run_eagerly, theirs.jit_compile = True, False
    theirs.fit(*data, epochs=2, verbose=0, **arguments)
    assert np.abs(first[0] - ours.get_weights()[0]).max() > 1e-4
    for found, expected in zip(ours.get_weights(), theirs.get_weights(), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)
    return run


def test_an_own_train_step_runs_with_what_compile_chose():
    make = linear(Sharp, "softmax", loss="categorical_crossentropy")
    run = assert_as_fit(make, (X, np.eye(3)[LABELS]), "compile=graph")
    assert (run.config["loss"]["kind"], run.config["optimizer"]["momentum"]) == ("compiled", 0.5)
    assert "train/height" in run.trace()


def test_a_compiled_loss_decides_what_the_targets_are():
    assert_as_fit(linear(loss="mse"), (X, LABELS + 5))
    make = linear(activation="sigmoid", loss="binary_crossentropy")
    assert_as_fit(make, (X, LABELS % 2), "data.class_weight={1:3}", class_weight={1: 3})


def hinge(y, score):
    return ops.mean(ops.relu(1 - y * score), -1)


class Margin:
    def __call__(self, y, score):
        return hinge(y, score)


class Hinged(keras.Model):
    def compute_loss(self, x=None, y=None, y_pred=None, sample_weight=None, training=True):
        return ops.mean(hinge(ops.cast(y, "float32")[:, None], y_pred))


def test_own_code_gets_the_sources_labels_and_a_known_loss_their_numbers():
    signs, sgd = 2 * (LABELS % 2) - 1, keras.optimizers.SGD
    assert_as_fit(linear(units=1, loss=hinge), (X, signs))
    assert_as_fit(linear(units=1, loss=Margin()), (X, signs))
    assert_as_fit(linear(Hinged, units=1), (X, signs), "optimizer=sgd", compiled=(sgd(0.01),))

    def from_zero(y, p):
        return keras.losses.sparse_categorical_crossentropy(y - 5, p)

    stock = linear(activation="softmax", loss="sparse_categorical_crossentropy")
    assert_as_fit(stock, (X, LABELS + 5), compiled=(sgd(0.05, momentum=0.5), from_zero))
    bare = linear(Penalised, "softmax")
    assert_as_fit(bare, (X, LABELS + 5), "optimizer=sgd", compiled=(sgd(0.01), from_zero))


@pytest.mark.parametrize("loss", ["hinge", hinge])
def test_compiled_metrics_get_the_signs_of_a_hinge_and_our_accuracy_picks_the_best(loss):
    def agree(y, score):
        return ops.cast(ops.multiply(ops.reshape(y, (-1, 1)), score) > 0, "float32")

    y = np.arange(12) % 2 * 2 - 1
    make = linear(units=1, loss=loss, metrics=[agree, "accuracy"])
    run = trained(*given(make, {"train": (X, y), "val": (X, y)}), steps=2)
    right = np.mean((runner.load(run, "last")(X)[:, -1] > 0).numpy() == (y > 0))
    assert run.summary["metric"] == "val/runner_accuracy"
    for name in ("val/agree", "val/runner_accuracy"):
        assert run.summary["metrics"][name] == pytest.approx(right)


@pytest.mark.parametrize("y", [LABELS % 2, LABELS % 2 + 1])
def test_one_unit_that_learns_two_quantities_is_no_classifier(y):
    run = assert_as_fit(linear(units=1, loss=lambda y, p: ops.mean((y - p) ** 2, -1)), (X, y))
    assert runner.load(run)(X).shape == (12, 1)


def test_compiled_metrics_stay_unweighted_beside_the_weighted_ones():
    y, weight = np.int64(LABELS == 0), np.where(LABELS == 0, 10.0, 1.0)
    make = linear(activation="sigmoid", loss="binary_crossentropy", metrics=["accuracy"])
    few = np.arange(5) // 4
    words = given(make, {"train": (X[:5], few), "val": (X, y, weight)})
    run = trained(*words, "eval.every=1", steps=2)
    right = (runner.load(run, "last")(X)[:, 0] > 0).numpy() == y
    expected = {"accuracy": right.mean(), "runner_accuracy": np.average(right, weights=weight)}
    assert {k: run.summary["metrics"][f"val/{k}"] for k in expected} == pytest.approx(expected)
    guess = pytest.approx(np.average(y == 0, weights=weight))
    assert run.summary["baseline"] == {"val/runner_accuracy": guess}
    # A step's own score has no part of the validation before it.
    assert set(np.round(5 * run.trace()["train/accuracy"], 4)) <= set(range(6))


def test_a_loss_of_a_mean_and_a_variance_trains_as_its_refusal_advises():
    def likelihood(y, p):
        return (y[:, 0] - p[:, 0]) ** 2 * ops.exp(-p[:, 1]) + p[:, 1]

    assert "compile the model" in refusal(*given(linear(units=2), (X, X[:, :1])))
    assert_as_fit(linear(units=2, loss=likelihood), (X, X[:, :1]))


def test_a_compiled_loss_ignores_its_class_at_each_pixel():
    images = RANDOM.normal(size=(6, 2, 4, 3)).astype(np.float32)
    masks = np.where(images[..., 0] > 1, 255, images.argmax(-1))
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=255)
    run = assert_as_fit(linear(loss=loss), (images, masks))
    assert runner.load(run)(images).shape == (6, 2, 4, 3)


def test_a_key_that_is_given_beats_compile():
    make, sgd, adam = linear(loss="mse"), keras.optimizers.SGD, keras.optimizers.Adam
    words = "optimizer.learning_rate=0.001", "loss=mae"
    assert_as_fit(make, (X, SIZES), *words, compiled=(sgd(0.001, momentum=0.5), "mae"))
    preset = "# @package _global_\ndefaults: [{override /optimizer: adam}]"
    write("conf/experiment/adam.yaml", preset)
    assert_as_fit(make, (X, SIZES), "experiment=adam", compiled=(adam(), "mse"))
    trained(*given(make, (X, SIZES)), "name=a", steps=2)
    assert "optimizer was sgd" in refusal(*given(make, (X, SIZES)), "name=a", "optimizer=adam")


@pytest.mark.exhaustive
def test_a_rate_that_is_given_replaces_a_compiled_schedule():
    def make(*shapes):
        schedule = keras.optimizers.schedules.ExponentialDecay(0.1, 1, 0.5)
        return linear(loss="mse", optimizer=keras.optimizers.SGD(schedule))(*shapes)

    for words, rates in [((), [0.1, 0.05]), (("optimizer.learning_rate=0.1",), [0.1, 0.1])]:
        run = resumed(trained(*given(make, (X, SIZES)), *words, steps=1), "train.steps=2")
        assert list(run.trace()["lr"]) == pytest.approx(rates)


@pytest.mark.parametrize("kind", [pytest.param(Sharp, marks=pytest.mark.exhaustive), Penalised])
def test_a_model_that_is_not_compiled_gets_the_configs_loss_and_optimizer(kind):
    compiled = keras.optimizers.SGD(0.01), "sparse_categorical_crossentropy"
    assert_as_fit(linear(kind, "softmax"), (X, LABELS), "optimizer=sgd", compiled=compiled)


def test_an_output_that_is_no_prediction_is_left_to_compute_loss():
    make = linear(Alone, units=2)
    assert_as_fit(make, (X, X[:, :1]), compiled=(keras.optimizers.Adam(),))


@pytest.mark.parametrize(
    ("name", "options", "y", "activation"),
    [
        ("LogCosh", {"reduction": "sum"}, SIZES, None),
        pytest.param("Dice", {}, np.float32(X > 0), "sigmoid", marks=pytest.mark.exhaustive),
    ],
)
def test_a_loss_of_a_whole_batch_learns_what_fit_learns(name, options, y, activation):
    choice = {"_target_": f"keras.losses.{name}", **options}
    compiled = keras.optimizers.SGD(0.01), getattr(keras.losses, name)(**options)
    make = stack(activation=activation)
    assert_as_fit(make, (X, y), "optimizer=sgd", choice=choice, compiled=compiled)


def test_it_is_scored_clipped_resumed_forked_and_exported_like_any_other():
    make = linear(Sharp, loss="mse", metrics=["mape"])
    words = (*given(make, {"train": (X * 9, SIZES), "val": (X * 9, SIZES)}), "train.batch_size=5")
    words += ("clip=global_norm", "metrics=[msle]", "checkpoint.metric=val/mape")
    run = trained(*words, steps=4)
    assert sha(resumed(trained(*words, steps=2), "train.steps=4")) == sha(run)
    assert list(run.trace()["train/weight"]) == [5, 5, 2, 5]
    np.testing.assert_allclose(run.trace()["grad/norm_clipped"], 1, rtol=1e-5)

    assert cli("export", run.dir, "--checkpoint", "last", "--output", "a.keras").code == 0
    errors = np.asarray(keras.saving.load_model("a.keras")(X * 9)) - SIZES
    expected = {"val/loss": np.mean(errors**2), "val/mape": 100 * np.mean(abs(errors) / SIZES)}
    scores = json.loads(cli("evaluate", run.dir, "--checkpoint", "last", "--json").out)
    assert {name: scores[name] for name in expected} == pytest.approx(expected, rel=1e-4)
    assert {"val/msle", "val/rmse"} <= run.summary["metrics"].keys()

    change = "optimizer.learning_rate=0.5"
    assert cli("fork", run.dir, "--step", 3, "name=b", change).code == 0
    assert list(runner.Run("outputs/b").trace()["lr"]) == pytest.approx([0.05, 0.05, 0.05, 0.5])
    assert '"reproduced": true' in cli("diagnose", run.dir, "--step", 3, "--json").out


class Game(keras.Model):
    def __init__(self):
        super().__init__()
        self.maker, self.judge = stack()((2,), 3), stack()((3,), 1)
        self.making, self.judging = keras.optimizers.SGD(0.1), keras.optimizers.Adam(0.01)

    def train_step(self, real):
        with tf.GradientTape(persistent=True) as tape:
            fake = self.judge(self.maker(tf.random.normal((tf.shape(real)[0], 2))))
            losses = -ops.mean(fake), ops.mean(fake) - ops.mean(self.judge(real))
        players = (self.making, self.maker), (self.judging, self.judge)
        for loss, (optimizer, network) in zip(losses, players, strict=True):
            optimizer.apply(tape.gradient(loss, network.weights), network.weights)
        return {"gap": losses[1]}


@pytest.mark.exhaustive
def test_each_of_several_optimizers_is_a_role():
    words = (*given(lambda *_: Game(), (X, LABELS)), "loss=none", "compile=auto")
    words += ("roles.making.optimizer.learning_rate=0.2", "roles.judging.clip=global_norm")
    run = trained(*words, steps=4)
    assert sha(resumed(trained(*words, steps=2), "train.steps=4")) == sha(run)
    assert list(run.trace().iloc[0][["lr/making", "lr/judging"]]) == pytest.approx([0.2, 0.01])
    first, last = (runner.load(run, step).maker.get_weights()[0] for step in (0, 4))
    assert np.abs(first - last).max() > 1e-3


@pytest.mark.parametrize(
    ("make", "overrides", "says"),
    [
        (linear(Sharp), "train.accumulate=2", "its own train_step"),
        (linear(Sharp), "compile=xla", "batches of one size"),
        (linear(loss="mse"), "optimizer.beta_1=0.5", "sgd has no beta_1"),
        (linear(loss="mse"), "task=triplet", "task=triplet would ignore"),
        (linear(Alone), "loss=mae", "computes its loss itself"),
        (linear(units=1), "loss=none", "not compiled"),
    ],
)
def test_what_would_do_nothing_is_refused(make, overrides, says):
    assert says in refusal(*given(make, (X, np.eye(2)[LABELS % 2])), overrides)
