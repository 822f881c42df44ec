"""Folders stored by earlier versions still open. Nothing under tests/formats may be changed.

Each format has `run`, stopped at step 20 of 40, and `sweep`, whose job 0000 has the same settings.
It also has runs on a `table` and a `text`, an `agent` with a longer `fork` of it, and a `search`.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits

import runner
from runner import Run, machine
from runner.data.prepare import hold_out
from runner.runs.run import Sweep
from runner.store import FORMAT
from support import cli, store

pytestmark = pytest.mark.as_shipped

HERE = f"threads={machine.cores()}", "sweep.workers=1"


@pytest.fixture(autouse=True, params=range(1, FORMAT + 1))
def stored(request):
    shutil.copytree(Path(__file__).with_name("formats") / str(request.param), "outputs")


def test_a_model_loads_and_scores_as_it_did():
    digits, job = load_digits(), Run("outputs/sweep/0000")
    held_out = hold_out(digits.target, 0.2, 0)
    chosen = runner.load(job.dir)(digits.images[held_out, :, :, None]).numpy().argmax(1)
    accuracy = np.mean(chosen == digits.target[held_out])
    assert accuracy == pytest.approx(job.summary["best"]["metrics"]["val/accuracy"])


def test_a_run_resumes_to_where_its_twin_ended():
    run, twin = Run("outputs/run"), Run("outputs/sweep/0000")
    past = run.trace()
    assert (result := cli("resume", "run", f"threads={machine.cores()}")).code == 0, result.err
    assert len(past) == 20 and run.trace()[:20].equals(past)
    np.testing.assert_allclose(run.trace()[past.columns], twin.trace(), rtol=1e-3)


def test_a_table_is_read_and_predicted_as_it_was():
    assert cli("predict", "table", "outputs/plants.csv", "--output", "again.csv").code == 0
    again, stored = map(pd.read_csv, ["again.csv", "outputs/predictions.csv"])
    pd.testing.assert_frame_equal(again, stored, rtol=1e-4)


def test_a_text_is_read_and_scored_as_it_was():
    result = cli("evaluate", "text", "data.path=outputs/lines.txt", "--json")
    scores, stored = json.loads(result.out), Run("outputs/text").summary["best"]["metrics"]
    assert {name: scores[name] for name in stored} == pytest.approx(stored, rel=1e-4)


def test_an_agent_goes_on_with_its_replay_buffer_as_its_fork_did():
    for name in ("agent", "fork"):
        result = cli("resume", name, "train.steps=15", f"threads={machine.cores()}")
        assert result.code == 0, result.err
    agent, fork = (Run(f"outputs/{name}").trace() for name in ("agent", "fork"))
    assert len(agent) == 15
    np.testing.assert_allclose(agent, fork, rtol=1e-3)


@pytest.mark.slow
def test_a_search_goes_on_from_its_stored_trials(workers_in_threads):
    before = [run.summary for run in Sweep("outputs/search").runs()]
    assert (result := cli("resume", "search", "search.trials=3", *HERE)).code == 0, result.err
    runs = Sweep("outputs/search").runs()
    assert [run.summary for run in runs[:2]] == before
    assert len({run.config["optimizer"]["learning_rate"] for run in runs}) == 3


@pytest.mark.slow
def test_a_sweep_takes_another_seed_and_is_compared_and_uploaded(workers_in_threads):
    assert (result := cli("resume", "sweep", "seed=2", *HERE)).code == 0, result.err
    runs = Sweep("outputs/sweep").runs()
    (ranked,) = json.loads(cli("compare", "sweep", "--json").out)
    scores = [run.summary["best"]["metrics"]["val/accuracy"] for run in runs]
    assert len(scores) == 3 and ranked["mean"] == pytest.approx(np.mean(scores))
    assert cli("sync", "tracking=mlflow").code == 0
    assert len(store()[1]) == 12
