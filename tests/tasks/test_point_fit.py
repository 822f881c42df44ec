import numpy as np
import pandas as pd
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


def test_a_table_is_fitted_in_its_own_units_and_order(train):
    cloud = pd.DataFrame(
        CLOUD.astype(float) + np.array([4e6, 0, 0]), columns=["north", "east", "up"]
    )
    cloud.to_csv("cloud.csv", index=False)
    table = "data=csv", "data.path=cloud.csv", "data.val_path=cloud.csv"
    run = train("task=point_fit", *table, "task.points=5", "train.steps=1", "compile=eager")
    axes = cloud[sorted(cloud)].to_numpy()
    scaled, before = (axes - axes.mean(0)) / axes.std(0).max(), weights(run, 0, "points")
    assert run.trace()["train/loss"][0] == pytest.approx(chamfer(before[0], scaled), 1e-4)
    fitted = pd.read_csv(run.dir / "artifacts/points/step-000000001.csv")
    assert list(fitted) == list(cloud)
    assert run.summary["metrics"]["val/chamfer"] == pytest.approx(chamfer(fitted, cloud), 1e-4)

    cloud.assign(part=list("aabbab")).to_csv("cloud.csv", index=False)
    refusal = cli("train", "task=point_fit", "tracking=none", *table)
    assert refusal.code == 2 and "'part'" in refusal.err


@pytest.mark.parametrize(
    ("override", "message"),
    [("data=digits", "a row of coordinates"), ("model=mlp", "has no use for model")],
)
def test_refusals(override, message):
    result = cli("train", "task=point_fit", "tracking=none", override)
    assert result.code == 2 and message in result.err
