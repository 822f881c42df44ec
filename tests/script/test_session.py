import json
import shutil
import sys
from pathlib import Path

import keras
import numpy as np
import pytest

import runner
from runner.runs.run import Run
from support import cli, store, write

START = """\
import os, signal, sys
import keras, numpy as np

x = np.random.normal(size=(32, 2)).astype("float32")
y = x @ [[1.0], [-2.0]]

def build(rate=0.1):
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(rate), "mse")
    return model

def fit(model, epochs=2, **more):
    return model.fit(x, y, batch_size=8, epochs=epochs, verbose=0, **more)
"""
# The second stage draws its first weights and its noise after the first has drawn too.
STAGES = """
import helper, tensorflow as tf

class Draws(keras.callbacks.Callback):
    def on_epoch_end(self, epoch, logs):
        np.random.normal()
        tf.random.normal(())
        if os.environ.get("STOP_AT") == f"{stage} {epoch}":
            signal.raise_signal(signal.SIGINT)

x = x + np.random.default_rng().normal()
for stage in (1, 2):
    model = build(helper.RATE)
    y = y + np.random.normal(size=y.shape) + tf.random.normal(()).numpy()
    saving = keras.callbacks.ModelCheckpoint("best.keras", save_best_only=True)
    history = fit(model, 3, callbacks=[saving, Draws()], validation_split=0.25)
    model.load_weights(saving.filepath)
    print(stage, history.history, model.get_weights())
"""


def train(body, *overrides, start=START):
    write("train.py", start + body)
    return cli("train", "script=train.py", "name=run", "tracking=none", *overrides)


def test_a_script_sees_what_it_would_under_python_and_changes_nothing_of_ours():
    write("src/yaml.py", "OWN = True")
    write(
        "src/go.py",
        START
        + "import json, yaml, __main__\nfit(build(), 1)\n"
        + "policy = keras.config.dtype_policy().name\n"
        + "print(json.dumps([__name__, __file__, sys.argv, yaml.OWN, __main__.x is x, policy]))",
    )
    before = sys.argv, sys.modules["__main__"], sys.modules["yaml"], keras.Model.fit
    words = "args.rate=1e-3", "args.id=007", "args.a.b-c=x,y", "args.no=null", "argv=[in.csv,-v]"
    result = cli("train", "script=src/go.py", "precision=mixed_bfloat16", "tracking=none", *words)
    argv = ["src/go.py", "in.csv", "-v", "--rate=1e-3", "--id=007", "--a.b-c=x,y"]
    file = str(Path("src/go.py").absolute())
    assert json.loads(result.out) == ["__main__", file, argv, True, True, "mixed_bfloat16"]
    assert (sys.argv, sys.modules["__main__"], sys.modules["yaml"], keras.Model.fit) == before
    assert keras.config.dtype_policy().name == "float32"


def test_the_seed_and_the_overrides_give_the_weights_of_plain_keras(capsys):
    body = "model = build()\nfit(model, shuffle=False)\nnp.save('w.npy', model.get_weights()[0])"
    write("train.py", START + body)
    overrides = "seed=3", "optimizer.momentum=0.5", "clip=value", "clip.threshold=0.3"
    run = runner.train(["script=train.py", "tracking=none", *overrides])
    assert (run.summary["status"], run.config["optimizer"]["momentum"]) == ("finished", 0.5)
    ours = np.load("w.npy")
    keras.utils.set_random_seed(3)
    exec((START + body).replace("SGD(rate)", "SGD(rate, 0.5, clipvalue=0.3)"), {})
    np.testing.assert_allclose(ours, np.load("w.npy"), atol=1e-6)


@pytest.mark.parametrize(
    ("text", "overrides", "code", "said"),
    [
        (None, [], 2, "Can't read the script train.py"),
        ("def f(:", [], 2, "line 1"),
        ("print(1)", [], 2, "without calling Model.fit"),
        ("import sys; sys.exit()", [], 2, "without calling Model.fit"),
        ("import sys; sys.exit(7)", [], 7, "exited with 7"),
        ("import sys; sys.exit('no data')", [], 1, "no data"),
        ("\n1 / 0", [], 1, 'train.py", line 2'),
        ("import argparse; argparse.ArgumentParser().parse_args()", ["args.a=true"], 2, "[--a]"),
        ("", ["other.py"], 2, "script=other.py"),
        ("", ["model=cnn"], 2, "model can't act"),
        (START + "try: fit(build())\nexcept Exception: pass", ["optimizer.rho=0.1"], 2, "no rho"),
    ],
)
def test_a_script_that_trains_nothing_says_why_and_leaves_no_run(text, overrides, code, said):
    if text is not None:
        write("train.py", text)
    result = cli("train", "script=train.py", "tracking=none", *overrides)
    assert (result.code, said in result.err) == (code, True), result.err
    assert "runner/script" not in result.err
    assert not list(Path().glob("outputs/*"))


@pytest.mark.parametrize(("code", "status"), [(0, "interrupted"), (7, "failed")])
def test_an_exit_in_the_middle_of_a_fit_keeps_its_code(code, status):
    leave = f"keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: sys.exit({code}))"
    result = train(f"fit(build(), callbacks=[{leave}])", "compile=eager")
    assert (result.code, Run("outputs/run").summary["status"]) == (code, status)


def test_a_crash_after_the_fit_fails_the_run_until_that_code_is_mended():
    body = "fit(build())\nprint('sum', {})"
    assert train(body.format("1 / 0")).code == 1
    run = Run("outputs/run")
    assert (run.summary["status"], run.summary["reason"][:17]) == ("failed", "ZeroDivisionError")
    trace = {file: file.stat().st_mtime_ns for file in run.dir.glob("trace/*")}
    assert train(body.format("x.size")).out == "sum 64\n"
    assert run.summary["status"] == "finished"
    assert trace == {file: file.stat().st_mtime_ns for file in run.dir.glob("trace/*")}
    assert "x.size" in (run.dir / "artifacts/code/train.py").read_text()


@pytest.mark.slow
def test_two_stages_stopped_in_each_resume_to_the_same_end_unless_edited(monkeypatch):
    write("helper.py", "RATE = 0.1\nDB_PASSWORD = 'hunter22'")
    unbroken = train(STAGES, "name=unbroken")
    for stop in ("1 1", "2 0"):
        monkeypatch.setenv("STOP_AT", stop)
        sys.modules.pop("helper")
        assert train(STAGES).code == 130
    monkeypatch.delenv("STOP_AT")
    run = Run("outputs/run")
    assert [one.summary["status"] for one in (*run.earlier(), run)] == ["finished", "interrupted"]
    assert (run.dir / "artifacts/code/helper.py").read_text() == 'RATE = 0.1\nDB_PASSWORD = "***"'

    def resume(script):
        sys.modules.pop("helper")
        write("train.py", START + script)
        return cli("resume", "run")

    refused = resume(STAGES.replace("np.random.normal()\n", "np.random.normal(size=2)\n"))
    assert (refused.code, "edited, in train.py" in refused.err) == (2, True)
    assert run.summary["status"] == "interrupted"
    assert "another config" in train(STAGES, "seed=1").err
    assert "can't change" in cli("resume", "run", "train.epochs=9").err
    assert resume("# A comment.\n" + STAGES).out == unbroken.out
    assert run.summary["weights_sha256"] == Run("outputs/unbroken").summary["weights_sha256"]


@pytest.mark.slow
@pytest.mark.usefixtures("uploads_in_process")
def test_earlier_runs_are_children_of_the_last_and_figures_are_artifacts():
    body = """
os.environ["KERAS_BACKEND"] = "jax"
import matplotlib, matplotlib.pyplot as plt
matplotlib.use("TkAgg")
first, second = build(), build(0.01)
for model in (first, second, first):
    plt.plot(fit(model).history["loss"])
    plt.show()
plt.plot([1, 2])
plt.savefig("own.png")
plt.clf()
plt.bar([1], [2])
plt.waitforbuttonpress()
"""
    result = train(body, "tracking=mlflow")
    assert (result.code, result.err.count("KERAS_BACKEND=jax too late")) == (0, 1)
    top = Run("outputs/run")
    assert [run.summary["step"] for run in (*top.earlier(), top)] == [16, 8]
    assert len(list(top.dir.rglob("figures/*.png"))) == 5
    assert "run/earlier/1" in cli("runs").out
    client, runs = store()
    child, parent = sorted(runs, key=lambda run: run.data.params["optimizer.learning_rate"])[::-1]
    assert child.data.tags["mlflow.parentRunId"] == parent.info.run_id
    assert (child.info.run_name, parent.info.run_name) == ("run earlier/1", "run")
    assert {child.info.status, parent.info.status} == {"FINISHED"}
    assert len(client.list_artifacts(parent.info.run_id, "figures")) == 4


@pytest.mark.slow
@pytest.mark.usefixtures("uploads_in_process")
def test_resuming_a_finished_script_sends_mlflow_what_it_lacks():
    assert train("fit(build(), 1)").code == 0
    assert cli("resume", "run", "tracking=mlflow").code == 0
    assert [run.info.status for run in store()[1]] == ["FINISHED"]


def test_a_run_that_was_killed_while_it_moved_is_moved_again():
    body = "fit(build())\nfit(build(float(open('rate').read())))"
    assert train(body).code == 1
    Path("outputs/run/earlier/1").mkdir(parents=True)
    shutil.move("outputs/run/checkpoints", "outputs/run/earlier/1")
    write("rate", "0.01")
    assert train(body).code == 0
    assert Run("outputs/run/earlier/1").checkpoint("last").step == 8


def test_a_hand_written_step_given_to_runner_fit_is_the_scripts_too():
    body = """
import runner, tensorflow as tf
net, sgd = build(), keras.optimizers.SGD(0.1)
def step():
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(net(x) ** 2)
    sgd.apply(tape.gradient(loss, net.weights), net.weights)
    return loss
own = ["clip=norm", "clip.threshold=5"]
runner.fit(step, steps_per_epoch=3, state={"net": net, "sgd": sgd}, overrides=own, verbose=0)
"""
    assert train(body, "clip.threshold=2", "clip=norm").code == 0
    assert [path.name for path in Path("outputs").iterdir()] == ["run"]
    assert Run("outputs/run").config["clip"]["threshold"] == 2
