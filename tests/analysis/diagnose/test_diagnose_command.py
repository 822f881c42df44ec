import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from fabricate import make_run

from runner.analysis.diagnose.history import History
from runner.runs.find import find_run
from support import cli


def files(run):
    return {path: path.read_bytes() for path in run.dir.rglob("[!.]*") if path.is_file()}


@pytest.mark.slow
def test_a_healthy_run_gets_a_short_all_clear_and_stays_as_it_was(train):
    run = train("compile=graph")
    before = files(run)
    result = cli("diagnose", "last", "--html", "page.html")
    assert (result.code, "All clear" in result.out) == (0, True)
    assert len(result.out.splitlines()) < 8
    after = files(run)
    del after[run.dir / "artifacts/diagnose.html"]
    assert after == before


@pytest.mark.slow
def test_it_needs_neither_tensorflow_nor_pandas(recorded):
    run = recorded(points=[(1, "val/loss", 1.0)])
    script = "import sys; from runner.cli import main; code = main(sys.argv[1:]); "
    script += "sys.exit(code or bool({'tensorflow', 'pandas', 'mlflow'} & set(sys.modules)))"
    words = ["diagnose", run.dir, "--html", "page.html"]
    assert subprocess.run([sys.executable, "-c", script, *words]).returncode == 0


def test_a_run_that_is_going_and_one_that_was_killed(recorded):
    run = recorded(status="running")
    run.update(steps=5000)
    with run.owned():
        assert "running at step 1,000 of 5,000\nAll clear so far" in cli("diagnose", "last").out
    assert "killed at step 1,000 of 5,000" in cli("diagnose", "last").out


def test_metrics_that_end_within_a_step_are_read_up_to_it(train):
    """As they do for a moment while a run starts another file of them."""
    run = train("train.steps=100", "log.every=20", "compile=graph")
    whole, table = History(run).roles[0].layers, run.table("metrics")
    steps = table.read()["step"].to_pylist()
    for rows in reversed(range(steps.index(100), len(steps))):
        table.truncate(rows)
        layers = History(run).roles[0].layers
        assert layers.paths == whole.paths and len(layers.step) >= len(whole.step) - 1
        assert (layers.update_ratio == whole.update_ratio[:, : len(layers.step)]).all()


def test_a_run_without_steps_says_so():
    make_run("tracking=none", step=0)
    assert "nothing to diagnose" in cli("diagnose", "last", "--html", "page.html").out


def test_a_diverged_run_prints_its_finding_and_a_command_that_works():
    settings = ["loss=mse", "optimizer=sgd", "optimizer.learning_rate=5", "train.steps=200"]
    result = cli("train", *settings, "tracking=none", "compile=graph")
    assert result.code == 3
    assert "began to diverge at step" in result.out
    [line] = [line for line in result.out.splitlines() if line.startswith("  runner train")]
    assert cli(*shlex.split(line, comments=True)[1:]).code == 0


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["nowhere"], "There is no run"),
        (["x" * 300], "There is no run"),
        (["last", "last"], "Name one run"),
        (["last", "clip=norm"], "runner fork"),
        (["last", "--step", "x"], "invalid int"),
        (["last", "--html", "outputs"], "Can't write"),
    ],
)
def test_bad_input_is_refused(recorded, words, message):
    recorded()
    result = cli("diagnose", *words)
    assert (result.code, message in result.err) == (2, True)


def test_a_damaged_trace_is_named(recorded):
    [file] = (recorded().dir / "trace").iterdir()
    file.write_bytes(file.read_bytes()[:100])
    result = cli("diagnose", "last")
    assert (result.code, file.name in result.err) == (2, True)


@pytest.mark.exhaustive
def test_one_corrupt_row_among_5000_is_found_from_the_command_line(diagnose):
    random = np.random.default_rng(7)
    table = random.normal(size=(5000, 5))
    table[:, 4] = table[:, :4] @ [1, -2, 3, 0.5] + 0.1 * table[:, 4]
    table[3210, 4] *= 1000
    np.savetxt("table.csv", table, delimiter=",", header="a,b,c,d,y", comments="")
    words = ["train", "data=csv", "data.path=table.csv", "data.target=y", "tracking=none"]
    words.append("compile=graph")
    assert re.search(r"runner diagnose \S+ +# 1 warning", cli(*words).out)
    [held_out] = diagnose(find_run("last", Path("outputs")))["findings"]
    assert held_out["kind"] == "validation_outliers"

    cli(*words, re.search(r"data\.val_fraction=\S+", held_out["message"])[0])
    run = find_run("last", Path("outputs"))
    before = files(run)
    [spike] = diagnose(run)["findings"]
    report = diagnose(run, "--step", spike["step"], "--html", "page.html")
    assert (spike["kind"], report["examples"][0]["row"]) == ("spike", 3210)
    assert re.search(r"ROW.*\n +3210 ", Path("page.html").read_text())
    assert files(run).items() >= before.items()
