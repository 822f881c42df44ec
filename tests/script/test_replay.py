"""`diagnose --step` and `fork` on the run of a script."""

import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest

import runner
from runner.runs.run import Run
from support import cli, store, write

START = """\
import keras, numpy as np, tensorflow as tf

x = np.random.default_rng(0).normal(size=({rows}, 4)).astype("float32")
y = x @ np.float32([[1], [-2], [3], [0]])

def build(*hidden, optimizer=None):
    model = keras.Sequential([keras.Input((4,)), *hidden, keras.layers.Dense(1)])
    model.compile(optimizer or keras.optimizers.Adam(0.01), "mse")
    return model
"""
FORMS = {
    "arrays": "x, y, validation_split=0.1",
    "sparse": "tf.sparse.from_dense(x), y",
    "stream": "tf.data.Dataset.from_tensor_slices((x, y)).batch(32), shuffle=False",
}
STAGES = """
first = build()
first.fit(x, y, batch_size=8, verbose=0)
second = build(keras.layers.Dense(4), keras.layers.Dropout(0.1))
keep = [keras.callbacks.ModelCheckpoint(f"{SHARED}/a.keras")]
keep += [keras.callbacks.CSVLogger(f"{SHARED}/log.csv"), keras.callbacks.CSVLogger("log.csv")]
for epochs in (1, 3):
    second.fit(x, y, batch_size=8, epochs=epochs, verbose=0, callbacks=keep, validation_split=0.2)
print("the end")
second.save("last.keras")
"""


def train(body, *overrides, rows=40):
    write("train.py", START.format(rows=rows) + f"SHARED = {str(Path.cwd())!r}\n" + body)
    result = cli("train", "script=train.py", "name=run", "tracking=none", *overrides)
    assert result.code in (0, 3), result.err
    return Run("outputs/run")


def diagnosis(run, *words):
    result = cli("diagnose", run.dir, "--json", *words)
    assert result.code == 0, result.err
    return json.loads(result.out)


def fork(origin, step, *overrides, name="fork"):
    result = cli("fork", origin.dir, "--step", step, f"name={name}", *overrides)
    assert result.code == 0, result.err
    return Run(f"outputs/{name}")


def files(*left_out):
    paths = (path for path in Path().rglob("*") if path.is_file())
    return {path: path.read_bytes() for path in paths if not str(path).startswith(left_out)}


def more(*values):
    return pytest.param(*values, marks=pytest.mark.exhaustive)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("form", "damage"),
    [
        ("stream", "x[3210, 1] = np.nan"),
        more("arrays", "y[3210] = 1e5"),
        more("arrays", "x[3210, 1] = np.nan"),
        more("sparse", "x[3210] *= 1e4"),
        more("stream", "x[3210] *= 1e4"),
    ],
)
def test_one_corrupt_row_among_5000_is_found_and_named(form, damage):
    model = "build(keras.layers.Dense(8, 'relu'))"
    run = train(f"{damage}\n{model}.fit({FORMS[form]}, epochs=2, verbose=0)", rows=5000)
    report = diagnosis(run, "--step", diagnosis(run)["findings"][0]["step"])
    worst, second, *_ = report["examples"]
    assert (report["replay"]["reproduced"], worst["row"]) == (True, 3210)
    assert second["grad_norm"] < (worst["grad_norm"] or np.inf) / 100
    if form == "stream":
        assert worst["source"].startswith("index 10 of batch 101 in epoch ")
    if "nan" in damage:
        assert report["roles"]["optimizer"]["nonfinite"]["where"] == "batch"


def test_the_norms_of_a_step_are_those_of_the_closed_form():
    body = "model = build()\nmodel.set_weights([np.zeros((4, 1)), np.zeros(1)])\n"
    report = diagnosis(train(body + "model.fit(x, y, batch_size=8, verbose=0)"), "--step", 1)
    x = np.random.default_rng(0).normal(size=(40, 4))[[one["row"] for one in report["examples"]]]
    each = -2 * (x @ [[1], [-2], [3], [0]]) * np.c_[x, np.ones(8)]
    norms = [one["grad_norm"] for one in report["examples"]]
    assert norms == pytest.approx(np.linalg.norm(each, axis=1), rel=1e-4)
    kernel, bias = (one["grad_norm"] for one in report["roles"]["optimizer"]["layers"])
    mean = each.mean(axis=0)
    assert (kernel, bias) == pytest.approx((np.linalg.norm(mean[:4]), abs(mean[4])), rel=1e-4)


@pytest.mark.slow
def test_a_replay_changes_no_file_and_a_fork_goes_on_with_its_overrides(uploads_in_process):
    run = train(STAGES)
    before = files()
    result = cli("diagnose", "run", "--step", 11)
    assert "reproduced every recorded loss and norm" in result.out
    assert ("the end" in result.out + result.err, files()) == (False, before)

    frozen = fork(run, 8, "optimizer.learning_rate=0", "tracking=mlflow")
    assert files("outputs/fork", "outputs/mlflow", "outputs/.mlflow.db") == before
    trace = frozen.trace()
    assert trace["train/loss"][:9].equals(run.trace()["train/loss"][:9])
    assert list(trace["lr"] > 0) == [True] * 8 + [False] * 8
    assert (frozen.dir / "files/last.keras").exists()
    assert len(store()[1]) == 2

    write("train.py", Path("train.py").read_text().replace("Dense(4)", "Dense(5)"))
    result = cli("diagnose", "run", "--step", 11)
    assert (result.code, "outputs/run/artifacts/code" in result.err) == (2, True)
    assert "must come to the same fit" in cli("fork", "run", "--step", 1, "args.width=2").err


@pytest.mark.exhaustive
def test_a_fork_without_overrides_ends_as_its_origin_from_any_run_of_the_script():
    run = train(STAGES)
    weights = run.summary["weights_sha256"]
    assert fork(run.earlier()[0], 0, name="early").summary["weights_sha256"] == weights
    late = fork(run, 4, name="late")
    assert late.summary["weights_sha256"] == weights
    assert diagnosis(late, "--step", 7)["replay"]["reproduced"]


@pytest.mark.exhaustive
def test_a_fork_that_was_stopped_resumes_without_its_origin():
    run = train("build().fit(x, y, batch_size=8, epochs=3, verbose=0)")
    weights, stopped = run.summary["weights_sha256"], fork(run, 7, "train.max_time=0.001")
    assert stopped.summary["status"] == "interrupted"
    shutil.rmtree(run.dir)
    assert cli("resume", "fork", "train.max_time=null").code == 0
    assert stopped.summary["weights_sha256"] == weights


@pytest.mark.exhaustive
def test_forks_with_another_optimizer_match_keras_and_can_be_swept_and_lengthened():
    body = "build().fit(x, y, batch_size=8, epochs={}, shuffle=False, verbose=0)"
    run = train(body.format(1), "checkpoint.every=1")
    assert "would have no effect" in cli("fork", "run", "--step", 5, "clip=norm").err
    words = "-m", "optimizer=sgd", "optimizer.learning_rate=0.1,0.01", "train.epochs=2"
    fork(run, 5, *words)
    x = np.random.default_rng(0).normal(size=(40, 4)).astype("float32")
    for job, rate in (("0000", 0.1), ("0001", 0.01)):
        model = runner.load(run)
        model.compile(keras.optimizers.SGD(rate), "mse")
        model.fit(x, x @ [[1], [-2], [3], [0]], batch_size=8, shuffle=False, verbose=0)
        np.testing.assert_allclose(runner.load(f"fork/{job}")(x), model(x), atol=1e-5)
