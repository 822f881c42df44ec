import numpy as np
import pytest
from scipy.spatial.distance import cdist

from bench import assert_all_close
from by_hand import ONE_STEP, descended, weights
from support import cli

CLOUD = np.random.default_rng(0).normal(size=(6, 3)).astype(np.float32) * (5, 1, 1) + 100


def chamfer(a, b):
    squared = cdist(a, b, "sqeuclidean")
    return squared.min(0).mean() + squared.min(1).mean()


def test_one_step_is_the_gradient_of_the_chamfer_distance(train):
    np.savez("step.npz", x_train=CLOUD, x_val=CLOUD[:4] + 1)
    run = train("task=point_fit", *ONE_STEP, "task.points=5")
    scaled, before = (CLOUD - CLOUD.mean(0)) / CLOUD.std(0).max(), weights(run, 0, "points")
    assert run.trace()["train/loss"][0] == pytest.approx(chamfer(before[0], scaled), 1e-4)
    expected = descended(lambda points: chamfer(points[0], scaled), before)
    assert_all_close(weights(run, 1, "points"), expected, atol=1e-4)

    fitted = np.loadtxt(run.dir / "artifacts/points/step-000000001.csv", delimiter=",")
    in_units = chamfer(fitted, CLOUD[:4] + 1)
    assert run.summary["metrics"]["val/chamfer"] == pytest.approx(in_units, 1e-4)
    refusal = cli("export", run.dir, "--output", "model.keras")
    assert refusal.code == 2 and "artifacts/points" in refusal.err


@pytest.mark.parametrize(
    ("override", "message"),
    [("data=digits", "a row of coordinates"), ("model=mlp", "has no use for model")],
)
def test_refusals(override, message):
    result = cli("train", "task=point_fit", "tracking=none", override)
    assert result.code == 2 and message in result.err
