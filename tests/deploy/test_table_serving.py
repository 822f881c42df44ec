"""A table's MLflow model answers as `runner predict` does, however the rows reach it."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from table_samples import as_csv, keys, save

from support import cli

LABELS = ["01", "02", "007", "7"]
# Each column's cells in turn. pandas changes most of them as it reads.
COLUMNS = {
    "cover": ["None", "Basic", "Full"],
    "rooms": ["1", "2", "3", "4", "5"],
    "area": ["20", "30.5", "41", "1.234", "55", "", "60"],
    "zip": ["01234", "98765", "00501"],
    "floor": ["0", "1", "2", "top", "attic", "cellar", "mezzanine"],
    "garden": ["TRUE", "FALSE", ""],
    "rent": ["$1,200.50", "$950", "$2,000"],
    "sold": ["31/01/2024", "02/03/2024", "15 March 2023", ""],
    "built": ["20200131", "20210601", "20190305"],
    "label": LABELS,
}
ROWS = [[cells[i % len(cells)] for cells in COLUMNS.values()] for i in range(60)]


def exported(folder, rows, header, *overrides):
    import mlflow

    save(as_csv(rows, header), folder / "t.csv")
    words = (*keys(folder / "t.csv", "label"), "tracking=none", "compile=graph", *overrides)
    assert cli("train", *words, f"output_dir={folder}", "name=a").code == 0
    assert cli("export", folder / "a", "--format", "mlflow", "--output", folder / "m").code == 0
    return folder / "a", mlflow.pyfunc.load_model(folder / "m")


@pytest.fixture(scope="module")
def rentals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rentals")
    return exported(folder, ROWS, list(COLUMNS), "train.steps=20")


def post(model, body, kind):
    """As MLflow's server handles a request."""
    from mlflow.pyfunc.scoring_server import invocations

    reply = invocations(body, kind, model, model.metadata.get_input_schema())
    return pd.DataFrame(json.loads(reply.response)["predictions"])


def as_json(frame):
    return f'{{"dataframe_records": {frame.to_json(orient="records")}}}'


def predicted(run, text):
    result = cli("predict", run, save(text, "new.csv"))
    assert result.code == 0, result.err
    return pd.read_csv(io.StringIO(result.out), dtype={"prediction": str})


def assert_same(answer, expected):
    pd.testing.assert_frame_equal(answer, expected, check_dtype=False, atol=1e-6)


@pytest.mark.parametrize(
    "rows",
    [
        ROWS,
        ROWS[:1],
        ROWS[1:2],
        [["Full", "", "7", "", "2", "", "950", "", "", ""], ROWS[1]],
        [["", *ROWS[0][1:]]],
        [["Gold", "2.5", "1.234", "55555", "9", "true", "12%", "2024-01-31", "", ""]],
    ],
    ids=["all", "first", "second", "gaps", "blank for None", "unseen"],
)
def test_json_csv_and_data_frames_get_the_answers_of_predict(rentals, rows):
    run, model = rentals
    text = as_csv(rows, list(COLUMNS))
    expected, frame = predicted(run, text), pd.read_csv(io.StringIO(text))
    strings = pd.read_csv(io.StringIO(text), dtype=str, keep_default_na=False)
    assert_same(model.predict(frame), expected)
    assert_same(post(model, text, "text/csv"), expected)
    for sent in (frame, strings):
        assert_same(post(model, as_json(sent), "application/json"), expected)


def test_labels_are_spelled_as_in_the_training_file(rentals):
    answer = predicted(rentals[0], as_csv(ROWS, list(COLUMNS)))
    assert sorted(answer)[1:] == sorted(f"probability_{label}" for label in LABELS)
    chosen = np.array(list(answer)[1:])[answer.iloc[:, 1:].to_numpy().argmax(axis=1)]
    assert ("probability_" + answer["prediction"]).tolist() == chosen.tolist()


def test_a_bad_cell_is_named_to_the_client(rentals):
    from mlflow import MlflowException

    with pytest.raises(MlflowException, match="'rooms' holds numbers, but has 'two'"):
        post(rentals[1], as_csv([["Full", "two", *ROWS[0][2:]]], list(COLUMNS)), "text/csv")


def test_what_pandas_cannot_tell_apart_is_kept_as_text_or_refused():
    from mlflow import MlflowException

    header = ["code", "cover", "label"]
    rows = [[LABELS[i % 4], ["None", "", "Full"][i % 3], "ab"[i % 5 > 2]] for i in range(60)]
    run, model = exported(Path.cwd(), rows, header, "train.steps=0", "data.categories=code")
    text = as_csv([row for row in rows if row[1] == "Full"], header)
    assert_same(post(model, text, "text/csv"), predicted(run, text))

    text = as_csv(rows, header)
    with pytest.raises(MlflowException, match="keep_default_na=False"):
        post(model, text, "text/csv")
    strings = pd.read_csv(io.StringIO(text), dtype=str, keep_default_na=False)
    assert_same(post(model, as_json(strings), "application/json"), predicted(run, text))
