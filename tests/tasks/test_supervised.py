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
from runner.tasks.supervised import Supervised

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


def task_for(y, loss, activation=None, weight=None, **options):
    """A linear model on inputs that say nothing, validated on the last 50 examples."""
    outputs = y.shape[1] if y.ndim == 2 else int(y.max()) + 1
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(outputs, activation)])
    x, weight = RANDOM.normal(size=(150, 2)), np.ones(150) if weight is None else weight
    train, val = ((x[rows], y[rows], weight[rows]) for rows in (slice(100), slice(100, None)))
    return Supervised.from_arrays(model, loss, train, validation=val, **options), model, val


def test_the_baseline_always_guesses_the_commonest_training_class():
    y = np.array([0] * 70 + [1] * 30 + [0] * 10 + [1] * 40)
    task, *_ = task_for(y, "sparse_categorical_crossentropy", "softmax")
    loss = -(0.2 * np.log(0.7) + 0.8 * np.log(0.3))
    assert task.baseline_scores("val") == pytest.approx({"accuracy": 0.2, "loss": loss})
    assert task.baseline_scores("test") == {}


def test_the_baseline_of_numbers_guesses_the_training_mean_or_median():
    y = RANDOM.exponential(10, (150, 1))
    y[0] = np.median(y[1:100])
    mean, median = (np.full((50, 1), guess) for guess in (y[:100].mean(), y[0]))
    expected = {
        "loss": metrics.mean_squared_error(y[100:], mean),
        "rmse": metrics.root_mean_squared_error(y[100:], mean),
        "r2": metrics.r2_score(y[100:], mean),
        "mae": metrics.mean_absolute_error(y[100:], median),
    }
    task, *_ = task_for(y, "mean_squared_error")
    assert task.baseline_scores("val") == pytest.approx(expected, 1e-5)


def test_accuracy_is_not_the_main_metric_where_one_class_dominates():
    def main(y, loss, weight=None):
        return next(iter(task_for(y, loss, weight=weight)[0].metrics))

    rare = np.arange(150) % 25 == 0
    assert main(np.arange(150) % 2, "sparse_categorical_crossentropy") == "accuracy"
    assert main(rare, "sparse_categorical_crossentropy") == "loss"
    assert main(rare, "sparse_categorical_crossentropy", 1 + 23 * rare) == "accuracy"
    assert main(np.stack([rare, ~rare, rare], 1), "binary_crossentropy") == "loss"


def test_a_metric_of_keras_is_scored_beside_the_usual_ones():
    y = RANDOM.random((150, 2)) > 0.5
    recall = keras.metrics.Recall(name="recall")
    task, model, (x, y, _) = task_for(y, "binary_crossentropy", "sigmoid", metrics=[recall])
    expected = metrics.recall_score(y.ravel(), np.ravel(model(x)) > 0.5)
    assert task.evaluate("val")["recall"] == pytest.approx(expected)
    assert task.metrics["recall"] == "max"
