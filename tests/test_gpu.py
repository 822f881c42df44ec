"""What users rely on with a GPU. Run it with `pytest -m gpu -n0`.

TEST_DEVICE=cpu runs the same on the CPU, which checks these tests where there is no GPU.
"""

import json
import os

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from small_agents import ASYNCHRONOUS

import runner
from runner.runs.run import Sweep
from small import SMALL
from support import choices, cli, interrupted_at, process

DEVICE = os.environ.get("TEST_DEVICE", "gpu")
THERE = f"device={DEVICE}"

pytestmark = pytest.mark.gpu
needs_two = pytest.mark.skipif(
    len(tf.config.list_logical_devices(DEVICE.upper())) < 2, reason="needs two GPUs"
)


@pytest.fixture(scope="module", autouse=True)
def deterministic():
    """A run on a GPU turns this on. On the CPU it has some of the same effects."""
    if DEVICE == "cpu":
        tf.config.experimental.enable_op_determinism()


@pytest.fixture
def exact(train, launcher):
    """Trains on the device twice, once with a break, and requires the same bits."""

    def twice(*words):
        cut = interrupted_at(launcher, 3, THERE, *words)
        whole = train(THERE, *words)
        launcher.resume(cut)
        assert whole.summary["status"] == "finished"
        assert cut.summary["weights_sha256"] == whole.summary["weights_sha256"]
        pd.testing.assert_frame_equal(cut.trace(), whole.trace(), check_exact=True)
        # Where the state really is: TensorFlow falls back to the CPU without a word.
        state = launcher.cache.prepare(whole.config).loop.state.variables
        assert [name for name, v in state.items() if DEVICE.upper() not in v.device] == []
        return whole

    return twice


def first_norms(run):
    return run.trace().filter(regex="^grad/norm($|/)").bfill().iloc[0]


@pytest.mark.parametrize("precision", choices("precision"))
@pytest.mark.parametrize("model", ["mlp", "cnn"])
def test_it_learns_and_resumes_exactly(exact, model, precision):
    words = [f"model={model}", f"precision={precision}", "model.dropout=0.1", "clip=global_norm"]
    run = exact(*words, "model.batch_norm=true", "train.steps=400")
    assert run.summary["metrics"]["val/accuracy"] > 0.9


@pytest.mark.parametrize("model", ["resnet", "lstm", "transformer"])
def test_the_other_models_resume_exactly(exact, model):
    exact(f"model={model}", "train.steps=8")


@pytest.mark.parametrize("task", sorted({*choices("task")} - {*ASYNCHRONOUS}))
def test_every_task_resumes_exactly_and_starts_as_on_the_cpu(exact, train, task):
    words = [f"task={task}", *SMALL[task], "train.steps=8", "eval.every=4"]
    run = exact(*words)
    # A recent GPU multiplies float32 matrices with 10 bits of mantissa.
    np.testing.assert_allclose(first_norms(run), first_norms(train(*words, "device=cpu")), 0.02)


def test_a_whole_run_agrees_with_the_cpu_and_is_scored_there(train):
    words = ["optimizer=sgd", "model.activation=tanh", "clip=global_norm", "train.steps=200"]
    run, on_cpu = train(*words, THERE), train(*words, "device=cpu")
    np.testing.assert_allclose(run.trace()["train/loss"], on_cpu.trace()["train/loss"], 0.02)
    x = np.random.default_rng(0).uniform(0, 16, (8, 8, 8, 1))
    np.testing.assert_allclose(*(runner.load(r, "last")(x) for r in (run, on_cpu)), atol=0.02)
    scores = json.loads(cli("evaluate", run.dir, "device=cpu", "--json").out)
    assert scores["val/loss"] == pytest.approx(run.summary["best"]["metrics"]["val/loss"], 0.01)


@needs_two
def test_replicas_give_the_updates_of_one_device(exact, train):
    words = ["clip=global_norm", "model.activation=tanh", "train.steps=20"]
    two, one = exact(*words, "strategy=mirrored", "strategy.replicas=2"), train(THERE, *words)
    np.testing.assert_allclose(two.trace()["grad/norm"], one.trace()["grad/norm"], 0.02)


@needs_two
def test_a_sweeps_jobs_equal_the_runs_alone(train, project):
    words = [THERE, "train.steps=20", "tracking=none"]
    result = process("train", "-m", *words, "seed=0,1", "sweep.workers=2", "name=both")
    assert result.code == 0, result.err
    swept = [run.summary for run in Sweep(project / "outputs/both").runs()]
    alone = [train(*words, f"seed={seed}").summary for seed in (0, 1)]
    for key in ("device", "weights_sha256"):
        assert [summary[key] for summary in swept] == [summary[key] for summary in alone]
