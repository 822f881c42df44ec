import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn import metrics
from table_samples import as_csv, houses, keys, save

import runner
from support import cli, write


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


@pytest.mark.slow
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
    assert "rows of shape (3,)" in cli("evaluate", run.dir, "data.path=new.npz").err


@pytest.mark.slow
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


@pytest.mark.slow
def test_arrays_keep_their_split_if_they_are_the_runs_and_are_otherwise_scored_whole(train):
    x = np.random.RandomState(0).normal(size=(50, 3))
    y = x.argmax(axis=1)
    np.savez("old.npz", x_train=x, y_train=y)
    run = train("data=npz", "data.path=old.npz", "train.steps=10")
    assert scored(run.dir, f"data.path={shutil.copy('old.npz', 'moved.npz')}") == scored(run.dir)
    right = runner.load(run)(x, training=False).numpy().argmax(axis=1) == y
    for rows, labels in ((np.arange(50) > 0, y), (y == 2, y), (y == 2, np.eye(3)[y])):
        np.savez("new.npz", x_train=x[rows], y_train=labels[rows])
        result = scored(run.dir, "data.path=new.npz", "--per-class")
        assert all(name.startswith("test/") for name in result)
        assert sum(result[f"test/support/{c}"] for c in range(3)) == rows.sum()
        assert result["test/accuracy"] == pytest.approx(right[rows].mean())
    np.savez("new.npz", x_train=x[1:], y_train=y[1:], x_test=x[:7], y_test=y[:7])
    result = scored(run.dir, "data.path=new.npz")
    assert all(name.startswith("test/") for name in result)
    assert result["test/accuracy"] == pytest.approx(right[:7].mean())
    np.savez("new.npz", x_test=x[:7], y_test=y[:7])
    assert scored(run.dir, "data.path=new.npz") == result
    for labels, message in ((y + 1, "y_train lacks: 3"), (x, "predicts 3 classes")):
        np.savez("new.npz", x_train=x, y_train=labels)
        result = cli("evaluate", run.dir, "data.path=new.npz")
        assert result.code == 2 and message in result.err


@pytest.mark.slow
def test_other_images_are_scored_whole_in_the_runs_size_and_channels(train):
    def draw(folder, mode, side, colour):
        Path(folder).mkdir(parents=True)
        for i in range(10):
            Image.new("L", (side, side), colour + i).convert(mode).save(f"{folder}/{i}.png")

    draw("old/dark", "RGB", 8, 0), draw("old/light", "RGB", 8, 200), draw("new/light", "L", 12, 210)
    run = train("data=images", "data.path=old", "model=mlp", "train.steps=40")
    assert scored(run.dir, f"data.path={shutil.copytree('old', 'moved')}") == scored(run.dir)
    result = scored(run.dir, "data.path=new", "--per-class")
    assert result["test/confusion/light/light"] == 10 and result["test/accuracy"] == 1
    assert all(name.startswith("test/") for name in result)


OWN_DATA = """
import keras
import numpy as np

def read(path):
    x = np.load(path)
    return {"train": ({"a": x[:, :1], "b": x[:, 1:]}, {"sign": x[:, 0] > 0, "sum": x.sum(1)})}

def build(input_shape, outputs):
    inputs = {name: keras.Input(shape, name=name) for name, shape in input_shape.items()}
    both = keras.layers.Concatenate()(list(inputs.values()))
    return keras.Model(inputs, {name: keras.layers.Dense(n)(both) for name, n in outputs.items()})
"""


@pytest.mark.slow
def test_a_data_function_with_dictionaries_follows_the_same_rule(train):
    write("own_pairs.py", OWN_DATA)
    write("conf/data/pairs.yaml", "_target_: own_pairs.read\npath: old.npy\n")
    np.save("old.npy", x := np.random.RandomState(0).normal(size=(40, 2)))
    np.save("moved.npy", x), np.save("new.npy", np.abs(x))
    run = train("data=pairs", "model=file", "model.path=own_pairs.py:build", "train.steps=0")
    assert scored(run.dir, "data.path=moved.npy") == scored(run.dir)
    assert scored(run.dir, "data.path=new.npy", "--per-class")["test/sign/support/True"] == 40


GUARDED = """
import numpy as np

def read(file, api_key):
    assert api_key == "hunter2hunter2"
    x = np.load(file)
    return x, x.argmax(1)
"""


@pytest.mark.slow
def test_a_data_function_gets_its_secret_again_and_any_other_argument(train):
    write("guarded.py", GUARDED)
    write("conf/data/guarded.yaml", "_target_: guarded.read\nfile: old.npy\napi_key: ???\n")
    old, new = np.random.RandomState(0).normal(size=(2, 40, 3))
    np.save("old.npy", old), np.save("new.npy", new)
    run = train("data=guarded", key := "data.api_key=hunter2hunter2", "train.steps=10")
    assert "Give it again: data.api_key=" in cli("evaluate", run.dir).err
    assert scored(run.dir, key) == pytest.approx(run.summary["best"]["metrics"])
    assert "no part in scoring" in cli("evaluate", run.dir, key, "data.split_seed=1").err

    right = runner.load(run)(new).numpy().argmax(1) == new.argmax(1)
    assert scored(run.dir, key, "data.file=new.npy")["test/accuracy"] == pytest.approx(right.mean())
    np.save("old.npy", new)
    assert "The data has changed" in cli("evaluate", run.dir, key).err
