import inspect

import keras
import numpy as np
import pytest
import tensorflow as tf
from against_fit import assert_fit_learns, descended, given, stack
from keras import layers
from scipy.special import softmax
from trials import refusal, trained

import runner
from support import tiered

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(24, 3)).astype(np.float32)
LABELS = np.arange(24) % 3
ONE_HOT, YES = np.eye(3, dtype=np.float32)[LABELS], np.float32(X[:, :1] > 0)
COUNTS = RANDOM.poisson(4, (24, 1)).astype(np.float32) + 1
RAW = "data.normalize=false"

# Targets, the model's last activation and any options, by a part of the loss's name.
USUAL = {
    "sparse": (LABELS, "softmax", {}),
    "generalized": (LABELS, "softmax", {"q": 0.5}),
    "categoricalhinge": (ONE_HOT, None, {}),
    "categorical": (ONE_HOT, "softmax", {}),
    "divergence": (softmax(X, 1), "softmax", {}),
    "binary": (YES, "sigmoid", {}),
    "dice": (np.float32(X > 0), "sigmoid", {"axis": -1}),
    "tversky": (np.float32(X > 0), "sigmoid", {"axis": -1}),
    "squaredhinge": (np.sign(X), "tanh", {}),
    "hinge": (2 * YES[:, 0] - 1, None, {}),
    "circle": (LABELS, None, {"gamma": 2.0}),
    "ctc": (np.stack([LABELS % 2 + 1, 2 - LABELS % 2], 1), None, {}),
    "cosine": (X[:, ::-1].copy(), None, {}),
    "": (COUNTS, "softplus", {}),
}
NAMES = [
    name
    for name, value in vars(keras.losses).items()
    if name != "Loss" and callable(value) and value.__module__.endswith("losses.losses")
]


def four_steps_of_three_symbols(shape, outputs):
    return keras.Sequential([keras.Input(shape), layers.Dense(12), layers.Reshape((4, 3))])


def test_no_loss_of_keras_is_left_out():
    public = {name for name in dir(keras.losses) if not name.startswith("_")}
    assert public - set(NAMES) == {"Loss", "get", "serialize", "deserialize"}


@pytest.mark.parametrize("name", tiered(NAMES, quick=["Poisson", "Hinge", "KLDivergence", "CTC"]))
def test_every_loss_of_keras_learns_what_fit_learns(name):
    plain = name.lower().replace("_", "")
    y, activation, options = next(usual for part, usual in USUAL.items() if part in plain)
    make, choice = stack(activation=activation), {"_target_": f"keras.losses.{name}", **options}
    if plain == "ctc":
        make = four_steps_of_three_symbols
    _, model, learned = descended(make, (X, y), RAW, loss=choice)
    loss = getattr(keras.losses, name)
    if inspect.isclass(loss):
        assert_fit_learns(learned, model, loss(**options), [(X, y)] * 2)
    else:
        assert_fit_learns(learned, model, lambda *pair: loss(*pair, **options), [(X, y)] * 2)


@pytest.mark.parametrize(
    ("name", "options", "y", "activation", "says"),
    [
        ("Poisson", {}, COUNTS, None, "ends in softplus"),
        ("SparseCategoricalCrossentropy", {}, softmax(X, 1), None, "for soft labels"),
    ],
)
def test_what_would_mean_something_else_here_is_refused(name, options, y, activation, says):
    choice = {"_target_": f"keras.losses.{name}", **options}
    assert says in refusal(*given(stack(activation=activation), (X, y), choice))


@pytest.mark.parametrize("name", ["Poisson", "MeanAbsolutePercentageError", "Huber"])
def test_a_loss_that_depends_on_units_is_taken_in_the_targets_own(name):
    y, choice = 30 * COUNTS, {"_target_": f"keras.losses.{name}"}
    words = given(stack(activation="softplus"), {"train": (X, y), "val": (X, y)}, choice)
    run = trained(*words, steps=0)
    expected = getattr(keras.losses, name)()(y, runner.load(run)(X))
    assert run.summary["metrics"]["val/loss"] == pytest.approx(float(expected), rel=1e-4)


def test_without_keras_semantics_a_loss_of_keras_gets_standardised_targets_and_no_reduction():
    y, choice = 30 * X[:, :1], {"_target_": "keras.losses.Huber", "reduction": "sum"}
    words = given(stack(), {"train": (X, y), "val": (X, y)}, choice)
    run = trained(*words, "train.keras_semantics=false", steps=0)
    expected = keras.losses.Huber()(y / y.std(), runner.load(run)(X) / y.std())
    assert run.summary["metrics"]["val/loss"] == pytest.approx(float(expected), rel=1e-4)


STEPS = RANDOM.normal(size=(24, 5, 1)).astype(np.float32)
REAL = np.arange(5)[:, None] < RANDOM.integers(1, 5, (24, 1, 1))
PADDED = STEPS * REAL, (2 * STEPS + 5) * REAL


def each_step(shape, outputs):
    return keras.Sequential([keras.Input(shape), layers.Masking(), layers.Dense(1)])


@pytest.mark.parametrize("choice", [None, {"_target_": "keras.losses.MeanSquaredError"}])
def test_masked_steps_of_an_output_count_for_nothing_as_in_fit(choice):
    _, model, learned = descended(each_step, PADDED, RAW, "compile=graph", loss=choice)
    assert_fit_learns(learned, model, "mse", [PADDED] * 2)


def test_a_masked_model_recovers_its_line_and_is_scored_on_the_real_steps():
    words = given(each_step, {"train": PADDED, "val": PADDED})
    run = trained(*words, "compile=xla", "optimizer.learning_rate=0.05", steps=400)
    assert np.ravel(runner.load(run)(np.ones((1, 5, 1)))) == pytest.approx(7, abs=0.01)
    assert run.summary["metrics"]["val/rmse"] < 0.01


def test_a_masked_output_of_two_channels_is_scored_as_keras_scores_it():
    x, y = PADDED[0], np.concatenate([PADDED[1], 10 - 3 * PADDED[1]], -1)

    def make(shape, outputs):
        return keras.Sequential([keras.Input(shape), layers.Masking(), layers.Dense(2)])

    words = given(make, {"train": (x, y), "val": (x, y)}, {"_target_": "keras.losses.Huber"})
    run, real = trained(*words, steps=1), REAL[..., 0]
    answers = np.reshape(runner.load(run, "last")(x), y.shape)
    expected = float(keras.losses.Huber()(y[real], answers[real]))
    assert run.summary["metrics"]["val/loss"] == pytest.approx(expected, rel=1e-4)
    assert run.summary["baseline"]["val/rmse"] == pytest.approx(y[real].var(0).mean() ** 0.5, 1e-4)


def test_soft_labels_are_learned_by_cross_entropy():
    y = softmax(X, 1)
    run, model, learned = descended(stack(activation="softmax"), (X, y), RAW)
    assert run.config["loss"]["kind"] == "cross_entropy"
    assert_fit_learns(learned, model, "categorical_crossentropy", [(X, y)] * 2)
    assert "val/accuracy" in trained(*given(stack(), (X, y)), steps=1).summary["metrics"]


def test_a_probability_for_each_example_is_learned_by_binary_cross_entropy():
    y = softmax(X, 1)[:, 0]
    words = (RAW, "loss=binary_cross_entropy")
    _, model, learned = descended(stack(activation="sigmoid"), (X, y), *words)
    assert_fit_learns(learned, model, "binary_crossentropy", [(X, y)] * 2)


@pytest.mark.parametrize("kind", ["cross_entropy", "binary_cross_entropy"])
def test_one_sigmoid_unit_takes_class_weights(kind):
    def weighted(y, probability):
        return keras.losses.binary_crossentropy(y, probability) * (1 + 4 * y[:, 0])

    def make(shape, outputs):
        return stack(activation="sigmoid")(shape, 1)

    words = (RAW, f"loss={kind}", "loss.class_weights=[1,5]")
    _, model, learned = descended(make, (X, YES[:, 0]), *words)
    assert_fit_learns(learned, model, weighted, [(X, YES)] * 2)


class Brier(keras.losses.Loss):
    def call(self, y, probability):
        return keras.ops.sum(
            (keras.ops.one_hot(keras.ops.cast(y, "int32"), 3) - probability) ** 2, -1
        )


class BrierFromLogits(Brier):
    def __init__(self, from_logits=False):
        super().__init__()
        self.squash = keras.ops.softmax if from_logits else keras.ops.copy

    def call(self, y, prediction):
        return super().call(y, self.squash(prediction))


@pytest.mark.parametrize("kind", [Brier, BrierFromLogits])
def test_an_own_subclass_of_loss_learns_from_a_softmax_what_it_does_in_fit(kind):
    choice = {"_target_": f"{__name__}.{kind.__name__}"}
    _, model, learned = descended(stack(activation="softmax"), (X, LABELS), RAW, loss=choice)
    assert_fit_learns(learned, model, kind(), [(X, LABELS)] * 2)


class Focal(keras.losses.Loss):
    def call(self, y, p):
        right = keras.ops.where(keras.ops.reshape(y, (-1, 1)) > 0, p, 1 - p)
        return keras.ops.mean(-((1 - right) ** 2) * keras.ops.log(right), -1)


class Margin(keras.losses.Loss):
    def call(self, y, score):
        return keras.ops.relu(1 - y * score[:, 0])


class Flat(keras.losses.Loss):
    def call(self, y, logit):
        return tf.nn.weighted_cross_entropy_with_logits(y, logit[:, 0], 2.0)


class Expanding(keras.losses.Loss):
    def call(self, y, p):
        return keras.ops.mean(keras.ops.square(y[:, None] - p), -1)


class OfColumn(Brier):
    def call(self, y, probability):
        return super().call(y[:, 0], probability)


class Pinball(keras.losses.Loss):
    def call(self, y, p):
        levels = np.float32([0.1, 0.5, 0.9])
        return keras.ops.maximum(levels * (y - p), (levels - 1) * (y - p))


class Squares(keras.losses.Loss):
    def call(self, y, p):
        return keras.ops.mean(keras.ops.square(y - p), -1)


class Cox(keras.losses.Loss):
    def call(self, time, risk):
        later = tf.cast(tf.transpose(time) >= time, "float32")
        return tf.math.log(tf.reduce_sum(later * tf.transpose(tf.exp(risk)), -1)) - risk[:, 0]


class OfRows(keras.losses.Loss):
    def call(self, y, p):
        return -keras.ops.sum(y * keras.ops.log(p), -1)


class FromOne(Brier):
    def call(self, y, probability):
        return super().call(y - 1, probability)


@pytest.mark.parametrize(
    ("kind", "y", "units", "activation"),
    [
        (Focal, YES[:, 0], 1, "sigmoid"),
        (Margin, 2 * YES[:, 0] - 1, 1, None),
        (Flat, YES[:, 0], 1, None),
        (Expanding, YES[:, 0], 1, "sigmoid"),
        (Expanding, X[:, 0], 1, None),
        (OfColumn, LABELS[:, None], 3, "softmax"),
        (Pinball, X[:, :1], 1, None),
        (Cox, X[:, :1], 1, None),
        (OfRows, ONE_HOT, 3, "softmax"),
        (FromOne, LABELS + 1, 3, "softmax"),
    ],
)
def test_an_own_loss_gets_the_sources_labels_and_the_models_units(kind, y, units, activation):
    def make(shape, outputs):
        return stack(activation=activation)(shape, units)

    choice = {"_target_": f"{__name__}.{kind.__name__}"}
    _, model, learned = descended(make, (X, y), RAW, loss=choice)
    assert_fit_learns(learned, model, kind(), [(X, y)] * 2)


def test_an_own_loss_for_a_column_gets_flat_targets_as_one():
    choice = {"_target_": f"{__name__}.Squares"}
    _, model, learned = descended(stack(), (X, X[:, 0]), RAW, loss=choice)
    assert_fit_learns(learned, model, "mse", [(X, X[:, :1])] * 2)


def test_an_own_loss_that_says_it_predicts_classes_gets_their_numbers():
    choice = {"_target_": f"{__name__}.Brier", "_predicts_": "classes"}
    _, model, learned = descended(stack(activation="softmax"), (X, LABELS + 5), RAW, loss=choice)
    assert_fit_learns(learned, model, Brier(), [(X, LABELS)] * 2)


@pytest.mark.parametrize(("loss", "y"), [("Margin", LABELS % 2 + 1), ("Squares", LABELS % 2)])
def test_an_own_loss_that_may_train_one_unit_to_be_the_label_must_say_so(loss, y):
    words = given(lambda shape, _: stack()(shape, 1), (X, y), {"_target_": f"{__name__}.{loss}"})
    assert "_predicts_: numbers" in refusal(*words)
