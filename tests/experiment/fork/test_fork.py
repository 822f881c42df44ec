import json
import shutil
import signal
import subprocess

import numpy as np
import pandas as pd
import pytest

from runner.config.overrides import parse
from runner.experiment.fork.config import ForkComposer, base_config
from runner.runs.find import find
from runner.runs.run import Run
from runner.store.checkpoints import Checkpoint
from support import RUNNER, cli, interrupted_at, store, wait_for

# State of every kind, in one compiled program.
STATEFUL = [
    "model.hidden=[8]",
    "model.dropout=0.2",
    "model.batch_norm=true",
    "clip=percentile",
    "schedule=plateau",
    "schedule.patience=1",
    "average.decay=0.9",
    "optimizer.learning_rate=0.1",
    "train.steps=120",
    "eval.every=4",
    "log.every=25",
    "checkpoint.every=50",
    "checkpoint.metric=val/loss",
    "compile=graph",
]
PLAIN = ["model.hidden=[]", "optimizer=sgd", "train.steps=40", "compile=graph"]
PLAIN += ["log.layers=false", "log.every=10"]


def sha(run):
    return run.summary["weights_sha256"]


def between_checkpoints(run, after=0):
    return next(
        s + 3
        for s in run.checkpoints.steps()
        if s >= after and s + 3 not in run.checkpoints.steps()
    )


@pytest.mark.slow
def test_without_overrides_a_fork_and_its_own_fork_end_as_the_original(train, fork, contents):
    original = train(*STATEFUL)
    assert original.trace()["lr"].nunique() > 1
    before = contents(original)
    first = fork(original, between_checkpoints(original, 1))
    assert contents(original) == before
    assert first.summary["fork"]["replay"]["reproduced"]
    assert first.summary["fork"]["reset"] == ["best checkpoint"]
    pd.testing.assert_frame_equal(first.trace(), original.trace(), check_exact=True)
    expected = sha(original)
    shutil.rmtree(original.dir)
    assert sha(first) == sha(fork(first, 111)) == expected
    assert min(first.checkpoints.steps()) == first.summary["fork"]["step"]

    refused = cli("fork", first.dir, "--step", 1)
    assert refused.code == 2 and f"name its origin, {original.dir.name}" in refused.err


def test_a_plan_is_kept_until_an_override_touches_what_it_followed_from(train, launcher, fork):
    original = train(*PLAIN, "schedule=cosine", "schedule.final=0.1", "log.every=7")
    launcher.resume(original, parse(["train.steps=60"]))
    assert sha(fork(original, 13)) == sha(original)

    def planned(run, *overrides):
        config = ForkComposer(base_config(run, 13, run.output_dir)).request(parse(overrides)).config
        config = launcher.cache.assemble(config).config
        return config["schedule"]["steps"], config["eval"]["every"], config["log"]["every"]

    assert planned(original, "optimizer.learning_rate=1") == (40, 20, 7)
    assert planned(original, "train.steps=400") == (400, 50, 7)
    assert planned(original, "schedule.warmup=10") == (50, 20, 7)
    assert planned(fork(original, 13, "eval.every=5"), "train.steps=400") == (400, 5, 7)


def test_it_ends_where_early_stopping_ended_the_original(train, fork):
    stopping = ["eval.every=2", "early_stopping.patience=5", "early_stopping.min_delta=1"]
    original = train(*PLAIN, *stopping)
    assert fork(original, 7).summary["step"] == original.summary["step"] == 12
    other = fork(original, 7, "optimizer.learning_rate=0.5").summary
    assert other["step"] == 18 and "early stopping's count" in other["fork"]["reset"]


def test_the_new_settings_apply_from_the_very_next_step(train, fork):
    original = train(*PLAIN, "checkpoint.every=1", "checkpoint.keep=50")
    name = "model/weights/head/kernel"
    start, moved = (original.checkpoints.read(step).state[name] for step in (13, 14))
    original.checkpoints.file(13).unlink()
    rate = 10 * original.config["optimizer"]["learning_rate"]
    forked = fork(original, 13, f"optimizer.learning_rate={rate}")
    np.testing.assert_array_equal(forked.checkpoints.read(13).state[name], start)
    np.testing.assert_allclose(
        forked.checkpoints.read(14).state[name] - start, 10 * (moved - start), atol=1e-6
    )


@pytest.mark.slow
def test_it_says_what_it_kept_and_reset(train):
    original = train(*STATEFUL)
    step = original.checkpoints.steps()[1]
    changes = ["optimizer=rmsprop", "precision=mixed_float16", "average.decay=0.5"]
    result = cli("fork", original.dir, "--step", step, *changes, "name=other")
    assert result.code == 0, result.err
    said = dict(line.split(maxsplit=1) for line in result.err.splitlines()[:5])
    assert "optimizer adam → rmsprop" in said["changed"] and "learning_rate" not in said["changed"]
    assert all(part in said["kept"] for part in ("weights", "clip statistics", "weight average"))
    assert said["reset"] == "optimizer state, loss scale, best checkpoint"

    forked = Run("outputs/other")
    old, new = (run.checkpoints.read(step).state for run in (original, forked))
    for name, array in new.items():
        if "/optimizer/" in name:
            assert not array.any(), name
        elif name in old:
            np.testing.assert_array_equal(array, old[name], name)
    assert list(forked.trace()["loss_scale"].isna()) == [True] * step + [False] * (120 - step)


def test_state_that_copies_the_weights_starts_from_those_at_the_fork(train, fork):
    state = (
        fork(train(*PLAIN), 20, "average.decay=0.9", "train.steps=20", "compile=eager")
        .checkpoints.read(20)
        .state
    )
    np.testing.assert_array_equal(
        *(state[f"model/{k}/head/kernel"] for k in ("average", "weights"))
    )


@pytest.mark.slow
def test_a_fork_rescues_a_run_that_diverged(train, fork):
    data = np.random.default_rng(0).normal(size=(200, 3))
    np.savez("line.npz", x_train=data, y_train=data.sum(axis=1))
    wild = ["data=npz", "data.path=line.npz", "optimizer.learning_rate=2", "nonfinite.patience=3"]
    original = train(*PLAIN, "train.steps=300", *wild)
    assert original.summary["status"] == "diverged"
    rescued = fork(original, 5, "optimizer.learning_rate=0.1").summary
    assert rescued["status"] == "finished" and rescued["metrics"]["val/r2"] > 0.999
    at_the_end = fork(original, original.summary["step"], "optimizer.learning_rate=0.1")
    assert "count of bad updates" in at_the_end.summary["fork"]["reset"]


@pytest.mark.exhaustive
def test_a_fine_tuned_fork_outlives_both_of_its_origins(train, launcher, fork, analyse):
    base = train(*PLAIN)
    tuned = train("model=pretrained", f"model.path={base.dir}", *PLAIN[1:])
    shutil.rmtree(base.dir)
    forked = fork(tuned, 7, "train.steps=30")
    expected, losses = sha(tuned), tuned.trace()["train/loss"]
    assert forked.summary["fork"]["changed"].keys().isdisjoint(["model.path", "threads"])
    shutil.rmtree(tuned.dir)
    launcher.resume(forked, parse(["train.steps=40"]))
    assert sha(forked) == expected
    assert analyse(forked, 9).to_json()["roles"]["model"]["loss"] == pytest.approx(losses[8])
    scores = json.loads(cli("evaluate", forked.dir, "--json").out)
    assert scores["val/accuracy"] == forked.summary["best"]["metrics"]["val/accuracy"]
    assert cli("export", forked.dir, "--output", "model.keras").code == 0


@pytest.mark.exhaustive
def test_a_replay_that_differs_says_so(train, fork, analyse, caplog):
    original = train(*PLAIN)
    first = original.checkpoints.read(0)
    nudged = {k: np.float32(1.0001) * v if "kernel" in k else v for k, v in first.state.items()}
    original.checkpoints.save(Checkpoint(nudged, first.progress))
    original.update(versions=original.summary["versions"] | {"tensorflow": "2.0.0"})
    assert not fork(original, 5).summary["fork"]["replay"]["reproduced"]
    for text in (caplog.text, analyse(original, 5).text()):
        assert "did not reproduce the run: train/loss at step 1 is" in text
        assert "tensorflow was 2.0.0" in text


def test_a_damaged_or_missing_checkpoint_is_passed_over(train, fork):
    original = train(*PLAIN)
    original.checkpoints.file(20).write_bytes(b"PK")
    original.checkpoints.file(0).unlink()
    forked = fork(original, 25)
    assert (sha(forked), forked.summary["fork"]["replay"]["from_step"]) == (sha(original), 0)


@pytest.mark.exhaustive
def test_a_running_fork_can_be_forked_and_a_killed_one_resumed(train, launcher, fork, analyse):
    original = interrupted_at(launcher, 20, *PLAIN, "train.steps=10000000")
    command = [*RUNNER, "fork", original.dir, "--step", "7", "name=live", "checkpoint.every=50"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            live = Run("outputs/live")
            wait_for(lambda: Run.holds(live.dir) and live.summary["step"] > 30)
            process.send_signal(signal.SIGSTOP)  # Wherever it is, so that it takes no more time.
            while_running = fork(live, 25, "train.steps=40")
            assert analyse(live, 25).reproduction.reproduced
            assert live.summary["status"] == "running"
        finally:
            process.kill()
    shutil.rmtree(original.dir)
    assert live.summary["killed"]
    assert sha(while_running) == sha(fork(live, 30, "train.steps=40")) == sha(train(*PLAIN))
    steps = max(live.checkpoints.steps()) + 10
    launcher.resume(live, parse([f"train.steps={steps}"]))
    assert list(live.trace()["step"]) == list(range(1, steps + 1))
    assert sha(live) == sha(train(*PLAIN, f"train.steps={steps}"))


REFUSED = {
    "": "required: --step",
    "--step 41": "recorded 40 steps. Give a --step from 0 to 40",
    "--step -1": "from 0 to 40",
    "--step 9 train.steps=5": "must be at least 9",
    "--step 9 model.hidden=[3]": "don't fit the model",
    "--step 9 model=cnn": "model can't change in a fork",
    "--step 9 data.split_seed=1": "data.split_seed can't change in a fork",
    "--step 9 data.normalize=false": "change what the model is given",
    "--step 9 loss=mse": "must predict",
    "--step 9 experiment=clip_demo": "Set each key",
    "--step 9 fork.step=3": "give --step",
    "--step 9 lr=1": "optimizer.learning_rate",
    "--step 9 seed=1,2": "Add -m",
    "--step 9 strategy=multi_worker": "one process",
}


def test_what_cannot_work_is_refused_and_leaves_nothing(train):
    original = train(*PLAIN)
    for words, message in REFUSED.items():
        result = cli("fork", "last", *words.split())
        assert result.code == 2 and message in result.err, words
        assert list(original.output_dir.iterdir()) == [original.dir]


@pytest.mark.slow
def test_a_sweep_of_forks_is_ranked_with_its_origin_and_outlives_it(
    train, fork, workers_in_threads
):
    original = train(*PLAIN, "name=first")
    rates = "optimizer.learning_rate=0.01,0.5"
    result = cli("fork", "first", "--step", 7, "-m", rates, "name=tries", "sweep.workers=1")
    assert result.code == 0, result.err
    assert "runner fork outputs/first --step 7 optimizer.learning_rate=0.5" in result.out
    assert result.err.count("reproduced every") == result.err.count("best checkpoint") == 1
    sweep = find("tries", original.output_dir)
    same, faster = sweep.runs()
    assert sha(same) == sha(original) != sha(faster) == sha(fork(faster, 11, "name=again"))
    assert "(fork of first at step 7)" in cli("runs").out

    ranked = json.loads(cli("compare", "first", "tries", "--json", "--html", "page.html").out)
    assert sorted(row["overrides"] for row in ranked) == [
        ["optimizer.learning_rate=0.01"],
        ["optimizer.learning_rate=0.01", "fork=first@7"],
        ["optimizer.learning_rate=0.5", "fork=first@7"],
    ]
    shutil.rmtree(original.dir)
    assert cli("resume", "tries", "seed=1").code == 0
    assert [run.config["seed"] for run in sweep.runs()] == [0, 0, 1, 1]
    assert len({tuple(run.trace()["train/loss"][:7]) for run in sweep.runs()}) == 1
    assert len({run.trace()["train/loss"][7] for run in sweep.runs()}) == 2


@pytest.mark.slow
def test_mlflow_links_a_fork_to_its_origin(train, fork, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    original = train(*PLAIN, "name=zebra")
    forked = fork(original, 20, "name=ant", "clip=global_norm")
    assert cli("sync", "ant", "zebra").code == 0
    client, runs = store()
    by_name = {run.info.run_name: run for run in runs}
    origin, tags = by_name["zebra"].info, by_name["ant"].data.tags
    assert tags["runner.fork.mlflow_run_id"] == origin.run_id
    assert (
        f"(#/experiments/{origin.experiment_id}/runs/{origin.run_id})"
        in tags["mlflow.note.content"]
    )
    assert tags["runner.command"] == "runner fork outputs/zebra --step 20 name=ant clip=global_norm"
    steps = [p.step for p in client.get_metric_history(by_name["ant"].info.run_id, "train/loss")]
    assert steps == list(range(10, 41, 10)) and forked.summary["status"] == "finished"
