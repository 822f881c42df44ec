"""The header and the ending say what was trained, and what a score is worth."""

import numpy as np
import pytest

from runner import Run
from support import cli, write

SHORT = ["tracking=none", "compile=graph", "name=job"]
NPZ = ["data=npz", "data.path=data.npz", "model.hidden=[]", "train.steps=20"]
TASK = """
import keras
import tensorflow as tf

import runner


class Mean(runner.Task):
    def __init__(self, context):
        self.mean = keras.Variable(0.0, name="mean")
        self.roles, self.metrics = {"model": runner.Role(self.mean)}, {"mean": "max"}
        self.batches = runner.Batches(context.splits["train"], context.batch_size)

    def collect(self, step, seed):
        return self.batches.collect(step, seed)

    def step(self, inputs, step, key, updaters):
        loss = lambda batch, _: {"error": (tf.cast(batch.data[1], "float32") - self.mean) ** 2}
        updaters["model"].update(loss, self.batches.at(inputs, step), step, key)

    def evaluate(self, split):
        return {"mean": float(self.mean)}
"""


def row(text, label):
    (line,) = (line for line in text.splitlines() if line.split()[:1] == [label])
    return line


def test_a_score_stands_beside_that_of_always_guessing_the_same():
    x, y = np.random.default_rng(0).normal(size=(600, 3)), np.arange(600) % 100 == 0
    np.savez("data.npz", x_train=x[:400], y_train=y[:400], x_val=x[400:], y_val=y[400:])
    result, summary = cli("train", *SHORT, *NPZ), Run("outputs/job").summary
    assert summary["baseline"]["val/accuracy"] == pytest.approx(0.99)
    assert "val/accuracy 0.99" in row(result.out, "guessing")
    assert summary["metric"] == "val/loss"


def test_the_share_of_validation_rows_that_are_in_training_stands_beside_the_score():
    x, y = np.random.default_rng(0).normal(size=(130, 3)), np.arange(130) % 2
    np.savez("data.npz", x_train=x[:100], y_train=y[:100], x_val=x[90:], y_val=y[90:])
    assert "25.0% of the val examples" in row(cli("train", *SHORT, *NPZ).out, "overlap")
    assert Run("outputs/job").summary["overlap"] == {"val": 0.25}


def test_a_task_with_its_own_model_has_epochs_and_a_header_without_ours():
    write("mean.py", TASK)
    write("conf/task/mean.yaml", "_target_: mean.Mean")
    result = cli("train", *SHORT, "task=mean", "train.epochs=2", "train.batch_size=500")
    assert result.code == 0, result.err
    assert "mlp" not in result.err and "loss" not in row(result.err, "task")
    assert Run("outputs/job").trace()["train/weight"].tolist() == [500, 500, 438] * 2


def test_a_model_that_fails_to_save_shows_in_the_summary_and_the_exit_code(
    monkeypatch, uploads_in_process
):
    monkeypatch.setattr("runner.deploy.formats.write", lambda *_: 1 / 0)
    result = cli("train", "compile=graph", "name=job", "model.hidden=[]", "train.steps=2")
    summary = Run("outputs/job").summary
    assert (result.code, summary["status"]) == (1, "finished")
    assert "division by zero" in summary["model_error"] and summary["model_error"] in result.out
