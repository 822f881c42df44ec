"""The key `callbacks`, against `Model.fit` and across a resume."""

from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
import yaml
from against_fit import RATE, given, stack
from trials import refusal, resumed, sha, trained

import runner
from support import cli, write

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(12, 3)).astype(np.float32)
Y = X[:, :1] * 2
# Validation gets worse as training succeeds, so that patience runs out.
DATA = {"train": (X, Y), "val": (X, -Y)}
RAW = "data.normalize=false"


def halved(epoch, rate):
    return rate / 2 if epoch == 1 else rate


def theirs(folder):
    callbacks = keras.callbacks
    return [
        callbacks.LearningRateScheduler(halved),
        callbacks.ReduceLROnPlateau(patience=2, factor=0.5),
        callbacks.EarlyStopping(patience=4, restore_best_weights=True),
        callbacks.ModelCheckpoint(f"{folder}/last.keras"),
        callbacks.CSVLogger(f"{folder}/log.csv"),
    ]


def ours(folder):
    """The same as a preset."""
    entries = {
        "LearningRateScheduler": {
            "schedule": {"_target_": f"{__name__}.halved", "_partial_": True}
        },
        "ReduceLROnPlateau": {"patience": 2, "factor": 0.5},
        "EarlyStopping": {"monitor": "val/loss", "patience": 4, "restore_best_weights": True},
        "ModelCheckpoint": {"filepath": f"{folder}/last.keras"},
        "CSVLogger": {"filename": f"{folder}/log.csv"},
    }
    nodes = {name: {"_target_": f"keras.callbacks.{name}", **v} for name, v in entries.items()}
    text = yaml.safe_dump({"callbacks": nodes}, sort_keys=False)
    write(f"conf/experiment/{folder}.yaml", f"# @package _global_\n{text}")
    Path(folder).mkdir()
    return f"experiment={folder}"


def test_kerass_callbacks_do_what_they_do_in_fit():
    made = []

    def make(*shapes):
        made.extend([model := stack()(*shapes), model.get_weights()])
        return model

    words = (*given(make, DATA), RAW, "optimizer=sgd", f"optimizer.learning_rate={RATE}")
    run = trained(*words, ours("ours"), steps=20)
    model, first = made
    model.set_weights(first)
    model.compile(keras.optimizers.SGD(RATE), "mse", run_eagerly=True)
    Path("theirs").mkdir()
    model.fit(X, Y, validation_data=DATA["val"], epochs=20, callbacks=theirs("theirs"), verbose=0)

    found, expected = (pd.read_csv(f"{folder}/log.csv") for folder in ("ours", "theirs"))
    assert len(expected) == run.summary["step"] == 5
    pd.testing.assert_frame_equal(found[expected.columns], expected, rtol=1e-5)
    np.testing.assert_allclose(runner.load(run, "last")(X), model(X), rtol=1e-5)
    assert run.summary["metrics"]["val/loss"] == pytest.approx(expected["val_loss"][0], rel=1e-5)
    saved = [keras.saving.load_model(f"{folder}/last.keras")(X) for folder in ("ours", "theirs")]
    np.testing.assert_allclose(*saved, rtol=1e-5)


def test_a_resume_in_the_middle_of_an_epoch_and_a_replay_are_exact():
    words = (*given(stack(), DATA), RAW, "train.batch_size=4", "checkpoint.every=100")
    whole = trained(*words, ours("whole"), steps=40)
    parts = resumed(trained(*words, ours("parts"), steps=10), "train.steps=40")
    assert (sha(parts), parts.summary["step"]) == (sha(whole), 15)
    np.testing.assert_array_equal(parts.trace()["lr"], whole.trace()["lr"])
    log = Path("whole/log.csv").read_text()
    assert Path("parts/log.csv").read_text() == log

    report = cli("diagnose", whole.dir, "--step", 14, "--json")
    assert '"reproduced": true' in report.out
    assert Path("whole/log.csv").read_text() == log


@pytest.mark.exhaustive
def test_a_fork_keeps_the_rate_that_a_callback_set_unless_given_another():
    schedule = f"{{_target_:{__name__}.halved,_partial_:true}}"
    entry = f"callbacks.rate={{_target_:keras.callbacks.LearningRateScheduler,schedule:{schedule}}}"
    run = trained(*given(stack(), DATA), entry, steps=3)
    for name, change, rate in [("a", "seed=1", 5e-4), ("b", "optimizer.learning_rate=0.1", 0.1)]:
        assert cli("fork", run.dir, "--step", 3, "train.steps=4", f"name={name}", change).code == 0
        assert runner.Run(f"outputs/{name}").trace()["lr"].iloc[-1] == pytest.approx(rate)


class Hooks(keras.callbacks.Callback):
    seen = ()

    def on_train_batch_end(self, batch, logs):
        Hooks.seen += (batch,)

    def on_epoch_end(self, epoch, logs):
        Hooks.seen += (f"epoch {epoch}",)


class Halt(runner.Callback):
    def __init__(self, every):
        self.every = every

    def on_due(self, trainer):
        trainer.stop.request("finished", "enough")


def test_own_callbacks_of_both_kinds_are_called(monkeypatch):
    monkeypatch.setattr(Hooks, "seen", ())
    words = [f"callbacks.{name}._target_={__name__}.{name}" for name in ("Hooks", "Halt")]
    run = trained(*given(stack(), DATA), *words, "callbacks.Halt.every=3", "train.batch_size=6")
    assert (run.summary["reason"], Hooks.seen) == ("enough", (0, 1, "epoch 0", 0, "epoch 1"))


@pytest.mark.parametrize(
    ("entry", "says"),
    [
        ("{patience:3}", "_target_"),
        ("{_target_:keras.callbacks.EarlyStopping,patients:3}", "patients"),
        ("{_target_:keras.callbacks.EarlyStopping,monitor:val_los}", "Did you mean val_loss?"),
        ("{_target_:keras.callbacks.BackupAndRestore,backup_dir:b}", "resumes"),
        ("{_target_:keras.layers.ReLU}", "must give a keras.callbacks.Callback"),
    ],
)
def test_a_callback_that_cannot_work_is_refused(entry, says):
    assert says in refusal(*given(stack(), DATA), f"callbacks.a={entry}")
