import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

from bench import Bench, assert_all_close, batch_of, small_data
from runner import ConfigError, Role, Run
from runner.gradients.replicas import mirrored
from support import ROOT, loopback_only, request

TWO = ["strategy=mirrored", "strategy.replicas=2"]
# 150 examples make batches of 64, 64 and 22: the last leaves whole micro-batches empty.
RECIPE = [
    "optimizer=sgd",
    "optimizer.learning_rate=0.2",
    "clip=global_norm",
    "clip.threshold=0.6",
    "penalties=[l2]",
    "penalties.l2.weight=0.01",
    "model.hidden=[6]",
    "train.steps=20",
    "train.batch_size=64",
    "tracking=none",
]


def two():
    return mirrored("/device:CPU:0", 2)


@pytest.fixture(scope="module")
def whole(launcher, tmp_path_factory):
    """The run on weighted data whose batches are not split."""
    folder = tmp_path_factory.mktemp("whole")
    with contextlib.chdir(folder):
        words = *small_data(150, weighted=True), *RECIPE, "compile=graph", f"output_dir={folder}"
        return launcher.train(request(*words))


def assert_same_run(run, reference):
    trace, expected = run.trace(), reference.trace()
    assert 0 < expected["grad/clipped"].sum() < 20
    np.testing.assert_allclose(trace[expected.columns], expected, rtol=1e-6, atol=1e-5)
    state, wanted = (one.checkpoints.select("last").state for one in (run, reference))
    assert_all_close([state[name] for name in wanted], wanted.values(), rtol=0, atol=1e-5)


@pytest.mark.parametrize(
    "split",
    [
        ["train.batch_size=16", "train.accumulate=4"],
        TWO,
        [*TWO, "train.batch_size=32", "train.accumulate=2"],
    ],
    ids=["micro-batches", "replicas", "both"],
)
def test_splitting_a_batch_changes_nothing(train, whole, split):
    assert_same_run(train(*small_data(150, weighted=True), *RECIPE, *split), whole)


def test_replica_gradients_are_summed_and_then_clipped():
    bench = Bench([[0, 0]], "clip=global_norm", replicas=two())
    (weight,) = bench.role.weights.values()
    loss = lambda batch, _: {"dot": tf.reduce_sum(batch.data * weight, 1)}  # noqa: E731
    bench.update(loss, batch_of(np.array([[20, 0], [0, 2]])))  # Each replica has half the weight.
    assert_all_close(bench.weights, [[-0.995, -0.0995]], rtol=1e-4)
    row = bench.update(loss, batch_of(np.array([[1, 1], [np.inf, 1]])))
    assert row["grad/skipped"] == 1
    assert_all_close(bench.weights, [[-0.995, -0.0995]], rtol=1e-4)


@pytest.mark.parametrize("how", ["replicas", "micro-batches"])
def test_each_part_of_a_batch_has_its_own_dropout_and_regularisers_count_once(how):
    penalised = keras.regularizers.L2(5)
    dense = keras.layers.Dense(
        1, kernel_initializer="ones", kernel_regularizer=penalised, use_bias=False
    )
    model = keras.Sequential([keras.Input((32,)), keras.layers.Dropout(0.5), dense])
    bench = (
        Bench(Role(model), replicas=two())
        if how == "replicas"
        else Bench(Role(model), "train.accumulate=2")
    )
    bench.update(
        lambda b, _: {"sum": model(b.data, training=True)[:, 0]}, batch_of(np.ones((2, 32)))
    )
    assert set(1 - 10 - bench.weights[0].ravel()) == {0, 1, 2}


@pytest.mark.slow
def test_batch_norm_spans_the_replicas(train):
    common = [
        *small_data(128),
        *RECIPE,
        "model.batch_norm=true",
        "clip.threshold=0.8",
        "compile=graph",
    ]
    assert_same_run(train(*common, *TWO), train(*common))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ([*TWO, "train.batch_size=5"], "multiple of 2"),
        (["strategy=mirrored"], "strategy.replicas=2"),
        (["strategy=multi_worker"], "TF_CONFIG"),
    ],
)
def test_replicas_that_cannot_work_are_refused(train, project, overrides, message):
    with pytest.raises(ConfigError, match=message):
        train("device=cpu", *overrides)
    assert not (project / "outputs").exists()


def in_namespace(scenario, *overrides):
    """TensorFlow's workers listen on every interface, so they get a network of their own."""
    script = Path(__file__).with_name("two_workers.py")
    command = [
        *loopback_only(),
        sys.executable,
        script,
        scenario,
        "strategy=multi_worker",
        "device=cpu",
        *overrides,
    ]
    environment = os.environ | {"PYTHONPATH": str(ROOT / "tests")}
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, env=environment)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.exhaustive
def test_two_worker_processes_match_one_device_and_only_the_chief_writes(whole, project):
    data = small_data(150, weighted=True)
    workers = in_namespace("finish", *data, *RECIPE)
    assert [worker["code"] for worker in workers] == [0, 0], workers
    assert "Finished" in workers[0]["out"]
    assert workers[1]["out"] == workers[1]["err"] == ""
    (folder,) = (project / "outputs").iterdir()
    assert_same_run(Run(folder), whole)


@pytest.mark.exhaustive
def test_losing_a_worker_ends_the_other_and_resuming_both_finishes(train):
    recipe = [*small_data(150, weighted=True), *RECIPE, "train.steps=1500", "checkpoint.every=50"]
    survivor, *resumed = in_namespace("kill", *recipe, "name=pair")
    assert survivor["code"] == 1
    assert "Lost contact with another worker" in survivor["err"]
    assert "Traceback" not in survivor["err"]
    assert [worker["code"] for worker in resumed] == [0, 0], resumed
    assert "from step" in resumed[0]["err"]
    run = Run("outputs/pair")
    assert run.summary["status"] == "finished"
    np.testing.assert_allclose(
        run.trace()["grad/norm"], train(*recipe).trace()["grad/norm"], atol=1e-3
    )


@pytest.mark.exhaustive
def test_workers_with_different_configs_refuse_to_train():
    for worker in in_namespace(
        "finish", *small_data(), *RECIPE, "optimizer.learning_rate=0.1{index}"
    ):
        assert worker["code"] == 2
        assert "different configs" in worker["err"]
