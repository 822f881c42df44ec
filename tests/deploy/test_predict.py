import csv
import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.special import expit, softmax
from sklearn.datasets import load_digits
from table_samples import HEADER, as_csv, houses, keys, save

import runner
from runner.experiment import data
from runner.experiment.load import load_task
from support import cli, write

ROWS = houses()


def predicted(run, content, *words):
    file = content if isinstance(content, Path) else save(content, "new.csv")
    result = cli("predict", run, file, *words)
    assert result.code == 0, result.err
    return pd.read_csv(io.StringIO(result.out))


def as_in_training(folder):
    """What the network gave for the validation rows, from the features that training made."""
    run = runner.Run(folder)
    val = data.load(run.config).splits["val"]
    return val.row, load_task(run).model(val.x).numpy()


def test_a_classifier_gives_the_original_labels_and_trainings_probabilities(classifier):
    rows, logits = as_in_training(classifier)
    answer = predicted(classifier, as_csv(ROWS)).iloc[rows]
    assert list(answer) == [
        "prediction",
        "probability_flat",
        "probability_loft",
        "probability_villa",
    ]
    np.testing.assert_allclose(answer.iloc[:, 1:], softmax(logits, axis=1), atol=1e-5)
    accuracy = np.mean(answer["prediction"] == [ROWS[row][5] for row in rows])
    assert accuracy == pytest.approx(
        runner.Run(classifier).summary["best"]["metrics"]["val/accuracy"]
    )


@pytest.mark.slow
def test_a_regressor_answers_in_the_users_units(regressor):
    rows, _ = as_in_training(regressor)
    errors = predicted(regressor, as_csv(ROWS))["prediction"][rows] - [ROWS[row][4] for row in rows]
    best = runner.Run(regressor).summary["best"]["metrics"]
    assert np.sqrt(np.mean(errors**2)) == pytest.approx(best["val/rmse"], rel=1e-4)


def test_columns_may_be_reordered_respelled_extra_or_without_the_target(classifier):
    header = ["note", "PRICE", "Rooms", "area_m2", "town", "sold_on"]
    rows = [["x", *row[4::-1]] for row in ROWS]
    other = as_csv(rows, header, separator=";", number=lambda v: str(v).replace(".", ","))
    other = other.replace("Genève", "GENÈVE")
    pd.testing.assert_frame_equal(predicted(classifier, other), predicted(classifier, as_csv(ROWS)))


def test_every_row_gets_an_answer_whatever_it_lacks(classifier):
    rows = [ROWS[0], [None] * 6, [ROWS[0][0], "Basel", *ROWS[0][2:]], ROWS[1], [None] * 6]
    result = cli(
        "predict", classifier, save(as_csv(rows)), "--output", "out/p.parquet", "--keep", "town"
    )
    assert "'Basel' on line 4 " in result.err
    answer = pd.read_parquet("out/p.parquet")
    assert list(answer["Town"]) == [row[1] or "" for row in rows]
    np.testing.assert_allclose(answer.iloc[:, 2:].sum(axis=1), 1, rtol=1e-5)
    alone = predicted(classifier, as_csv(ROWS[1:2]))
    np.testing.assert_allclose(answer.iloc[3:4, 2:], alone.iloc[:, 1:], atol=1e-5)
    assert predicted(classifier, as_csv([])).shape == (0, 4)


@pytest.mark.parametrize(
    ("content", "words", "message"),
    [
        (as_csv([row[:3] for row in ROWS], HEADER[:3]), [], "lacks the columns 'price', 'rooms'"),
        (as_csv([[*ROWS[0][:3], "two", *ROWS[0][4:]]]), [], "'two' on line 2 "),
        (as_csv([["01/02/2024", *ROWS[0][1:]]]), [], "data.date_order=dmy"),
        (as_csv(ROWS), ["--output", "t.csv"], "overwrite the input"),
        (as_csv(ROWS), ["--output", "p.xlsx"], "ends in one of"),
        (as_csv(ROWS), ["--checkpoint", "7"], "no checkpoint 7"),
        (as_csv(ROWS), ["--keep", "id"], "--keep names 'id'"),
        (as_csv(ROWS), ["seed=1"], "no part in predicting"),
    ],
    ids=range(8),
)
def test_bad_input_is_named_and_nothing_is_written(classifier, project, content, words, message):
    result = cli("predict", classifier, save(content), "--output", "p.csv", *words)
    assert result.code == 2 and message in result.err
    assert [file.name for file in project.iterdir()] == ["t.csv"]


@pytest.mark.slow
def test_a_column_does_not_stand_in_for_another_that_is_spelled_like_it(train):
    rows = [[i % 5, i % 7, i % 2] for i in range(20)]
    run = train(*keys(save(as_csv(rows, ["p", "P", "kind"]))), "train.steps=0")
    assert "lacks the column 'P'" in cli("predict", run.dir, save("p,q\n1,2\n")).err


def test_a_key_settles_an_ambiguous_date(classifier):
    slashes = predicted(classifier, as_csv([["01/02/2024", *ROWS[0][1:]]]), "data.date_order=mdy")
    pd.testing.assert_frame_equal(
        slashes, predicted(classifier, as_csv([["2024-01-02", *ROWS[0][1:]]]))
    )


@pytest.mark.slow
def test_new_rows_are_read_as_a_headerless_training_file_was(train):
    day = "{:%m/%d/%Y}".format
    rows = [[row[5] == "villa", *row[:4]] for row in ROWS]
    run = train(
        *keys(save(as_csv(rows, None, day=day)), 0),
        "data.header=false",
        "loss=binary_cross_entropy",
        "train.steps=20",
    )
    whole = predicted(run.dir, as_csv(rows, None, day=day))
    held, logits = as_in_training(run.dir)
    np.testing.assert_allclose(whole["probability_True"][held], expit(logits[:, 0]), atol=1e-5)
    i = next(i for i, row in enumerate(rows) if row[1].month != row[1].day <= 12)
    alone = predicted(run.dir, as_csv([rows[i][1:]], None, day=day))
    np.testing.assert_allclose(alone["probability_True"], whole["probability_True"][i], atol=1e-5)


def test_cells_that_look_like_formulas_stay_text(train):
    labels = ["=1+1", "@SUM(A1)", "-1", '+cmd|"x"']
    rows = [[i % 7, labels[i % 4], "=HYPERLINK(A1)"] for i in range(40)]
    run = train(*keys(save(as_csv(rows, ["model", "kind", "=note"]))), "train.steps=0")
    for name in ("p.csv", "p.parquet"):
        cli("predict", run.dir, "t.csv", "--output", name, "--keep", "kind", "--keep", "=note")
    header, *cells = csv.reader(Path("p.csv").read_text().splitlines())
    assert header[1] == "'=note" and cells[0][1] == "'=HYPERLINK(A1)"
    escaped = ["'=1+1", "'@SUM(A1)", "-1", '\'+cmd|"x"']
    assert [row[0] for row in cells[:4]] == escaped and {row[2] for row in cells} <= set(escaped)
    assert list(pd.read_parquet("p.parquet")["kind"][:4]) == labels


@pytest.mark.slow
def test_arrays_give_the_loaded_models_answers(trained):
    run, x = trained(), load_digits().images[:9]
    np.save("x.npy", x), np.savez("x.npz", x_train=x[:2], x_test=x[..., None])
    expected = runner.load(run, "last")(x[..., None]).numpy()
    for file in ("x.npy", "x.npz"):
        answer = predicted(run, Path(file), "--checkpoint", "last")
        assert list(answer["prediction"]) == list(expected.argmax(axis=1))
        np.testing.assert_allclose(answer.iloc[:, 1:], softmax(expected, axis=1), atol=1e-6)
    np.save("flat.npy", x.reshape(9, -1)), np.save("nan.npy", np.where(x > 15, np.nan, x))
    for file, message in (
        ("flat.npy", "(8, 8, 1)"),
        ("nan.npy", "row 1"),
        (save("a,b\n"), "np.save"),
    ):
        result = cli("predict", run, file)
        assert result.code == 2 and message in result.err


@pytest.mark.slow
def test_a_folder_of_images_gets_a_row_for_each_file(train):
    for i in range(12):
        Path("pictures", name := ("dark", "light")[i % 2]).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (9, 7), (i % 2 * 200 + i,) * 3).save(f"pictures/{name}/{i}.png")
    run = train("data=images", "data.path=pictures", "data.size=8", "model=mlp", "train.steps=40")
    answer = predicted(run.dir, Path("pictures"), "--checkpoint", "last")
    assert len(answer) == 12 and list(answer["prediction"]) == [
        f.split("/")[0] for f in answer["file"]
    ]
    cli("export", run.dir, "--output", "m.keras", "--checkpoint", "last")
    pd.testing.assert_frame_equal(predicted("m.keras", Path("pictures")), answer)
    Path("pictures/dark/phone.heic").write_bytes(b"")
    assert "Left out: dark/phone.heic" in cli("predict", run.dir, "pictures").err


LOOKS_UP = """
import keras

class Net(keras.Model):
    def __init__(self, outputs):
        super().__init__()
        self.embedding, self.head = keras.layers.Embedding(5, 2), keras.layers.Dense(outputs)

    def call(self, x):
        return self.head(keras.ops.mean(self.embedding(x), axis=1))

def build(input_shape, outputs):
    return Net(outputs)
"""


def test_ids_that_come_as_floats_must_be_ones_that_the_embedding_has(train):
    write("net.py", LOOKS_UP)
    np.savez("ids.npz", x_train=np.arange(30.0).reshape(10, 3) % 5, y_train=np.arange(10) % 2)
    data = ("data=npz", "data.path=ids.npz", "data.normalize=false")
    run = train(*data, "model=file", "model.path=net.py", "train.steps=0", "compile=eager")
    for value, code in ((4.0, 0), (-1.0, 2), (1.5, 2), (5.0, 2)):
        np.save("new.npy", [[0, 1, 2], [0, value, 2]])
        np.savez("new.npz", x_train=np.load("new.npy"), y_train=[0, 1])
        for command, given in (("predict", "new.npy"), ("evaluate", "data.path=new.npz")):
            result = cli(command, run.dir, given)
            assert (result.code, f"{value} in row 1" in result.err) == (code, code == 2), result.err
