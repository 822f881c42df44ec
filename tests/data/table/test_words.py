import unicodedata

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from sklearn.feature_extraction.text import TfidfVectorizer

from runner import ConfigError
from runner.data.table import encoder
from runner.experiment import data as data_builder
from runner.experiment.load import load_task
from runner.experiment.origin import stored_spec
from support import cli, request

WORDS = {"junk": ["Win", "prize!", "cash", "free"], "real": ["lunch", "Ärger", "don't", "call"]}


@pytest.fixture
def messages():
    random = np.random.RandomState(0)
    rows = [
        (kind, " ".join(random.choice([*own, "the", "now"], 6)), random.normal())
        for kind, own in WORDS.items()
        for _ in range(30)
    ]
    frame = pd.DataFrame(rows, columns=["kind", "message", "size"])
    frame.to_csv("m.csv", index=False)
    return frame


def load(*overrides):
    words = "data=csv", "data.path=m.csv", "data.target=kind"
    return data_builder.load(request(*words, *overrides).config)


def test_the_features_are_tf_idf_of_the_training_rows_beside_the_other_columns(messages):
    data = load()
    train, val = (messages.message[data.splits[name].row] for name in ("train", "val"))
    peer = TfidfVectorizer(binary=True, smooth_idf=False, preprocessor=lambda t: t.replace("'", ""))
    expected = peer.fit(train).transform(val).toarray()
    x = data.splits["val"].x
    np.testing.assert_allclose(np.sort(x[:, 1:]), np.sort(expected), atol=1e-6)
    assert np.corrcoef(x[:, 0], messages["size"][data.splits["val"].row])[0, 1] > 0.9999


@pytest.mark.parametrize(
    "retyped",
    [
        lambda text: unicodedata.normalize("NFD", text),
        lambda text: text.replace(" ", "\u00a0", 2),
        lambda text: f"“{text}”…".replace("'", "’"),
        lambda text: text.replace("lunch", "lun\u00adch").upper(),
        str.lower,
    ],
    ids=["accents apart", "no-break spaces", "curly quotes", "soft hyphens and capitals", "small"],
)
def test_how_a_text_was_typed_changes_no_word(messages, retyped):
    clean = load()
    messages.loc[::2, "message"] = messages.message[::2].map(retyped)
    messages.to_csv("m.csv", index=False)
    for name, split in load().splits.items():
        np.testing.assert_array_equal(split.x, clean.splits[name].x)


def test_copies_of_a_text_stay_on_one_side(messages):
    (both := pd.concat([messages, messages[:25]])).to_csv("m.csv", index=False)
    train, val = ({*both.message.iloc[s.row]} for s in load("data.exclude=size").splits.values())
    assert val and not train & val


def test_a_text_can_be_left_out_and_one_without_common_words_is_refused(messages):
    assert load("data.text=none").spec.encoding["left_out"] == {"message": "free text"}
    with pytest.raises(ConfigError, match="'size', where no word"):
        load("data.text=size")


@pytest.mark.slow
def test_it_trains_with_defaults_and_its_export_reads_raw_text_alike(messages, train):
    messages.loc[40:49, "message"] += " a\u00a0lunch don’t now\u00a0call"
    messages.to_csv("m.csv", index=False)
    run = train(
        "data=csv", "data.path=m.csv", "data.target=kind", "train.steps=100", "compile=graph"
    )
    assert run.summary["best"]["metrics"]["val/accuracy"] == 1
    texts = ["WIN, win\tcash?", "", "nothing known", "Ärger ärger DON'T", "a\u00a0lunch call"]
    texts += ["don’t", "ÄRGER now\u00a0call"]
    pd.DataFrame({"kind": "real", "message": texts, "size": 0.5}).to_csv("new.csv", index=False)
    encoding = stored_spec(run).encoding
    split, _ = encoder.examples(encoder.open_like("new.csv", encoding), encoding)
    expected = tf.nn.softmax(load_task(run).model(split.x))

    assert cli("export", run.dir, "--output", "m.keras").code == 0
    raw = {"message": tf.constant(texts), "size": tf.constant([0.5] * 7, "float64")}
    exported = tf.nn.softmax(keras.saving.load_model("m.keras")(raw))
    np.testing.assert_allclose(exported, expected, atol=1e-6)
    assert cli("predict", run.dir, "new.csv", "--output", "out.csv").code == 0
    np.testing.assert_allclose(pd.read_csv("out.csv").iloc[:, 1:], expected, atol=1e-6)
