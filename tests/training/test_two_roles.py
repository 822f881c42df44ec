"""The loop doesn't know which task it runs: here is one from outside the package."""

import numpy as np
import pandas as pd
import pytest

import runner
from support import interrupted_at, write

TASK = """
import keras
import tensorflow as tf

import runner


class Chase(runner.Task):
    '''The follower steps twice towards the leader; every other step the leader heads for 10.'''

    def __init__(self, context):
        self.leader = keras.Variable([4.0], name="leader")
        self.follower = keras.Variable([0.0], name="follower")
        idle = keras.Variable([7.0], name="idle")
        self.roles = {"leader": runner.Role(self.leader, idle)}
        self.roles["follower"] = runner.Role(self.follower)
        self.model = keras.Sequential([keras.Input((1,)), keras.layers.Identity()])
        self.metrics = {"gap": "min"}

    def collect(self, step, seed):
        return runner.Batch((), tf.ones(1), tf.zeros(1, tf.int64)), step + 3

    def step(self, batch, step, key, updaters):
        def lead():
            loss = lambda *_: {"far": (self.leader - 10) ** 2 / 2}
            updaters["leader"].update(loss, batch, step, key)

        for _ in range(2):
            updaters["follower"].update(
                lambda *_: {"behind": (self.follower - self.leader) ** 2 / 2}, batch, step, key
            )
        tf.cond(step % 2 == 0, lead, lambda: None)
        return {"position": self.leader[0]}

    def evaluate(self, split):
        return {"gap": abs(float(self.leader[0] - self.follower[0]))} if split == "val" else {}
"""
SETTINGS = [
    "task=chase",
    "optimizer=sgd",
    "optimizer.learning_rate=0.25",
    "clip=value",
    "clip.threshold=100",
    "roles.leader.clip.threshold=2",
    "roles.follower.optimizer=momentum",
    "roles.follower.optimizer.learning_rate=0.1",
    "train.steps=12",
    "log.every=4",
    "compile=graph",
]


@pytest.fixture(autouse=True)
def chase():
    write("chase.py", TASK)
    write("conf/task/chase.yaml", "_target_: chase.Chase")


@pytest.mark.parametrize("mode", ["xla", "graph", "eager"])
def test_each_role_has_its_own_updates_and_metrics(train, mode, caplog):
    run = train(*SETTINGS, f"compile={mode}")
    leader, follower, velocity, rows = 4.0, 0.0, 0.0, []
    for step in range(12):
        gaps = []
        for _ in range(2):
            gaps.append(follower - leader)
            velocity = 0.9 * velocity - 0.1 * gaps[-1]
            follower += velocity
        leads, clipped = step % 2 == 0, leader < 8
        leader += 0.25 * min(10 - leader, 2) * leads
        rows.append(
            (np.mean(np.square(gaps)) / 2, np.abs(gaps).max(), 2, leads, leads and clipped, leader)
        )
    columns = "train/loss/follower grad/norm/follower grad/updates/follower "
    columns += "grad/updates/leader grad/clipped/leader position"
    trace = run.trace()
    np.testing.assert_allclose(trace[columns.split()], rows, atol=1e-5)
    assert list(trace["train/loss/leader"].isna()) == [False, True] * 6

    metrics = run.summary["metrics"]
    assert metrics["val/gap"] == pytest.approx(abs(leader - follower), abs=1e-5)
    assert metrics["train/loss/leader"] == pytest.approx(trace["train/loss/leader"][8:].mean())
    assert (metrics["grad/clip_rate/leader"], metrics["grad/clip_rate/follower"]) == (1, 0)
    assert caplog.text.count("get no gradient, and are left alone: idle") == 1


def test_two_roles_resume_exactly(train, launcher):
    cut, whole = interrupted_at(launcher, 5, *SETTINGS), train(*SETTINGS)
    launcher.resume(cut)
    pd.testing.assert_frame_equal(cut.trace(), whole.trace(), check_exact=True)


def test_a_role_that_the_task_lacks_is_refused(train):
    with pytest.raises(runner.ConfigError, match=r"no role leeder\. Did you mean leader"):
        train("task=chase", "roles.leeder.optimizer=sgd")
