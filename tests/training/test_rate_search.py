"""`optimizer.learning_rate=auto`."""

import math
import random

import keras
import numpy as np
import pytest
import tensorflow as tf

from fits import Interrupt, X, Y, fit, interrupted, line, same_weights
from runner.analysis.compare.groups import by_settings, read
from runner.errors import ConfigError
from runner.training.rate_search import choose
from support import cli

AUTO = "optimizer.learning_rate=auto"


@pytest.mark.parametrize("best", [-14, -9, -4, 0, 2])
def test_the_lowest_point_below_a_cliff_is_found_within_the_budget(best):
    spent = []

    def loss_at(power, steps):
        spent.append(steps)
        return math.inf if power > best else 1 + (best - power)

    assert choose(loss_at, 1000) == best
    assert sum(spent) <= 1000
    assert choose(lambda *_: math.inf, 1000) is None


def test_a_run_equals_one_that_was_given_the_rate(train):
    words = ("model.hidden=[]", "optimizer=sgd", "train.steps=200", "compile=graph")
    run = train(*words, AUTO, "name=auto")
    search = run.summary["rate_search"]
    assert search["rate"] == run.config["optimizer"]["learning_rate"] >= 0.1
    assert sum(trial["steps"] for trial in search["trials"]) <= 200
    assert (run.dir / "artifacts/learning_rate.png").exists()
    given = train(*words, f"optimizer.learning_rate={search['rate']}")
    assert given.summary["weights_sha256"] == run.summary["weights_sha256"]
    groups = by_settings(read([run, given]))
    assert [one[0].settings["optimizer.learning_rate"] for one in groups] == [
        "auto",
        search["rate"],
    ]
    assert train(*words, AUTO, "name=auto").summary["run_id"] == run.summary["run_id"]
    assert "a fork is past" in cli("fork", "auto", "--step", 100, AUTO).err


class Shuffled(keras.utils.PyDataset):
    def __init__(self):
        super().__init__()
        self.order, self.random = list(range(48)), random.Random(0)

    def __len__(self):
        return 12

    def __getitem__(self, index):
        rows = self.order[4 * index : 4 * index + 4]
        return X[rows], Y[rows]

    def on_epoch_end(self):
        self.random.shuffle(self.order)


def drawn():
    generator = np.random.default_rng(0)
    while True:
        yield X[rows := generator.integers(48, size=4)], Y[rows]


DATA = {
    "arrays": lambda: {"x": X, "y": Y, "batch_size": 4},
    "pipeline": lambda: {"x": tf.data.Dataset.from_tensor_slices((X, Y)).shuffle(48).batch(4)},
    "generator": lambda: {"x": drawn(), "steps_per_epoch": 12},
    "PyDataset": lambda: {"x": Shuffled()},
}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:`shuffle=True`")
@pytest.mark.parametrize("form", DATA)
def test_a_fit_that_searched_and_was_resumed_equals_one_that_was_given_the_rate(form):
    def program(rate, name=None):
        model, overrides = line(), [f"optimizer.learning_rate={rate}"]
        options = {"epochs": 10, "callbacks": [Interrupt()], "overrides": overrides, "name": name}
        return model, fit(model, **DATA[form](), **options)

    model, history = interrupted(lambda: program("auto", "auto"), ("epoch", 3))
    rate = history.run.config["optimizer"]["learning_rate"]
    assert 0.03 <= rate <= 0.3  # This loss's curvature is about 2, and SGD needs a rate below 1.
    given, its_history = program(rate)
    assert same_weights(model, given)
    assert history.history == its_history.history


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["task=gan"], "task=gan needn't fall"),
        (["task=a2c"], "task=a2c needn't fall"),
        (["train.steps=50", "compile=eager"], "too short"),
        (["roles.model.optimizer=sgd"], "no role has its own optimizer"),
    ],
)
def test_what_trials_can_not_judge_is_refused_before_there_is_a_run(words, said, project):
    result = cli("train", AUTO, "tracking=none", *words)
    assert (result.code, said in result.err) == (2, True), result.err
    assert not list(project.glob("outputs/*"))


def test_an_optimizers_own_schedule_is_not_replaced():
    model = line(keras.optimizers.SGD(keras.optimizers.schedules.CosineDecay(0.1, 100)))
    with pytest.raises(ConfigError, match="schedule of its own"):
        fit(model, X, Y, epochs=100, overrides=[AUTO])
