import keras
import numpy as np
import pytest
from scipy import special, stats
from sklearn.metrics import mean_pinball_loss

import runner
from runner.data.dataset import Spec
from runner.nn import losses

RANDOM = np.random.default_rng(0)
Y, PREDICTION = (2 * RANDOM.normal(size=(2, 7, 3))).astype(np.float32)
LABELS = np.arange(7) % 3
SPEC = Spec((1,), 3, "classes", classes=["a", "b", "c"], class_counts=[10, 20, 30])


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6)


def test_cross_entropy_with_smoothing_and_class_weights():
    plain = keras.losses.categorical_crossentropy(np.eye(3)[LABELS], PREDICTION, True, 0.1)
    for given, weights in ((None, [1, 1, 1]), ([3, 0, 1], [3, 0, 1]), ("balanced", [2, 1, 2 / 3])):
        close(
            losses.cross_entropy(LABELS, PREDICTION, SPEC, 0.1, given),
            plain * np.array(weights)[LABELS],
        )
    with pytest.raises(runner.ConfigError, match="3 classes, in this order: a, b, c"):
        losses.cross_entropy(LABELS, PREDICTION, SPEC, class_weights=[1, 2])


def test_binary_cross_entropy_is_stable_for_large_logits():
    labels, logits = np.float32(Y > 0), PREDICTION * 50
    target = labels * 0.8 + 0.1
    expected = -(target * special.log_expit(logits) + (1 - target) * special.log_expit(-logits))
    close(losses.binary_cross_entropy(labels, logits, SPEC, 0.2), expected.mean(1))


def test_regression_losses():
    error = np.float64(Y - PREDICTION)
    close(losses.mse(Y, PREDICTION), (error**2).mean(1))
    close(losses.mae(Y, PREDICTION), np.abs(error).mean(1))
    close(losses.huber(Y, PREDICTION, 1.5), special.huber(1.5, error).mean(1))
    close(losses.cosine(Y, PREDICTION), 1 + keras.losses.cosine_similarity(Y, PREDICTION))
    close(np.mean(losses.quantile(Y, PREDICTION, 0.9)), mean_pinball_loss(Y, PREDICTION, alpha=0.9))


def test_generalized_normal_is_scipys_negative_log_density():
    loss = losses.GeneralizedNormal(1.3)
    loss.log_scale.assign(np.log(2.0))
    close(loss.call(Y, PREDICTION), -stats.gennorm.logpdf(Y, 1.3, PREDICTION, 2.0).mean(1))


def test_trimmed_is_scipys_trimmed_mean_and_ignores_padding():
    errors = RANDOM.normal(size=(13, 1)).astype(np.float32)
    weight = np.float32([1] * 10 + [0] * 3)
    each = losses.trimmed(errors, 0 * errors, weight, power=3.0, lower=0.2, upper=0.8)
    close(np.average(each, weights=weight), stats.trim_mean(np.abs(errors[:10, 0]) ** 3, 0.2))


def line(examples, noise, seed):
    random = np.random.default_rng(seed)
    x = random.uniform(-1, 1, (examples, 1))
    return x, 3 * x[:, 0] + 1 + noise * (1.2 + x[:, 0]) * random.normal(size=examples)


LINEAR = [
    "data=npz",
    "data.path=line.npz",
    "model.hidden=[]",
    "optimizer.learning_rate=0.03",
    "schedule=cosine",
    "train.batch_size=128",
]


def test_a_quantile_of_nine_tenths_covers_nine_tenths_of_new_targets(train):
    np.savez("line.npz", **dict(zip(("x_train", "y_train"), line(4000, 1, 0), strict=True)))
    model = runner.load(train(*LINEAR, "loss=quantile", "loss.quantile=0.9").dir)
    x, y = line(20000, 1, 1)
    assert np.mean(y <= np.ravel(model(x))) == pytest.approx(0.9, abs=0.03)


@pytest.mark.slow
def test_trimmed_recovers_a_line_through_gross_outliers_and_mse_does_not(train):
    x, y = line(2000, 0.05, 0)
    y[::10] = 30 - 40 * x[::10, 0]
    np.savez("line.npz", x_train=x, y_train=y)
    ends = np.array([[-1.0], [1.0]])
    fitted = {
        kind: np.ravel(runner.load(train(*LINEAR, f"loss={kind}").dir)(ends))
        for kind in ("trimmed", "mse")
    }
    np.testing.assert_allclose(fitted["trimmed"], [-2, 4], atol=0.05)
    assert np.abs(fitted["mse"] - [-2, 4]).max() > 3


@pytest.mark.slow
def test_summed_losses_are_weighted_and_logged_and_a_scale_is_learned(train):
    x, y = line(2000, 0, 0)
    np.savez("line.npz", x_train=x, y_train=y + np.random.default_rng(1).normal(0, 0.5, 2000))
    run = train(
        *LINEAR, "data.normalize=false", "loss=[mse,generalized_normal]", "loss.terms.mse.weight=4"
    )
    trace = run.trace()
    close(trace["train/loss"], trace["train/mse"] + trace["train/generalized_normal"])
    assert trace["train/mse"][-200:].mean() == pytest.approx(4 * 0.25, rel=0.1)
    scale = np.exp(
        run.checkpoints.select("last").state["model/weights/generalized_normal/log_scale"]
    )
    assert scale == pytest.approx(0.5 * np.sqrt(2), rel=0.05)


@pytest.mark.slow
def test_an_eager_validation_scores_as_a_graph_does(train):
    """It begins with NumPy arrays, whose arithmetic with tensors follows other rules."""
    eager, graph = (
        train("loss=trimmed", "train.steps=0", f"compile={mode}").summary["metrics"]["val/loss"]
        for mode in ("eager", "graph")
    )
    assert eager == pytest.approx(graph, rel=1e-5)
