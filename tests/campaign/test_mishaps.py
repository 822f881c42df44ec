"""Each mishap is recovered from, or gets a clear error, and nothing is lost."""

import contextlib
import json
import shlex
import shutil
import sqlite3
import subprocess
from functools import partial
from pathlib import Path

import pytest
import yaml

import runner
from runner import Run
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


def contents(folder):
    return {file: file.read_bytes() for file in Path(folder).rglob("[!.]*") if file.is_file()}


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


def damages(file, chance):
    """Other contents for the file, or None to remove it."""
    whole = file.read_bytes()
    yield from (None, b"", whole[: len(whole) // 2])
    start = chance.randrange(len(whole))
    yield whole[:start] + bytes(min(64, len(whole) - start)) + whole[start + 64 :]
    if file.suffix in (".json", ".yaml"):
        record = (json.loads if file.suffix == ".json" else yaml.safe_load)(whole)
        yield b"[]"
        dump = json.dumps if file.suffix == ".json" else partial(yaml.safe_dump, sort_keys=False)
        for key in record:
            yield dump({k: v for k, v in record.items() if k != key}).encode()


@pytest.mark.slow
def test_any_damaged_file_is_passed_over_or_named(
    train, launcher, monkeypatch, size, chance, count
):
    monkeypatch.setattr("runner.execute.ProgramCache", lambda **_: launcher.cache)
    monkeypatch.setattr("runner.store.table.SEGMENT_ROWS", 64)  # So that a table has several files.
    whole = train(*SHORT, "output_dir=alone")
    run = interrupted_at(launcher, 100, *SHORT, "name=job")
    shutil.copytree(run.dir, "sound")
    cases = [(file, damaged) for file in contents(run.dir) for damaged in damages(file, chance)]
    cases = chance.sample(sorted(cases, key=repr), size(12, len(cases)))
    recovered, faults = 0, []
    for file, damaged in cases:
        shutil.rmtree(run.dir)
        shutil.copytree("sound", run.dir)
        file.unlink() if damaged is None else file.write_bytes(damaged)
        before = contents(run.dir)
        for words in [*READERS, ["evaluate", "job"]]:
            assert cli(*words).code in (0, 2)
        if (result := cli("resume", "job")).code:
            named = file.name in result.err
            sound = result.code == 2 and named and contents(run.dir) == before
        else:
            same = run.summary["weights_sha256"] == whole.summary["weights_sha256"]
            sound, recovered = same and run.trace().equals(whole.trace()), recovered + 1
        faults += [] if sound else [f"{file.name} as {damaged!r:.40}: {result.err[-200:]}"]
    assert not faults, "\n".join(faults)
    count(f"{len(cases)} damaged files: {recovered} resumed, the rest refused with nothing changed")


@pytest.mark.slow
def test_a_finished_run_that_has_lost_a_file_gives_the_same_answers_or_names_it(train, monkeypatch):
    monkeypatch.setattr("runner.store.table.SEGMENT_ROWS", 50)
    run, refused = train(*SHORT, "name=job"), set()
    questions = {
        "trace": lambda: run.trace().to_numpy().tobytes(),
        "best": lambda: runner.load(run.dir).get_weights()[-1].tobytes(),
        "last": lambda: runner.load(run.dir, "last").get_weights()[-1].tobytes(),
    }
    answers = {name: ask() for name, ask in questions.items()}
    for file in [*run.dir.glob("trace/*"), *run.dir.glob("checkpoints/*")]:
        file.rename("aside")
        for name, ask in questions.items():
            try:
                assert ask() == answers[name], f"{name} without {file.name}"
            except runner.ConfigError as error:
                assert file.name in str(error)
                refused.add(name)
        Path("aside").rename(file)
    assert refused == set(questions)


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
def test_runs_started_at_once_on_a_new_store_in_an_odd_place(train, size, count):
    folder, many = Path("mes données/100% #1 %20 ?"), size(2, 8)
    folder.mkdir(parents=True)
    for result in at_once(*[["train", *SHORT, "output_dir=é #2"]] * many, cwd=folder):
        assert result.code == 0 and "warning" not in result.err, result.err
    runs = [Run(file.parent) for file in folder.glob("*/*/summary.json")]
    whole = train(*SHORT).summary["weights_sha256"]
    assert [run.summary["weights_sha256"] for run in runs] == [whole] * many
    assert [entry.info.status for entry in store(folder / "é #2")[1]] == ["FINISHED"] * many
    count(f"{many} runs started at once on a new store")
