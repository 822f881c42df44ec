"""Paths that the user gives a command."""

import shutil
from pathlib import Path

import pytest

from runner.runs.find import folder_keeping
from runner.runs.run import Run
from support import ROOT, cli, write


@pytest.fixture(autouse=True)
def stored():
    shutil.copytree(ROOT / "tests/formats/1", "outputs")


def contents():
    return {file: file.read_bytes() for file in Path("outputs").rglob("[!.]*") if file.is_file()}


@pytest.mark.parametrize(
    "line",
    [
        "diagnose run --html outputs/run/summary.json",
        "diagnose run --html link/config.yaml",
        "compare --html outputs/sweep/sweep.json",
        "compare --csv outputs/sweep/0000/../jobs/0000.json",
        "compare --csv outputs/mlflow.db",
        "predict run x.npy --output outputs/run/trace/000001.parquet",
        "gradcam run --output outputs/run/checkpoints/step-000000020.npz",
        "export run --output outputs/run/histograms",
    ],
)
def test_no_output_goes_over_what_a_run_or_a_sweep_keeps(line):
    Path("link").symlink_to("outputs/run")
    before, result = contents(), cli(*line.split())
    assert (result.code, "Choose another" in result.err) == (2, True)
    assert contents() == before


def test_every_stored_file_is_kept_but_the_artifacts():
    loose = {"lines.txt", "plants.csv", "predictions.csv"}  # These are in no run.
    artifacts = {"sweep/artifacts/compare.html", "text/artifacts/text/step-000000010.txt"}
    free = {str(file.relative_to("outputs")) for file in contents() if not folder_keeping(file)}
    assert free == loose | artifacts


@pytest.mark.parametrize(
    "file", ["outputs/run/a.csv", "outputs/sweep/artifacts/a.csv", "metrics/a.csv", "~no-user.csv"]
)
def test_any_other_file_can_be_written_again_and_again(file):
    write("summary.json", "{}")
    for _ in range(2):
        assert cli("compare", "--csv", file).code == 0
    assert Path(file).read_text().startswith("rank,")


@pytest.mark.parametrize(
    "line", ["diagnose ~no-user", "resume run output_dir=~no-user", f"runs seed={'1' * 300}"]
)
def test_a_word_that_can_be_no_path_is_refused_without_a_traceback(line):
    assert cli(*line.split()).code == 2


def test_the_key_output_dir_finds_runs_and_says_where_a_fork_goes(train):
    train("name=first", "train.steps=1", "model.hidden=[]", "compile=eager")
    shutil.move("outputs", "moved")
    listing = cli("runs", "output_dir=moved").out
    assert listing == cli("runs", "--output-dir", "moved").out and "sweep/0000" in listing
    fork = "fork", "first", "--step", 1, "train.steps=2"
    shown = cli(*fork, "output_dir=moved", "--dry-run").out
    assert shown.startswith("runner fork moved/first --step 1 train.steps=2")
    result = cli(*fork, "--output-dir", "moved", "output_dir=forks", "name=late")
    assert result.code == 0, result.err
    assert Run("forks/late").summary["step"] == 2
