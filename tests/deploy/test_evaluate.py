import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from table_samples import as_csv, houses, keys, save

import runner
from support import cli


def scored(run, *words):
    result = cli("evaluate", run, "--json", *words)
    assert result.code == 0, result.err
    return json.loads(result.out)


def test_the_scores_are_those_that_training_recorded(classifier, regressor):
    for run in (classifier, regressor):
        summary = runner.Run(run).summary
        assert scored(run) == pytest.approx(summary["best"]["metrics"])
        last = {k: v for k, v in summary["metrics"].items() if k.startswith("val/")}
        assert scored(run, "--checkpoint", "last") == pytest.approx(last)


def test_every_row_of_a_new_table_is_scored_as_scikit_learn_would(classifier):
    rows = [row for row in houses(90, seed=1) if row[5] != "flat"]
    result = scored(classifier, f"data.path={save(as_csv(rows))}", "--per-class")
    cli("predict", classifier, "t.csv", "--output", "p.csv")
    true, chosen, labels = (
        [row[5] for row in rows],
        pd.read_csv("p.csv")["prediction"],
        ["flat", "loft", "villa"],
    )
    assert result["test/accuracy"] == pytest.approx(metrics.accuracy_score(true, chosen))
    expected = metrics.precision_recall_fscore_support(
        true, chosen, labels=labels, zero_division=np.nan
    )
    for name, values in zip(("precision", "recall", "f1", "support"), expected, strict=True):
        np.testing.assert_allclose(
            np.array([result[f"test/{name}/{c}"] for c in labels], float), values
        )
    matrix = metrics.confusion_matrix(true, chosen, labels=labels)
    assert [
        [result.get(f"test/confusion/{a}/{b}", 0) for b in labels] for a in labels
    ] == matrix.tolist()
    shown = cli("evaluate", classifier, "data.test_path=t.csv").out.splitlines()
    assert [list(map(int, line.split()[-3:])) for line in shown[-3:]] == matrix.tolist()


def test_the_training_file_in_a_new_place_keeps_its_split(classifier):
    shutil.copy(runner.Run(classifier).config["data"]["path"], "moved.csv")
    assert scored(classifier, "data.path=moved.csv") == scored(classifier)


def test_other_arrays_are_scored_with_the_runs_scaling_and_classes(train):
    random = np.random.RandomState(0)
    x = random.normal(size=(90, 3))
    y = np.array(["a", "b", "c"])[x.argmax(axis=1)]
    np.savez("old.npz", x_train=x, y_train=y)
    run = train("data=npz", "data.path=old.npz", "train.steps=40")
    x, y = 3 * x[y != "a"] + 1, y[y != "a"]
    np.savez("new.npz", x_train=x, y_train=y, x_test=x, y_test=y)
    chosen = np.array(["a", "b", "c"])[runner.load(run)(x).numpy().argmax(axis=1)]
    assert scored(run.dir, "data.path=new.npz")["test/accuracy"] == pytest.approx(
        np.mean(chosen == y)
    )
    np.savez("new.npz", x_train=x[:, :2], y_train=y)
    assert "inputs of shape (3,)" in cli("evaluate", run.dir, "data.path=new.npz").err


def test_changed_data_an_unknown_class_and_an_idle_key_are_refused(train):
    rows = houses()
    run = train(*keys(save(as_csv(rows))), "train.steps=0")
    Path("new.csv").write_text(as_csv([[*rows[0][:5], "barn"]]), "utf-8")
    save(as_csv(rows[1:]))
    for words, message in (
        ([], "the number of rows was 120 and is now 119"),
        (["data.path=new.csv"], "'barn' on line 2 "),
        (["optimizer=sgd"], "no part in scoring"),
        (["new.csv"], "data.path=new.csv"),
    ):
        result = cli("evaluate", run.dir, *words)
        assert result.code == 2 and message in result.err
