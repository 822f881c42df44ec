"""A run's checkpoints only go back into code that computes what it did."""

import sys

import numpy as np
import pytest

import runner
from bench import small_data
from runner.config.overrides import parse
from support import Launcher, cli, write

FILES = {
    "parts.py": "def gain():\n    return 2.0\n",
    "net.py": """
import keras
import parts

def build(input_shape, outputs):
    x = inputs = keras.Input(input_shape)
    x = keras.layers.Dense(6, activation="relu", kernel_initializer="he_normal")(x * parts.gain())
    x = keras.layers.Dropout(0.1)(x)
    return keras.Model(inputs, keras.layers.Dense(outputs)(x))
""",
    "own_loss.py": """
import keras

def loss(y, logits):
    return 1.0 * keras.losses.sparse_categorical_crossentropy(y, logits, from_logits=True)
""",
    "conf/loss/own.yaml": "_target_: own_loss.loss\n",
}
SETTINGS = "model=file model.path=net.py loss=own compile=eager average.decay=0.5 train.steps=6"
# Whether a best checkpoint between these is written would depend on the clock.
SETTINGS += " checkpoint.every=3 eval.every=3"


@pytest.fixture
def run(train):
    for name, text in FILES.items():
        write(name, text)
    return train(*small_data(), *SETTINGS.split(), "name=run")


def edit(file, old, new):
    """As a new process would find it."""
    assert old in FILES[file]
    write(file, FILES[file].replace(old, new) + "# Edited, and so of another size.\n")
    for module in ("net", "parts", "own_loss"):
        sys.modules.pop(module, None)


@pytest.mark.parametrize("change", [("net.py", '"relu"', '"sigmoid"'), ("parts.py", "2.0", "2.2")])
def test_a_model_that_computes_something_else_is_refused_everywhere(run, change):
    before = run.summary
    edit(*change)
    for words in (
        "export run --output m.keras",
        "evaluate run",
        "resume run train.steps=9",
        "fork run --step 3",
    ):
        result = cli(*words.split())
        assert result.code == 2
        assert "no longer computes" in result.err and change[0] in result.err
    with pytest.raises(runner.ConfigError, match="no longer computes"):
        runner.load(run, "last")
    assert run.summary == before


@pytest.mark.parametrize("change", [("net.py", "0.1", "0.6"), ("own_loss.py", "1.0", "3.0")])
def test_an_edit_that_only_changes_training_is_refused_on_resume_alone(run, change):
    x = np.ones((1, 4))
    expected = runner.load(run)(x)
    edit(*change)
    np.testing.assert_array_equal(runner.load(run)(x), expected)
    with pytest.raises(runner.ConfigError, match=f"Step 4 now gives .*{change[0]}"):
        Launcher().resume(run, parse(["train.steps=9"]))
    assert cli("fork", "run", "--step", 3).code == 0


def test_an_edit_that_changes_no_result_is_accepted(run, train):
    whole = train(*small_data(), *SETTINGS.split(), "train.steps=9").summary["weights_sha256"]
    edit("net.py", "he_normal", "zeros")
    Launcher().resume(run, parse(["train.steps=9"]))
    assert run.summary["weights_sha256"] == whole


def test_fine_tuning_refuses_an_edited_model_both_at_its_start_and_later(run, train):
    tuning = (*small_data(), "model=pretrained", "model.path=run", "compile=eager", "train.steps=1")
    edit("net.py", "he_normal", "zeros")
    tuned = train(*tuning)
    edit("net.py", '"relu"', '"sigmoid"')
    for words in (("train", "tracking=none", *tuning), ("resume", tuned.dir, "train.steps=2")):
        result = cli(*words)
        assert result.code == 2 and "no longer computes" in result.err and "net.py" in result.err
    with pytest.raises(runner.ConfigError, match="no longer computes"):
        runner.load(tuned)
