"""Class weights, ignored labels, and a class for each pixel or token, against `Model.fit`."""

import json

import keras
import numpy as np
import pytest
import tensorflow as tf
from against_fit import RATE, assert_fit_learns, descended, given, stack
from keras import layers
from keras.losses import CategoricalCrossentropy, SparseCategoricalCrossentropy
from scipy.special import softmax
from sklearn import metrics
from sklearn.utils import compute_class_weight
from trials import refusal, trained

import runner
from support import cli

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(12, 4, 5, 3)).astype(np.float32)
MASKS = X.argmax(-1)
# Some images have far fewer labels than others.
HOLES = np.where(RANDOM.random(MASKS.shape) < np.linspace(0, 1, 12)[:, None, None], 255, MASKS)
ROWS, LABELS = X[:, 0, 0], np.array([0, 1, 1, 2, 2, 2] * 2)
LATER = pytest.mark.exhaustive
RAW = "data.normalize=false"
SPARSE = "keras.losses.SparseCategoricalCrossentropy"


def pixels(activation=None, channels=None):
    return lambda shape, outputs: keras.Sequential(
        [keras.Input((None, None, 3)), layers.Conv2D(channels or outputs, 1, activation=activation)]
    )


@pytest.mark.parametrize(
    ("key", "weights"),
    [
        ("balanced", compute_class_weight("balanced", classes=np.arange(3), y=LABELS)),
        pytest.param("[1,5,2]", [1, 5, 2], marks=LATER),
        ("{1:5}", [1, 5, 1]),
    ],
)
def test_class_weights_train_as_in_fit(key, weights):
    _, model, learned = descended(stack(), (ROWS, LABELS), RAW, f"data.class_weight={key}", steps=1)
    model.compile(keras.optimizers.SGD(RATE), SparseCategoricalCrossentropy(True), run_eagerly=True)
    model.fit(ROWS, LABELS, class_weight=dict(enumerate(weights)), verbose=0)
    np.testing.assert_allclose(learned[0], model.get_weights()[0], atol=1e-6)


def test_class_weights_leave_validation_alone():
    words = given(stack(), {"train": (ROWS, LABELS), "val": (ROWS, LABELS)})
    run = trained(*words, "data.class_weight=[1,5,2]", steps=0)
    loss = metrics.log_loss(LABELS, softmax(runner.load(run)(ROWS), 1))
    assert run.summary["metrics"]["val/loss"] == pytest.approx(loss, rel=1e-5)


@pytest.mark.parametrize(
    ("y", "activation", "loss"),
    [
        (MASKS, None, SparseCategoricalCrossentropy(True)),
        pytest.param(MASKS[..., None], "softmax", SparseCategoricalCrossentropy(), marks=LATER),
        pytest.param(np.eye(3)[MASKS], None, CategoricalCrossentropy(True), marks=LATER),
        (softmax(X, -1), "softmax", CategoricalCrossentropy()),
    ],
    ids=["numbers", "with a last axis", "one-hot", "soft"],
)
def test_a_class_for_each_pixel_is_learned_by_default_as_in_fit(y, activation, loss):
    run, model, learned = descended(pixels(activation), (X, y), RAW)
    assert run.config["loss"]["kind"] == "cross_entropy"
    assert_fit_learns(learned, model, loss, [(X, y)] * 2)


@pytest.mark.parametrize(
    ("overrides", "loss"),
    [
        ("loss=cross_entropy loss.ignore_class=255 compile=graph", None),
        ("train.batch_size=4 train.accumulate=3", {"_target_": SPARSE, "ignore_class": 255}),
    ],
)
def test_ignored_pixels_count_for_nothing_however_the_batch_is_split(overrides, loss):
    _, model, learned = descended(pixels(), (X, HOLES), RAW, *overrides.split(), loss=loss)
    theirs = SparseCategoricalCrossentropy(True, ignore_class=255)
    assert_fit_learns(learned, model, theirs, [(X, HOLES)] * 2)


@pytest.mark.exhaustive
def test_one_sigmoid_channel_learns_two_classes_with_weights():
    y = MASKS % 2
    words = RAW, "loss=cross_entropy", "data.class_weight=[1,5]"
    _, model, learned = descended(pixels("sigmoid", 1), (X, y), *words)

    def weighted(y, probability):
        return keras.losses.binary_crossentropy(y, probability) * (1 + 4 * y[..., 0])

    assert_fit_learns(learned, model, weighted, [(X, y[..., None])] * 2)


def test_a_softmax_at_each_step_of_a_wrapper_is_not_applied_twice():
    def make(shape, outputs):
        each_step = layers.TimeDistributed(layers.Dense(outputs, "softmax"))
        return keras.Sequential([keras.Input(shape), each_step])

    _, model, learned = descended(make, data := (X[:, 0], MASKS[:, 0]), RAW)
    assert_fit_learns(learned, model, SparseCategoricalCrossentropy(), [data] * 2)


def test_tokens_keep_their_numbers_under_a_mask_and_a_larger_vocabulary():
    ids = RANDOM.integers(1, 5, (12, 6)) * (np.arange(6) < RANDOM.integers(2, 7, (12, 1)))
    tags = np.where(ids == 4, -100, ids)

    def make(shape, outputs):
        embedding = layers.Embedding(5, 3, mask_zero=True)
        return keras.Sequential([keras.Input(shape, dtype="int32"), embedding, layers.Dense(7)])

    _, model, learned = descended(make, (ids, tags), "loss=cross_entropy", "loss.ignore_class=-100")
    theirs = SparseCategoricalCrossentropy(True, ignore_class=-100)
    assert_fit_learns(learned, model, theirs, [(ids, tags)] * 2)


@pytest.mark.exhaustive
def test_whole_examples_can_be_ignored():
    choice = {"_target_": SPARSE, "ignore_class": 0}
    _, model, learned = descended(stack(), (ROWS, LABELS), RAW, loss=choice)
    theirs = SparseCategoricalCrossentropy(True, ignore_class=0)
    assert_fit_learns(learned, model, theirs, [(ROWS, LABELS)] * 2)


def test_pixels_are_scored_in_parts_evaluated_and_predicted(monkeypatch):
    monkeypatch.setattr("runner.tasks.supervised._LOGITS_PER_PART", 200)
    np.savez("a.npz", x_train=X, y_train=HOLES, x_val=X, y_val=HOLES)
    np.savez("b.npz", x_train=X, y_train=MASKS)
    words = "data=npz", "data.path=a.npz", "loss=cross_entropy", "loss.ignore_class=255"
    run = trained(*given(pixels(), None), *words, "metrics=[mean_iou]", steps=1)
    logits, known = np.asarray(runner.load(run)(X)), HOLES != 255
    true, answers = MASKS[known], logits.argmax(-1)
    expected = {
        "val/loss": metrics.log_loss(true, softmax(logits[known], 1)),
        "val/accuracy": metrics.accuracy_score(true, answers[known]),
        "val/mean_iou": metrics.jaccard_score(true, answers[known], average="macro"),
    }
    assert {k: run.summary["metrics"][k] for k in expected} == pytest.approx(expected, rel=1e-5)
    commonest = np.bincount(true).max() / len(true)
    assert run.summary["baseline"]["val/accuracy"] == pytest.approx(commonest)

    shown = json.loads(cli("evaluate", run.dir, "data.path=b.npz", "--json").out)
    assert shown["test/accuracy"] == pytest.approx((answers == MASKS).mean())
    np.save("x.npy", X)
    assert cli("predict", run.dir, "x.npy", "--output", "out.npz").code == 0
    np.testing.assert_array_equal(np.load("out.npz")["prediction"], answers)
    assert cli("export", run.dir, "--output", "saved").code == 0
    saved = tf.saved_model.load("saved")
    np.testing.assert_array_equal(saved.predict(X)["prediction"], answers)


@pytest.mark.parametrize(
    ("y", "overrides", "says"),
    [
        (HOLES, "seed=0", "loss.ignore_class=LABEL"),
        (MASKS - 1, "loss=cross_entropy", "name it in loss.ignore_class"),
        (MASKS, "loss=mse", "use loss=cross_entropy"),
        (MASKS, "data.class_weight=[1,2]", "each of the 3 classes"),
        (MASKS, "data.class_weight={cat:2}", "names cat, which is no class"),
        (X, "data.class_weight=balanced", "needs one class for each"),
    ],
)
def test_targets_that_do_not_fit_are_refused(y, overrides, says):
    assert says in refusal(*given(pixels(channels=3), (X, y)), *overrides.split())
