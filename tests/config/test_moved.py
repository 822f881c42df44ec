"""A project that is moved or copied uses its own files."""

import shutil
import sys
from pathlib import Path

import pytest
from fabricate import make_run

from runner.runs.run import Run, Sweep, to_yaml
from support import cli, request, write

TABLE = "a,y\n" + "".join(f"{n * 7 % 41 / 8},{n % 7 / 2}\n" for n in range(40))
NET = """\
import keras
open(__file__ + ".used", "w").close()
def build(input_shape, outputs):
    return keras.Sequential([keras.Input(input_shape), keras.layers.Dense(outputs)])
"""
LINE = ("data=csv", "data.path=t.csv", "data.target=y", "model=file", "model.path=net.py:build")


@pytest.fixture
def first(project, monkeypatch):
    write("first/t.csv", TABLE)
    write("first/net.py", NET)
    monkeypatch.chdir("first")
    return project / "first"


def stored_here(first):
    run = make_run(project_dir=str(first))
    write(run.dir / "config.yaml", to_yaml(request(*LINE).config))
    return run.dir.relative_to(first)


@pytest.mark.parametrize("transfer", [shutil.copytree, shutil.move])
def test_stored_paths_follow_the_project_however_often_it_goes(
    first, project, transfer, monkeypatch
):
    inside, before = stored_here(first), first
    monkeypatch.chdir(project)
    for place in (project / "second", project / "third"):
        transfer(before, before := place)
        run = Run(place / inside)
        assert run.project_dir == place
        assert run.config["data"]["path"] == str(place / "t.csv")
        assert run.config["model"]["path"] == f"{place / 'net.py'}:build"
        write(run.dir / "config.yaml", to_yaml(run.config))  # As a resume does.


def test_a_file_that_was_not_copied_is_read_where_it_is(first, project):
    inside = stored_here(first)
    shutil.copytree(first, project / "copy", ignore=shutil.ignore_patterns("t.csv"))
    assert Run(project / "copy" / inside).config["data"]["path"] == str(first / "t.csv")


def test_outputs_that_move_alone_still_belong_to_their_project(first, project):
    inside = stored_here(first)
    shutil.move(first / "outputs", project / "backup/outputs")
    assert Run(project / "backup" / inside).project_dir == first


def test_the_same_command_continues_a_copied_run_with_the_copys_code(first, project, monkeypatch):
    line = ["train", *LINE, "name=a", "train.steps=2", "tracking=none", "compile=graph"]
    assert cli(*line).code == 0
    shutil.copytree(first, project / "copy", ignore=shutil.ignore_patterns("*.used"))
    (first / "t.csv").write_text("changed")
    del sys.modules["net"]
    monkeypatch.chdir(project / "copy")
    for words in (line, ["resume", "a", "train.steps=3"], ["evaluate", "a"]):
        assert (result := cli(*words)).code == 0, result.err
    assert Path("net.py.used").exists()


@pytest.mark.usefixtures("workers_in_threads")
def test_a_copied_sweep_goes_on_with_the_copys_files(first, project, monkeypatch):
    line = ["train", "-m", *LINE, "name=a", "seed=0", "train.steps=1", "tracking=none"]
    line += ["compile=graph", "sweep.workers=1"]
    assert cli(*line).code == 0
    shutil.copytree(first, project / "copy")
    for name in ("t.csv", "net.py"):
        (first / name).write_text("changed")
    monkeypatch.chdir(project / "copy")
    for words in (line, ["resume", "a", "seed=0,1"]):
        assert (result := cli(*words)).code == 0, result.err
    assert [run.summary["status"] for run in Sweep("outputs/a").runs()] == ["finished"] * 2
