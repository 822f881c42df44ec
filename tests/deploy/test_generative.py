"""What models make that is about no target: codes, reconstructions and samples."""

import io

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from table_samples import as_csv, houses, save

import runner
from runner.deploy.decoding import decode
from runner.experiment.data import load
from support import cli, request

QUICK = ("model.hidden=[4]", "task.latent=3", "compile=eager", "train.steps=1")


def predicted(*words):
    result = cli("predict", *words)
    assert result.code == 0, result.err
    return pd.read_csv(io.StringIO(result.out)) if result.out else None


@pytest.mark.slow
def test_a_generator_makes_as_many_examples_as_asked(trained):
    run = trained("task=gan", *QUICK)
    noise = np.random.default_rng(7).standard_normal((5, 3), np.float32)
    expected = np.asarray(runner.load(run)(noise))
    np.save("noise.npy", noise)
    np.testing.assert_allclose(predicted(run, "noise.npy"), expected.reshape(5, -1), rtol=1e-5)
    assert cli("export", run, "--output", "saved").code == 0
    predicted("saved", 5, "--seed", 7, "--output", "made.npz")
    np.testing.assert_allclose(np.load("made.npz")["prediction"], expected, rtol=1e-5)

    predicted(run, 5, "--seed", 7, "--output", "made.png")
    corner = np.asarray(Image.open("made.png"))[1, 1]
    assert corner == pytest.approx(255 * expected[0, 0, 0, 0] / 16, abs=0.6)
    for words in (["0"], ["absent.npy"], [str(10**15)], ["noise.npy", "--seed", "1"]):
        assert cli("predict", run, *words).code == 2


@pytest.mark.slow
def test_a_vae_of_a_table_answers_under_the_columns_names(trained):
    import mlflow

    run = trained("task=vae", "data=csv", "data.path=t.csv", *QUICK)
    save(as_csv(houses()))
    frame = predicted(run, "t.csv")
    assert list(frame)[:4] == ["latent_0", "latent_1", "latent_2", "reconstruction_Area (m²)"]
    assert set(frame["reconstruction_Town"].dropna()) <= set(pd.read_csv("t.csv")["Town"])
    assert cli("export", run, "--output", "served", "--format", "mlflow").code == 0
    served = mlflow.pyfunc.load_model("served").predict(pd.read_csv("t.csv"))
    assert list(served) == list(frame)
    np.testing.assert_allclose(served["latent_0"], frame["latent_0"], atol=1e-5)
    assert "makes no images" in cli("predict", run, "t.csv", "--output", "a.png").err


def test_a_tables_features_decode_to_its_cells():
    save(as_csv(houses()))
    data = load(request("task=vae", "data=csv", "data.path=t.csv", "data.val_fraction=0").config)
    x = data.splits["train"].x
    output = {"name": None, "shape": x.shape[1:], "dtype": "float32"}
    card = {"outputs": [output | {"table": data.spec.encoding["columns"]}]}
    cells, original = decode({None: x}, card), pd.read_csv("t.csv")
    for name in ("Area (m²)", "price", "rooms"):
        np.testing.assert_allclose(cells[name], original[name], rtol=1e-5)
    assert cells["Town"].tolist() == original["Town"].fillna("").tolist()
    off = pd.to_datetime(cells["Sold On"]) - pd.to_datetime(original["Sold On"])
    assert off.abs().max() < pd.Timedelta(seconds=10)
