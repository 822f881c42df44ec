"""Grids on warm workers."""

import json
import os
import re
import shutil
import signal
from pathlib import Path

import pytest

from runner.errors import how_it_ended
from runner.runs.run import Run, Sweep
from support import cli, store, write

# Each fault strikes only while its file exists, so that a retry can succeed.
FRAGILE = """
import os, signal, keras

def build(input_shape, outputs, fault, token):
    assert token == "s3cret"
    print("a line that is not for the parent")
    if os.path.exists(fault):
        if fault == "raise":
            raise RuntimeError("the model is broken")
        if fault == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
    layers = [keras.Input(input_shape), keras.layers.Flatten(), keras.layers.Dense(outputs)]
    return keras.Sequential(layers)
"""


def statuses(sweep):
    return [run.summary["status"] for run in sweep.runs()]


def step(folder):
    return max(Run(folder).checkpoints.steps(), default=0)


def assert_once_each_under_one_parent(sweep):
    _, tracked = store()
    by_id = {run.data.tags["runner.run_id"]: run for run in tracked}
    parent = by_id[sweep.summary["run_id"]]
    assert len(tracked) == len(sweep.runs()) + 1
    assert parent.data.tags["runner.status"] == sweep.summary["status"]
    for run in sweep.runs():
        tags = by_id[run.summary["run_id"]].data.tags
        assert tags["mlflow.parentRunId"] == parent.info.run_id
        assert tags["runner.status"] == run.summary["status"]
    return parent


def test_a_signal_without_a_name_is_given_by_its_number():
    assert how_it_ended(-signal.SIGTERM) == "was killed by SIGTERM"
    assert how_it_ended(-40) == "was killed by signal 40"


@pytest.mark.slow
def test_two_workers_give_four_runs_equal_to_solo_under_one_parent(
    alone, uploads_in_process, monkeypatch
):
    monkeypatch.setattr("runner.sweep.progress._SECONDS_BETWEEN_LINES", 0)
    words = ["optimizer=adam,sgd", "clip=none,global_norm", "train.steps=100", "name=four"]
    words += ["compile=graph", "model.hidden=[8]"]
    result = cli("train", "-m", *words, "sweep.workers=2")
    assert result.code == 0, result.err
    sweep = Sweep("outputs/four")
    weights = [run.summary["weights_sha256"] for run in sweep.runs()]
    assert weights == [alone(run) for run in sweep.runs()]
    assert statuses(sweep) == ["finished"] * 4
    assert "runner train optimizer=adam" in result.out
    job = r"(000[01]  \d+/100  optimizer=adam|000[23]  \d+/100  optimizer=sgd) clip=\w+"
    assert re.search(rf"^\[0/4\]  {job}$", result.err, re.M)  # Either worker may be the first.
    parent = assert_once_each_under_one_parent(sweep)
    assert "compare.html" in [file.path for file in store()[0].list_artifacts(parent.info.run_id)]

    again = cli("train", "-m", *words, "tracking=none")
    assert again.code == 0
    assert "4 of them done" in again.err
    assert "workers" not in again.err
    other = cli("train", "-m", *words, "seed=5")
    assert other.code == 2
    assert "Choose another name" in other.err
    for word, advice in [
        ("clip=norm", "can't change"),
        ("clip=norm,value", "Only seeds"),
        ("train.steps=50", "is at step 100"),
        ("search=tpe", "can't change"),
        ("log.every=7", "would have no effect"),
    ]:
        refused = cli("resume", "four", word)
        assert (refused.code, sweep.summary["status"]) == (2, "finished")
        assert advice in refused.err


@pytest.mark.slow
def test_nothing_leaks_from_one_job_to_the_next_in_a_worker(alone, workers_in_threads):
    """Adagrad's slots don't start at zero, and dropout has a random state of its own."""
    fixed = ["optimizer=adagrad", "clip=global_norm", "model.dropout=0.2", "model.hidden=[16]"]
    swept = ["precision=mixed_float16,float32", "clip.threshold=0.1,0.3", "seed=0,1"]
    words = [*fixed, *swept, "train.steps=40", "tracking=none", "sweep.workers=1", "name=mixed"]
    words += ["compile=graph"]
    assert cli("train", "-m", *words).code == 0
    runs = Sweep("outputs/mixed").runs()
    assert len({run.summary["weights_sha256"] for run in runs}) == 8
    # The last of each precision, which differs in both numbers from the job that compiled it,
    # and the first in float32.
    for run in (runs[3], runs[4], runs[7]):
        assert run.summary["weights_sha256"] == alone(run)


@pytest.mark.exhaustive
def test_a_job_that_needs_other_threads_gets_a_new_process():
    words = ["threads=1,3", "train.steps=2", "compile=eager", "tracking=none", "sweep.workers=1"]
    assert cli("train", "-m", *words, "name=s").code == 0
    assert [run.summary["threads"] for run in Sweep("outputs/s").runs()] == [1, 3]


@pytest.mark.slow
def test_a_fault_that_only_tensorflow_can_see_stops_the_sweep_before_its_first_job(
    workers_in_threads,
):
    result = cli(
        "train", "-m", "clip=norm", "clip.match=kernel,kernal", "sweep.workers=1", "tracking=none"
    )
    assert result.code == 2
    assert "kernal" in result.err
    assert not Path("outputs").exists()


@pytest.mark.exhaustive
def test_jobs_that_diverge_raise_or_are_killed_are_recorded_and_can_be_retried(
    uploads_in_process, request
):
    write("fragile.py", FRAGILE)
    write("conf/model/fragile.yaml", "_target_: fragile.build\nfault: none\ntoken: ???\n")
    for fault in ("raise", "kill"):
        Path(fault).touch()
    words = ["model=fragile", "model.token=s3cret", "model.fault=raise,none,kill", "optimizer=sgd"]
    words += [
        "optimizer.learning_rate=3e38",
        "nonfinite.policy=stop",
        "train.steps=20",
        "compile=eager",
    ]
    result = cli("train", "-m", *words, "sweep.workers=1", "name=s")
    sweep = Sweep("outputs/s")
    assert len(sweep.runs()) == 3, result.err
    raised, _, killed = sweep.runs()
    assert (result.code, statuses(sweep)) == (1, ["failed", "diverged", "failed"])
    assert raised.summary["reason"] == "RuntimeError: the model is broken"
    assert "fragile.py" in (raised.dir / "error.txt").read_text()
    assert "SIGKILL" in killed.summary["reason"]
    assert "--retry-failed" in result.out
    assert cli("runs", "s").out.count("failed") == 3

    for fault in ("raise", "kill"):
        Path(fault).unlink()
    request.getfixturevalue("workers_in_threads")
    assert "Give it again" in cli("resume", "s", "--retry-failed").err
    retried = cli("resume", "s", "--retry-failed", "model.token=s3cret")
    assert (retried.code, statuses(sweep)) == (0, ["diverged"] * 3)  # A result, not a failure.
    assert not (raised.dir / "error.txt").exists()
    assert_once_each_under_one_parent(sweep)
    assert not [
        f for f in Path("outputs").rglob("*") if f.is_file() and b"s3cret" in f.read_bytes()
    ]


@pytest.mark.slow
def test_a_sweep_stopped_by_ctrl_c_and_by_kill_9_ends_with_every_job_once(
    background, train, request
):
    fixed = ["model.hidden=[8]", "train.steps=30000", "log.every=5000", "eval.every=5000"]
    sweep = Sweep("outputs/s")
    first = background("train", "-m", *fixed, "seed=range(3)", "sweep.workers=1", "name=s")
    first.wait_until(lambda: step("outputs/s/0000"))
    with first.paused():
        table = cli("runs", "s").out
        os.killpg(first.pid, signal.SIGINT)
    assert first.wait(120) == 130
    assert (table.count("running"), table.count("waiting")) == (2, 2)
    (run,) = sweep.runs()
    assert run.summary["status"] == sweep.summary["status"] == "interrupted"
    assert run.summary["step"] == step(run.dir)
    assert "Traceback" not in first.text

    second = background("resume", "s")
    second.wait_until(lambda: step("outputs/s/0001"))
    with second.paused():
        assert "another process" in cli("resume", "s").err
    second.kill_and_see_every_child_end()
    assert statuses(sweep) == ["finished", "interrupted"]

    request.getfixturevalue("workers_in_threads")
    request.getfixturevalue("uploads_in_process")
    assert cli("resume", "s").code == 0
    assert statuses(sweep) == ["finished"] * 3
    assert_once_each_under_one_parent(sweep)
    client, tracked = store()
    for run in [run for run in tracked if run.data.metrics]:
        history = client.get_metric_history(run.info.run_id, "train/loss")
        assert sorted(point.step for point in history) == list(range(5000, 30001, 5000))
    for run in sweep.runs()[:2]:
        unbroken = train(*run.summary["overrides"], "output_dir=alone")
        assert run.summary["weights_sha256"] == unbroken.summary["weights_sha256"]


@pytest.mark.parametrize("begun", [True, False])
def test_a_sweep_is_not_lengthened_by_steps_at_rate_0(workers_in_threads, begun):
    words = ["schedule=constant,cosine", "train.steps=2", "compile=eager", "tracking=none"]
    assert cli("train", "-m", *words, "model.hidden=[]", "sweep.workers=1", "name=s").code == 0
    if not begun:
        shutil.rmtree("outputs/s/0001")
    refused = cli("resume", "s", "train.steps=4")
    assert (refused.code, "learning rate would be 0" in refused.err) == (2, True)
    assert {run.summary["step"] for run in Sweep("outputs/s").runs()} == {2}


def test_a_sweeps_newest_length_holds_and_a_patience_alone_is_refused(workers_in_threads):
    line = ["name=s", "seed=0", "train.steps=2", "tracking=none", "compile=graph"]
    assert cli("train", "-m", *line, "sweep.workers=1").code == 0
    for length in ("train.epochs=0.1", "train.steps=9"):
        assert cli("resume", "s", length).code == 0
    assert Run("outputs/s/0000").summary["step"] == 9
    result = cli("resume", "s", "early_stopping.patience=3")
    assert result.code == 2 and "no effect" in result.err


def test_a_seed_that_stopped_early_is_compared_with_those_of_its_lengthened_sweep(
    workers_in_threads,
):
    line = ["name=s", "seed=0", "train.steps=3", "eval.every=1", "model.hidden=[]", "compile=eager"]
    line += ["early_stopping.patience=1", "early_stopping.min_delta=9", "tracking=none"]
    assert cli("train", "-m", *line, "sweep.workers=1").code == 0
    assert cli("resume", "s", "seed=1", "train.steps=5").code == 0
    assert [run.summary["step"] for run in Sweep("outputs/s").runs()] == [2, 2]
    (ranked,) = json.loads(cli("compare", "s", "--json").out)
    assert ranked["runs"] == 2


@pytest.mark.exhaustive
def test_a_moved_sweep_takes_more_seeds_and_more_steps(train, workers_in_threads):
    words = ["compile=graph", "model.hidden=[]"]
    words += ["optimizer.learning_rate=0.01,0.1", "data.split_seed=${seed}", "train.steps=20"]
    assert cli("train", "-m", *words, "tracking=none", "sweep.workers=1", "name=s").code == 0
    shutil.move("outputs", "moved")
    assert cli("resume", "moved/s", "seed=range(2)", "train.steps=30").code == 0
    runs = Sweep("moved/s").runs()
    assert [(run.config["data"]["split_seed"], run.summary["step"]) for run in runs] == [
        (seed, 30) for seed in (0, 0, 1, 1)
    ]
    assert not Path("outputs").exists()
    for run in runs:
        repeated = train(*run.summary["overrides"])
        assert run.summary["weights_sha256"] == repeated.summary["weights_sha256"]
