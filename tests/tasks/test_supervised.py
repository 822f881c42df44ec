import json
import zipfile

import keras
import numpy as np
import pytest
from scipy.special import expit, log_softmax
from sklearn import metrics
from trials import trained

import runner
from runner.data.dataset import Split
from runner.experiment.load import load_task

NPZ = ("data=npz", "data.path=a.npz")
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(1e5, 1e4, (150, 1024)).astype(np.float32)  # Evaluated in parts of 64.
WEIGHT = RANDOM.uniform(0, 2, 150).astype(np.float32)


def scored(y, *overrides):
    """The validation metrics of a short run, and its model's answers for that data."""
    np.savez("a.npz", x_train=X, y_train=y, x_val=X, y_val=y, w_val=WEIGHT)
    run = trained(*NPZ, "model.hidden=[]", "train.batch_size=8", "compile=graph", *overrides)
    return run.summary["metrics"], np.asarray(runner.load(run, "last")(X), np.float64), run


def test_class_metrics_are_weighted_means_over_examples_not_over_batches():
    y = np.arange(150) % 3
    found, logits, _ = scored(y, "model.hidden=[8]", "model.dropout=0.5")
    losses = -log_softmax(logits, axis=1)[np.arange(150), y]
    assert found["val/loss"] == pytest.approx(np.average(losses, weights=WEIGHT), rel=1e-5)
    accuracy = metrics.accuracy_score(y, logits.argmax(1), sample_weight=WEIGHT)
    assert found["val/accuracy"] == pytest.approx(accuracy)


@pytest.mark.parametrize("y", [X[:, 0] > 1e5, X[:, :3] > 1e5], ids=["one", "several"])
def test_yes_or_no_targets_are_scored_from_their_logits(y):
    found, logits, _ = scored(y, "loss=binary_cross_entropy")
    y = y.reshape(150, -1)
    losses = -np.log(np.where(y, expit(logits), expit(-logits))).mean(1)
    assert found["val/loss"] == pytest.approx(np.average(losses, weights=WEIGHT), rel=1e-5)
    right = ((logits > 0) == y).mean(1)
    assert found["val/accuracy"] == pytest.approx(np.average(right, weights=WEIGHT))


def test_numbers_are_scored_and_returned_in_the_users_units():
    y = X[:, :2] * np.float32([3, -0.01])
    found, answers, run = scored(y)
    expected = {
        "val/rmse": metrics.mean_squared_error(y, answers, sample_weight=WEIGHT) ** 0.5,
        "val/mae": metrics.mean_absolute_error(y, answers, sample_weight=WEIGHT),
        "val/r2": metrics.r2_score(y, answers, sample_weight=WEIGHT),
        "val/loss": np.average((((y - answers) / y.std(0)) ** 2).mean(1), weights=WEIGHT),
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=1e-4)
    task = load_task(run, "last", splits={"test": Split.of(X, y)})
    np.testing.assert_allclose(task.predictions("test")[1], answers, rtol=1e-4)
    assert task.predictions("val") is None


def test_batches_of_two_and_one_with_losses_10_and_9_have_the_mean_9_667():
    x, y = np.zeros((3, 1)), np.array([10.0, 10.0, 9.0])
    np.savez("a.npz", x_train=x, y_train=y, x_val=x, y_val=y)
    still = ("optimizer=sgd", "optimizer.learning_rate=1e-12", "data.normalize=false")
    run = trained(*NPZ, *still, "loss=mae", "train.batch_size=2", "log.every=2", steps=2)
    assert run.summary["metrics"]["train/loss"] == pytest.approx(29 / 3)
    assert run.summary["metrics"]["val/loss"] == pytest.approx(29 / 3)


def test_raw_values_beyond_float16_train_in_it_and_the_saved_model_needs_only_keras():
    found, answers, run = scored(X[:, 0], "precision=mixed_float16", "precision.loss_scale=8")
    assert np.isfinite(answers).all()
    assert found["grad/skipped"] == 0
    runner.load(run, "last").save("model.keras")
    assert "runner" not in json.dumps(
        json.loads(zipfile.ZipFile("model.keras").read("config.json"))
    )
    np.testing.assert_array_equal(keras.saving.load_model("model.keras")(X), answers)
