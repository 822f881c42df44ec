import io
import json
import zipfile
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import runner
from support import cli, store, write

ALPHABET = "abcdefghij"
SMALL = ("model.hidden=[16]", "model.embedding=8", "optimizer.learning_rate=0.03", "compile=graph")


@pytest.fixture(scope="module")
def writer(tmp_path_factory):
    """Each line is the alphabet, from some letter to its end."""
    folder = tmp_path_factory.mktemp("writer")
    write(folder / "a.txt", "\n".join(ALPHABET[start:] for start in range(10)))
    files = (f"data.path={folder}/a.txt", f"data.val_path={folder}/a.txt", "data.length=8")
    more = (f"output_dir={folder}/outputs", "train.steps=100", "train.batch_size=13")
    return runner.train(["task=sequence", *files, *SMALL, *more], quiet=True)


def predicted(*words):
    result = cli("predict", *words)
    assert result.code == 0, result.err
    return pd.read_csv(io.StringIO(result.out), keep_default_na=False)


@pytest.mark.slow
def test_each_line_is_continued_and_scored_as_evaluate_scores_it(writer):
    lines = ["cde", "abcdefghij", "g?h"]
    write("new.txt", "\n".join(lines) + "\n")
    frame = predicted(writer.dir, "new.txt")
    assert frame["text"].tolist() == lines
    assert frame["prediction"].tolist() == ["fghij", "", "ij"]
    scored = json.loads(cli("evaluate", writer.dir, "data.path=new.txt", "--json").out)
    mean = np.average(np.log(frame["perplexity"]), weights=[len(line) + 1 for line in lines])
    assert scored["test/perplexity"] == pytest.approx(np.exp(mean), rel=1e-4)


@pytest.mark.slow
def test_a_temperature_draws_new_lines_that_a_seed_repeats(writer):
    write("blank.txt", "\n" * 30)
    one, again, other = (
        predicted(writer.dir, "blank.txt", "--temperature", 1, "--seed", seed)["prediction"]
        for seed in (0, 0, 1)
    )
    assert one.equals(again) and not one.equals(other)
    assert len(one) == 30 and len(set(one)) > 4
    assert np.mean([line in ALPHABET for line in one]) > 0.8


@pytest.mark.slow
def test_generated_text_reaches_mlflow(writer):
    client, (run,) = store(writer.dir.parent)
    last = max(item.path for item in client.list_artifacts(run.info.run_id, "text"))
    lines = Path(client.download_artifacts(run.info.run_id, last, ".")).read_text().splitlines()
    assert len(lines) == 8 and sum(len(line) > 0 and line in ALPHABET for line in lines) >= 6


@pytest.mark.slow
def test_every_export_continues_text_as_the_run_does(writer):
    import mlflow

    write("new.txt", "cde\n\nhi")
    expected = predicted(writer.dir, "new.txt")
    for name in ("m.keras", "saved"):
        assert cli("export", writer.dir, "--output", name).code == 0
        pd.testing.assert_frame_equal(predicted(name, "new.txt"), expected, rtol=1e-4)
    served = mlflow.pyfunc.load_model(writer.dir / "artifacts/model").predict(["cde", "", "hi"])
    assert served["prediction"].tolist() == expected["prediction"].tolist()

    with zipfile.ZipFile("m.keras") as archive:
        tokens = json.loads(archive.read("runner.json"))["encoding"]["vocabulary"]
    ids = np.array([[tokens.index(token) for token in "\ncde"]], np.int32)
    assert tokens[np.argmax(keras.saving.load_model("m.keras")(ids)[0, -1])] == "f"
    saved = tf.saved_model.load("saved")
    assert tokens[saved.predict(ids)["prediction"][0, -1]] == "f"


@pytest.mark.slow
@pytest.mark.usefixtures("uploads_in_process")
def test_a_classifier_of_lines_predicts_evaluates_and_is_served():
    import mlflow

    write("words/rising.txt", "\n".join(ALPHABET[i : i + n] for i in range(6) for n in (3, 4, 5)))
    write(
        "words/falling.txt", "\n".join(ALPHABET[i : i + n][::-1] for i in range(6) for n in (3, 5))
    )
    data = ("data=text", "data.path=words", "data.val_fraction=0")
    run = runner.train([*data, "model=lstm", *SMALL, "train.steps=60"], quiet=True)
    write("new/rising.txt", "cde")
    write("new/falling.txt", "edc")
    write("new.txt", "cde\nedc\n\n")
    assert predicted(run.dir, "new.txt")["prediction"].tolist()[:2] == ["rising", "falling"]
    served = mlflow.pyfunc.load_model(run.dir / "artifacts/model").predict(["cde", "edc"])
    assert served["prediction"].tolist() == ["rising", "falling"]
    assert json.loads(cli("evaluate", run.dir, "data.path=new", "--json").out)["test/accuracy"] == 1
    assert cli("predict", run.dir, "new.txt", "--temperature", 1).code == 2
