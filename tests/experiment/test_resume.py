import errno
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import runner
from bench import small_data
from runner import ConfigError, Run
from runner.config.overrides import parse
from support import RUNNER, cli, interrupted_at, request, wait_for, write

TINY = ["model.hidden=[6]", "compile=graph"]
SHORT = [*TINY, "train.steps=120", "eval.every=20", "checkpoint.every=40"]


def started(*words):
    """A process of its own, once it is training and has made a checkpoint."""
    folder = Path("outputs/job/checkpoints")
    known = set(folder.glob("step-*"))
    child = subprocess.Popen(
        [*RUNNER, *words], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )
    wait_for(lambda: child.poll() is not None or set(folder.glob("step-*")) - known)
    return child


@pytest.mark.parametrize(
    "number", [signal.SIGINT, pytest.param(signal.SIGTERM, marks=pytest.mark.exhaustive)]
)
@pytest.mark.slow
def test_a_signal_saves_first_and_a_live_run_cannot_be_resumed(number):
    child = started("train", "name=job", "train.steps=1e8", *TINY, "tracking=none")
    run = Run("outputs/job")
    try:
        second = cli("resume", "job")
        assert (second.code, run.summary["status"]) == (2, "running")
        assert "running in another process" in second.err
    finally:
        child.send_signal(number)
    out, err = child.communicate(timeout=120)
    assert child.returncode == 128 + number
    assert "runner resume outputs/job" in out
    assert "Traceback" not in err
    assert run.summary["status"] == "interrupted"
    assert run.checkpoints.steps()[-1] == run.summary["step"] == len(run.trace()) > 0


@pytest.mark.slow
def test_a_time_limit_stops_with_exit_code_0_and_the_same_command_goes_on():
    words = ["train", "name=job", "train.steps=1e8", *TINY, "train.max_time=0.3s", "tracking=none"]
    steps = []
    for _ in range(2):
        assert cli(*words).code == 0
        summary = Run("outputs/job").summary
        assert summary["status"] == "interrupted"
        steps.append(summary["step"])
    assert 0 < steps[0] < steps[1]


def test_a_name_continues_its_own_config_and_refuses_another(train):
    run = train(*SHORT, "name=<b>a/b</b>")
    before = (run.dir / "summary.json").read_bytes()
    assert train(*SHORT, "name=<b>a/b</b>").dir == run.dir
    with pytest.raises(ConfigError, match=r"another config \(seed was 0\)"):
        train(*SHORT, "name=<b>a/b</b>", "seed=1")
    assert (run.dir / "summary.json").read_bytes() == before
    assert run.dir.parent == Path("outputs").absolute()


@pytest.mark.parametrize(
    "change",
    ["optimizer.learning_rate=0.1", "clip=norm", "seed=1", "train.batch_size=8", "train.steps=10"],
)
def test_a_change_that_would_rewrite_the_past_is_refused_and_nothing_is_touched(launcher, change):
    run = interrupted_at(launcher, 60, *SHORT)
    files = {file: file.read_bytes() for file in run.dir.rglob("[!.]*.*")}
    with pytest.raises(ConfigError, match=change.partition("=")[0]):
        launcher.resume(run, parse([change]))
    assert {file: file.read_bytes() for file in run.dir.rglob("[!.]*.*")} == files


@pytest.mark.slow
def test_a_longer_run_keeps_the_span_of_its_schedule(train, launcher):
    run = train(*SHORT, "schedule=cosine", "schedule.final=0.5")
    launcher.resume(run, parse(["train.steps=150"]))
    assert (run.config["schedule"]["steps"], run.config["train"]["steps"]) == (120, 150)
    np.testing.assert_allclose(run.trace()["lr"][120:], 5e-4)


@pytest.mark.parametrize(
    ("schedule", "longer"),
    [
        ("schedule=cosine", "train.epochs=9"),
        ("schedule=cosine train.epochs=1", "train.epochs=auto"),
        ("schedule=mine", "train.steps=150"),
        ("schedule=piecewise schedule.factors=[1,0]", "train.steps=150"),
        ("schedule=linear_cosine schedule.beta=0", "train.steps=150"),
    ],
)
def test_no_schedule_that_has_fallen_to_0_is_lengthened(train, schedule, longer):
    write("conf/schedule/mine.yaml", "defaults: [cosine, _self_]")
    run = train(*SHORT, *schedule.split())
    before = run.summary, run.config
    result = cli("resume", run.dir, longer)
    assert result.code == 2 and "would be 0" in result.err
    assert (run.summary, run.config) == before


def test_a_fork_that_would_take_no_step_refuses_a_change_to_its_steps(train):
    result = cli("fork", train(*SHORT).dir, "--step", 120, "clip=global_norm")
    assert result.code == 2 and "clip" in result.err and "train.steps above 120" in result.err


def test_steps_that_would_be_taken_at_rate_0_are_refused_for_a_fork_that_trains(train):
    run = train(*SHORT, "schedule=cosine", "name=job")
    result = cli("resume", "job", "train.steps=150")
    assert (result.code, run.summary["step"]) == (2, 120)
    advised = result.err.split("`")[1].split()
    assert advised[:2] == ["runner", "fork"] and cli(*advised[1:], "name=longer").code == 0
    assert (Run("outputs/longer").trace()["lr"][120:150] > 0).sum() == 30


@pytest.mark.parametrize(
    ("settings", "change"),
    [
        ("", "log.every=7"),
        ("", "early_stopping.patience=9"),
        ("", "threads=1"),
        ("", "optimizer.learning_rate=0.1"),
        ("early_stopping.patience=1 early_stopping.min_delta=9", "train.steps=200"),
        ("optimizer.learning_rate=1e30", "train.steps=200"),
    ],
)
def test_a_change_that_would_have_no_effect_on_an_ended_run_is_refused(train, settings, change):
    run = train(*SHORT, *settings.split())
    before = run.summary, run.config
    result = cli("resume", run.dir, change)
    assert result.code == 2
    assert change.partition("=")[0] in result.err and "runner fork" in result.err
    assert (run.summary, run.config) == before
    assert cli("resume", run.dir).code == (3 if "1e30" in settings else 0)


def test_a_run_that_stopped_early_goes_on_with_more_patience(train, launcher):
    run = train(*SHORT, "early_stopping.patience=1", "early_stopping.min_delta=9")
    assert run.summary["step"] == 40
    launcher.resume(run, parse(["early_stopping.patience=3"]))
    assert run.summary["step"] == 80


def test_a_moved_run_resumes_and_loads(train, launcher):
    run = interrupted_at(launcher, 60, *SHORT)
    moved = Run(shutil.move(run.dir, "é 100% #1"))
    launcher.resume(moved)
    whole = train(*SHORT)
    assert moved.summary["weights_sha256"] == whole.summary["weights_sha256"]
    for checkpoint in ("best", "last", 80):
        pair = [runner.load(one.dir, checkpoint).get_weights()[-1] for one in (moved, whole)]
        np.testing.assert_array_equal(*pair)


def test_a_damaged_checkpoint_is_passed_over(train, launcher, caplog):
    run = interrupted_at(launcher, 100, *SHORT)
    newest = run.checkpoints.file(100)
    newest.write_bytes(newest.read_bytes()[:999])
    launcher.resume(run)
    assert "damaged" in caplog.text
    pd.testing.assert_frame_equal(run.trace(), train(*SHORT).trace(), check_exact=True)


def test_resuming_on_other_data_is_refused(launcher):
    run = interrupted_at(launcher, 60, *small_data(50), *SHORT)
    small_data(51)
    result = cli("resume", run.dir)
    assert result.code == 2
    assert "50 examples" in result.err
    assert "51 examples" in result.err


def test_a_crash_is_recorded_and_can_be_resumed(train, launcher, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("runner.training.callbacks.logging.LayerMetrics.on_due", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            train(*SHORT, "name=job")
    run = Run("outputs/job")
    assert (run.summary["status"], run.summary["reason"]) == (
        "failed",
        "ZeroDivisionError: division by zero",
    )
    launcher.resume(run)
    assert run.summary["weights_sha256"] == train(*SHORT).summary["weights_sha256"]


@pytest.mark.parametrize("rate", [0.01, 1e9])
def test_a_run_killed_just_before_its_last_summary_ends_as_it_would_have(train, launcher, rate):
    run = train(*SHORT, "optimizer=sgd", f"optimizer.learning_rate={rate}", "nonfinite.patience=5")
    before, rows = run.summary, len(run.table("metrics").read())
    run.update(status="running")
    launcher.resume(run)
    keys = ("status", "step", "best", "metrics", "weights_sha256")
    assert [run.summary[key] for key in keys] == [before[key] for key in keys]
    assert len(run.table("metrics").read()) == rows


@pytest.mark.slow
def test_a_full_disk_gets_a_clear_error_and_loses_nothing(train, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    assert cli("train", *SHORT, "train.max_time=1e-9", "name=job", "tracking=none").code == 0
    with monkeypatch.context() as patch:
        patch.setattr("os.fsync", full)
        result = cli("resume", "job", "train.max_time=null")
    assert result.code == 1
    assert "disk is full" in result.err
    assert cli("resume", "job", "train.max_time=null").code == 0
    assert Run("outputs/job").summary["weights_sha256"] == train(*SHORT).summary["weights_sha256"]


def test_losing_the_best_checkpoint_loses_nothing_else(train, launcher, caplog):
    run = train(*SHORT, "optimizer.learning_rate=0")
    run.checkpoints.file(run.summary["best"]["step"]).unlink()
    others = run.checkpoints.steps()
    launcher.resume(run, parse(["train.steps=140", "train.max_time=1e-9"]))
    assert (run.checkpoints.steps(), len(run.trace())) == (others, 120)
    assert "the best is chosen again" in caplog.text
    launcher.resume(run, parse(["train.max_time=null"]))
    assert run.summary["best"]["step"] == 140


def test_a_run_without_checkpoints_is_not_started_over(train, launcher):
    run = train(*SHORT)
    shutil.rmtree(run.dir / "checkpoints")
    with pytest.raises(ConfigError, match="no whole checkpoint"):
        launcher.resume(run, parse(["train.steps=140"]))
    assert len(run.trace()) == 120


@pytest.mark.slow
def test_a_lengthened_run_or_job_can_be_made_again_from_its_arguments(train, launcher):
    settings, longer = (
        [*TINY, "schedule=cosine", "schedule.final=0.1", "train.steps=40"],
        parse(["train.steps=80"]),
    )
    resumed = launcher.resume(train(*settings, "name=first"), longer)
    # As a sweep runs a seed that was added after it was lengthened.
    added = launcher.train(request(*settings, "tracking=none"), Path("outputs/added"), longer)
    for run in (added, train(*resumed.arguments()), train(*added.arguments())):
        assert run.dir != resumed.dir
        assert [run.summary[key] for key in ("step", "weights_sha256")] == [
            80,
            resumed.summary["weights_sha256"],
        ]


def test_one_runs_time_limit_does_not_stop_the_next(train):
    assert train(*SHORT, "train.max_time=1e-9").summary["status"] == "interrupted"
    assert train(*SHORT).summary["status"] == "finished"
