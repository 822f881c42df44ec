import json
import shutil
import site
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from sklearn.datasets import load_digits
from table_samples import as_csv, houses, keys, save

import runner
from runner.deploy import formats, mlflow_model
from runner.experiment import data
from runner.experiment.load import load_task
from support import choices, cli, write

OWN_MODEL = """
import keras

class Squared(keras.Layer):
    def __init__(self, factor):
        super().__init__()
        self.factor = factor

    def call(self, x):
        return self.factor * x * x

def build(input_shape, outputs):
    x = keras.Input(input_shape)
    hidden = Squared(0.5)(keras.layers.Dense(8)(keras.layers.Flatten()(x)))
    return keras.Model(x, keras.layers.Dense(outputs)(keras.layers.Dropout(0.5)(hidden)))
"""


def predicted(model, file):
    result = cli("predict", model, file, "--output", "p.csv")
    assert result.code == 0, result.err
    return pd.read_csv("p.csv")


def export(run, *words):
    result = cli("export", run, "--output", *words)
    assert result.code == 0, result.err
    return result


@pytest.mark.exhaustive
def test_every_format_gives_predicts_answers_with_and_without_this_package(classifier, train):
    rows = houses(30, seed=2)
    rows[0][1], rows[1][0], rows[2][4] = "Basel", None, None
    save(as_csv(rows))
    np.save("x.npy", load_digits().images[:5, ..., None].astype(np.float32))
    write("own_net.py", OWN_MODEL)
    write("conf/model/own.yaml", "_target_: own_net.build\n")
    custom = train("model=own", "train.steps=10").dir
    table, digits = predicted(classifier, "t.csv"), predicted(custom, "x.npy")
    for run, name in ((classifier, "table"), (custom, "custom")):
        export(run, name), export(run, f"{name}_mlflow", "--format", "mlflow")
    assert (
        "Area_m2: float64 [examples], from column 'Area (m²)'"
        in export(classifier, "table.keras").out
    )
    assert "your own code" in export(custom, "custom.keras").err
    for name in ("table.keras", "table", "table_mlflow"):
        pd.testing.assert_frame_equal(predicted(name, "t.csv"), table, atol=1e-6)
    refusal = cli("predict", "custom.keras", "x.npy").err
    assert "--format saved_model" in refusal and "'Squared'" in refusal
    export(custom, "custom_mlflow", "--format", "mlflow")

    Path("own_net.py").unlink()
    script = shutil.copy(Path(__file__).with_name("elsewhere.py"), ".")
    # Without `site`, the libraries are there and the link to this checkout is not.
    libraries = [p for p in sys.path if p.endswith("site-packages")] or site.getsitepackages()
    done = subprocess.run(
        [sys.executable, "-I", "-S", script, *libraries],
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr
    probabilities, labels = json.loads(done.stdout)
    for name, values in probabilities.items():
        expected = digits if name.startswith("custom") else table
        np.testing.assert_allclose(values, expected.iloc[:, 1:], atol=1e-5, err_msg=name)
    assert labels["signature"] == labels["mlflow"] == list(table["prediction"])


@pytest.mark.slow
def test_awkward_names_values_and_magnitudes_survive_a_keras_file(train):
    random = np.random.RandomState(0)
    header = ["model", "a/b", "stack", "价格", "class", "a b", "y", "z"]
    words = ["[UNK]", "two\nlines", "é,'", "É,'", None]
    rows = [
        [
            words[i % 5],
            1e12 + random.rand(),
            -999 if i % 9 else i,
            i % 3,
            f"2024-01-01 {i % 24}:00",
            i % 2 == 0,
            *random.rand(2),
        ]
        for i in range(50)
    ]
    run = train(*keys(save(as_csv(rows, header)), "[y,z]"), "data.missing=[-999]", "train.steps=0")
    export(run.dir, "m.keras")
    split = data.load(run.config).splits["train"]
    answer = predicted("m.keras", "t.csv")
    assert list(answer) == ["prediction_y", "prediction_z"]
    np.testing.assert_allclose(answer.iloc[split.row], load_task(run).model(split.x), atol=1e-5)


@pytest.mark.parametrize("model", sorted(set(choices("model")) & {"mlp", "cnn", "resnet"}))
def test_a_built_in_model_needs_only_keras(model, train):
    run = train(f"model={model}", "train.steps=0", "precision=mixed_bfloat16", "compile=eager")
    assert not export(run.dir, "m.keras").err
    x = load_digits().images[:4, ..., None]
    np.testing.assert_array_equal(keras.saving.load_model("m.keras")(x), runner.load(run)(x))


def test_an_export_replaces_an_earlier_one_and_nothing_else(trained):
    run = trained()
    export(run, "m", "--format", "mlflow"), export(run, "m", "--checkpoint", "0")
    assert formats.read(Path("m"))[0]["step"] == 0 and not Path("m/MLmodel").exists()
    write("mine/notes.txt", "keep"), write("damaged.keras", "x")
    for words, message in (
        (["export", run, "--output", "mine"], "other files in it"),
        (["export", run, "--output", "mine/notes.txt"], "in the way"),
        (["export", run, "--output", "mine/notes.txt/m.keras"], "Can't write"),
        (["export", run, "--output", "m.h5", "--format", "keras"], "ends in .keras"),
        (["export", run], "--output model.keras"),
        (["predict", "damaged.keras", "mine"], "not written by `runner export`"),
        (["predict", "m", "mine", "--checkpoint", "last"], "one set of weights"),
    ):
        result = cli(*words)
        assert result.code == 2 and message in result.err
    assert Path("mine/notes.txt").read_text() == "keep"
    assert sorted(path.name for path in Path().iterdir()) == ["damaged.keras", "m", "mine"]


@pytest.mark.parametrize(
    ("kind", "inside"), [("saved_model", "assets.extra/warmup"), ("mlflow", "data/new.csv")]
)
def test_files_added_to_an_export_are_not_destroyed(trained, kind, inside):
    export(trained(), "m", "--format", kind)
    export(trained(), "m", "--format", kind)
    for name in ("notes.txt", inside):
        write(f"m/{name}", "keep")
        result = cli("export", trained(), "--output", "m", "--format", kind)
        assert result.code == 2 and f"other files in it: {name}." in result.err
        assert Path("m", name).read_text() == "keep"
        Path("m", name).unlink()


AUGMENTING = """
import keras

def build(input_shape, outputs):
    layers = [keras.layers.RandomFlip(), keras.layers.Flatten(), keras.layers.Dense(outputs)]
    return keras.Sequential([keras.Input(input_shape), *layers])
"""


@pytest.mark.slow
def test_no_format_augments_what_it_predicts_on(train):
    import mlflow

    write("flips.py", AUGMENTING), write("conf/model/flips.yaml", "_target_: flips.build\n")
    run = train("model=flips", "train.steps=5")
    np.save("x.npy", x := load_digits().images[:20, ..., None].astype(np.float32))
    expected = tf.nn.softmax(runner.load(run)(x, training=False))
    export(run.dir, "m.keras"), export(run.dir, "s"), export(run.dir, "f", "--format", "mlflow")
    answers = [predicted(model, "x.npy") for model in (run.dir, "m.keras", "s", "f")]
    for answer in (*answers, mlflow.pyfunc.load_model("f").predict(x)):
        np.testing.assert_allclose(answer.iloc[:, 1:], expected, atol=1e-5)


def test_load_gives_a_tables_model_that_takes_columns(classifier):
    row = houses()[0]
    seconds = pd.Timestamp(row[0], tz="UTC").timestamp()
    numbers = {"Sold_On": seconds, "Area_m2": row[2], "rooms": row[3], "price": row[4]}
    inputs = {name: tf.constant([value], "float64") for name, value in numbers.items()}
    model = runner.load(classifier)
    expected = predicted(classifier, save(as_csv([row]))).iloc[:, 1:]
    for town in (row[1], row[1].upper(), row[1].lower()):
        logits = model(inputs | {"Town": tf.constant([town])})
        np.testing.assert_allclose(tf.nn.softmax(logits), expected, atol=1e-6)


TWO_BY_TWO = """
import keras
import numpy as np

def read():
    random = np.random.RandomState(0)
    x = {"size": random.normal(size=(60, 2)), "words": random.randint(5, size=(60, 3))}
    y = {"kind": np.where(x["size"][:, 0] > 0, "big", "small"), "price": x["size"][:, 1] * 50}
    np.savez("x.npz", **x)
    return {"x_train": x, "y_train": y}

def build(input_shape, outputs):
    size, words = keras.Input((2,), name="size"), keras.Input((3,), dtype="int32", name="words")
    text = keras.layers.Flatten()(keras.layers.Embedding(5, 2)(words))
    both = keras.layers.Concatenate()([size, text])
    heads = {name: keras.layers.Dense(count)(both) for name, count in outputs.items()}
    return keras.Model({"size": size, "words": words}, heads)
"""


@pytest.mark.slow
def test_dictionaries_of_inputs_and_outputs_keep_their_names(train):
    import mlflow

    write("two.py", TWO_BY_TWO)
    (
        write("conf/data/two.yaml", "_target_: two.read\n"),
        write("conf/model/two.yaml", "_target_: two.build\n"),
    )
    run = train("data=two", "model=two", "train.steps=10", "tracking=mlflow")
    x = dict(np.load("x.npz"))
    outputs, answer = runner.load(run)(x), predicted(run.dir, "x.npz")
    np.testing.assert_allclose(answer["price_prediction"], outputs["price"][:, 0], atol=1e-4)
    assert list(answer["kind_prediction"]) == [
        ["big", "small"][i] for i in np.argmax(outputs["kind"], 1)
    ]
    export(run.dir, "m")
    pd.testing.assert_frame_equal(predicted("m", "x.npz"), answer, atol=1e-4)
    typed = {"size": x["size"].astype(np.float32), "words": x["words"].astype(np.int32)}
    mlflow_model.finish(run.dir)
    logged = mlflow.pyfunc.load_model(str(run.dir / "artifacts/model")).predict(typed)
    pd.testing.assert_frame_equal(logged, answer, atol=1e-4, check_dtype=False)
    assert "val/kind class" in cli("evaluate", run.dir).out
    for model, word, message in (
        (run.dir, 7, "has 7 in row 0, and the model knows 0 to 4"),
        ("m", 7, "has 7 in row 0, and the model knows 0 to 4"),
        (run.dir, 1.9, "1.9 in row 0"),
        (run.dir, 2**32, "4294967296 in row 0"),
    ):
        np.savez("bad.npz", size=x["size"][:1], words=[[0, word, 1]])
        result = cli("predict", model, "bad.npz")
        assert result.code == 2 and message in result.err
