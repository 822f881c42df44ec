"""Each mishap is recovered from, or gets a clear error, and nothing is lost."""

import contextlib
import json
import shlex
import shutil
import sqlite3
import subprocess
from pathlib import Path

import pytest

from campaign.tally import size
from runner import ConfigError, Run
from support import RUNNER, Result, cli, interrupted_at, store

SHORT = [
    "model.hidden=[32]",
    "compile=graph",
    "train.steps=120",
    "eval.every=20",
    "checkpoint.every=40",
]
READERS = [["runs"], ["compare", "job"], ["diagnose", "job"]]


def mounted(mount, *commands):
    """Run shell commands over a mount that only they can see. Root can't ignore one of these."""
    if not shutil.which("unshare") or subprocess.run(["unshare", "-rm", "true"]).returncode:
        pytest.skip("needs unshare and user namespaces, to mount a small or read-only disk")
    script = [f"{mount} || exit"]
    script += [f"{line} >{n}.out 2>{n}.err; echo $? >{n}.code" for n, line in enumerate(commands)]
    subprocess.run(["unshare", "-rm", "sh", "-c", "\n".join(script)], check=True, timeout=600)
    return [
        Result(
            int(Path(f"{n}.code").read_text()),
            *(Path(f"{n}.{e}").read_text() for e in ("out", "err")),
        )
        for n in range(len(commands))
    ]


def command(*words):
    return shlex.join([*RUNNER, *words])


@pytest.mark.exhaustive
def test_a_disk_that_fills_up(train):
    Path("small").mkdir()
    result, _ = mounted(
        "mount -t tmpfs -o size=140k none small",
        command("train", *SHORT, "name=job", "output_dir=small"),
        "cp -r small outputs",
    )
    assert result.code == 1 and "disk is full" in result.err, result.err
    assert "Traceback" not in result.err
    run = Run("outputs/job")
    assert 0 < run.checkpoints.steps()[-1] < 120
    assert (again := cli("resume", "job")).code == 0, again.err
    assert run.summary["weights_sha256"] == train(*SHORT).summary["weights_sha256"]
    assert [entry.info.status for entry in store()[1]] == ["FINISHED"]


@pytest.mark.exhaustive
def test_a_read_only_folder_is_read_and_never_half_written(launcher):
    interrupted_at(launcher, 60, *SHORT, "name=job")
    *read, resumed, trained = mounted(
        "mount --bind outputs outputs && mount -o remount,ro,bind outputs",
        *(command(*words) for words in READERS),
        command("resume", "job"),
        command("train", "tracking=none"),
    )
    assert [(result.code, "job" in result.out) for result in read] == [(0, True)] * 3, read
    assert resumed.code == 2 and "Work on a copy" in resumed.err, resumed.err
    assert trained.code == 2 and "Choose another output_dir" in trained.err, trained.err


def test_a_summary_that_has_lost_a_key_is_named_before_training_goes_on(launcher):
    run = interrupted_at(launcher, 60, *SHORT, "name=job")
    summary, steps = run.summary, run.checkpoints.steps()
    del summary["maximize"]
    (run.dir / "summary.json").write_text(json.dumps(summary))
    with pytest.raises(ConfigError, match=r"summary\.json has no 'maximize'"):
        launcher.resume(run)
    assert run.checkpoints.steps() == steps


def test_a_damaged_link_to_mlflow_hides_no_run(train):
    run = train(*SHORT, "name=job")
    (run.dir / "mlflow.json").write_text("{")
    assert cli("diagnose", run.summary["run_id"][:8]).code == 0


@pytest.mark.exhaustive
def test_a_store_that_is_locked_and_then_deleted():
    assert cli("train", *SHORT, "name=first").code == 0
    with contextlib.closing(sqlite3.connect("outputs/mlflow.db")) as other:
        other.execute("BEGIN EXCLUSIVE")
        result = cli("train", *SHORT, "name=second")
    assert result.code == 0 and "runner sync" in result.err and "locked" in result.err, result.err
    Path("outputs/mlflow.db").unlink()
    assert cli("sync").code == 0
    assert [entry.data.metrics["val/accuracy"] for entry in store()[1]] == [
        Run("outputs/second").summary["metrics"]["val/accuracy"]
    ] * 2


def at_once(*commands, **keywords):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    children = [subprocess.Popen([*RUNNER, *words], **pipes, **keywords) for words in commands]
    streams = [child.communicate(timeout=900) for child in children]
    return [Result(child.returncode, *said) for child, said in zip(children, streams, strict=True)]


@pytest.mark.exhaustive
def test_two_resumes_of_one_run_at_once(train, launcher):
    run, whole = interrupted_at(launcher, 60, *SHORT, "name=job"), train(*SHORT)
    first, second = sorted(at_once(*[["resume", "job"]] * 2), key=lambda result: result.code)
    assert first.code == 0, first.err
    assert second.code == 2 and "running in another process" in second.err, second.err
    assert run.trace().equals(whole.trace())


@pytest.mark.exhaustive
def test_runs_started_at_once_on_a_new_store_in_an_odd_place(train, tally):
    folder, many = Path("mes données/100% #1 %20 ?"), max(2, size(2, 8))
    folder.mkdir(parents=True)
    for result in at_once(*[["train", *SHORT, "output_dir=é #2"]] * many, cwd=folder):
        assert result.code == 0 and "warning" not in result.err, result.err
    runs = [Run(file.parent) for file in folder.glob("*/*/summary.json")]
    whole = train(*SHORT).summary["weights_sha256"]
    assert [run.summary["weights_sha256"] for run in runs] == [whole] * many
    assert [entry.info.status for entry in store(folder / "é #2")[1]] == ["FINISHED"] * many
    tally.counts["finished"] = many
    tally.close("runs started at once on a new store")
