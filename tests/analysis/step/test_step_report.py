import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from runner.analysis.step.analyse import analyse_step
from runner.config.overrides import parse
from runner.errors import ConfigError
from runner.store.files import to_json
from support import write

LINEAR = [
    "data=npz",
    "data.path=line.npz",
    "data.normalize=false",
    "data.val_fraction=0",
    "model.hidden=[]",
    "optimizer=sgd",
    "checkpoint.every=1",
    "checkpoint.keep=99",
    "train.steps=6",
]


def line(count=2000, features=8, noise=2.0):
    random = np.random.default_rng(0)
    x, slope = random.normal(size=(count, features)), np.full(features, 0.3)
    return x, x @ slope + noise * random.normal(size=count), slope


def weights(run, step):
    state = run.checkpoints.read(step).state
    return state["model/weights/head/kernel"][:, 0], state["model/weights/head/bias"][0]


@pytest.mark.slow
@pytest.mark.parametrize(
    "how",
    [
        "compile=graph",
        pytest.param("compile=xla", marks=pytest.mark.exhaustive),
        pytest.param(
            "train.batch_size=16 train.accumulate=2 strategy=mirrored strategy.replicas=2",
            marks=pytest.mark.exhaustive,
        ),
    ],
)
def test_layers_terms_and_examples_agree_with_numpy(train, analyse, contents, how):
    x, y, _ = line()
    weight = np.linspace(0.5, 2, len(x))
    np.savez("line.npz", x_train=x, y_train=y, w_train=weight)
    run = train(
        *LINEAR, "loss=[mse,mae]", "penalties=[l2]", "penalties.l2.weight=0.1", *how.split()
    )
    kernel, bias = weights(run, 4)
    run.checkpoints.file(4).unlink()
    before = contents(run)
    found = json.loads(to_json(analyse(run, 5).to_json()))
    assert contents(run) == before
    assert (found["replay"]["reproduced"], found["replay"]["from_step"]) == (True, 3)

    rows = [example["row"] for example in found["examples"]]
    inputs, share = np.c_[x[rows], np.ones(32)], weight[rows] / (32 * weight.mean())
    error = x[rows] @ kernel + bias - y[rows]
    each = (2 * error + np.sign(error))[:, None] * inputs
    norms = [example["grad_norm"] for example in found["examples"]]
    np.testing.assert_allclose(norms, 32 * share * np.linalg.norm(each, axis=1), rtol=1e-4)
    assert norms == sorted(norms, reverse=True)

    role = found["roles"]["model"]
    terms = {term["name"]: term for term in role["terms"]}
    assert terms["mse"]["grad_norm"] == pytest.approx(
        np.linalg.norm(2 * error * share @ inputs), 1e-4
    )
    assert terms["mae"]["value"] == pytest.approx(share @ np.abs(error), 1e-4)
    assert terms["l2"]["grad_norm"] == pytest.approx(2 * np.sqrt(0.1 * terms["l2"]["value"]), 1e-4)
    layers = {layer["path"]: layer["grad_norm"] for layer in role["layers"]}
    of_kernel = (share @ each)[:-1] + 0.2 * kernel
    assert layers["head/kernel"] == pytest.approx(np.linalg.norm(of_kernel), 1e-4)
    assert role["grad_norm"] == pytest.approx(run.trace()["grad/norm"][4], 1e-5)


@pytest.mark.exhaustive
@pytest.mark.parametrize("noise", [0.5, 6.0])
def test_the_noise_scale_matches_the_closed_form(train, launcher, noise):
    """With d inputs of N(0, 1), the bias among them, and an error e in the weights, |G|² = 4|e|²
    and tr Σ = 4((d + 1)|e|² + dσ²) less 8 times the square of the bias's error."""
    x, y, slope = line(100_000, noise=noise)
    np.savez("line.npz", x_train=x, y_train=y)
    run = train(*LINEAR, "compile=graph")
    kernel, bias = weights(run, 2)
    error = np.sum((kernel - slope) ** 2) + bias**2
    exact = (10 * error + 9 * noise**2 - 2 * bias**2) / error
    found = analyse_step(run, 3, cache=launcher.cache).noise["model"]
    assert (found.batches, found.value) == (200, pytest.approx(exact, rel=0.2))


@pytest.mark.slow
def test_with_dropout_under_xla_it_is_the_very_step_that_ran(train, analyse):
    x, y, _ = line()
    np.savez("line.npz", x_train=x, y_train=y)
    run = train(*LINEAR, "model.hidden=[8]", "model.dropout=0.5", "compile=xla")
    report, row = analyse(run, 4).roles["model"], run.trace().iloc[3]
    assert (report.loss, report.grad_norm) == pytest.approx(
        tuple(row[["train/loss", "grad/norm"]]), 1e-5
    )
    assert np.mean([example.loss for example in report.examples]) == pytest.approx(
        report.loss, 1e-5
    )


DRAWING_TASK = """
import keras, runner, tensorflow as tf

class Drawing(runner.Task):
    metrics = {"loss": "min"}

    def __init__(self, context):
        self.model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
        self.roles = {"model": runner.Role(self.model)}

    def collect(self, step, seed):
        return (), step + 100

    def step(self, inputs, step, key, updaters):
        batch = runner.Batch.without_rows(tf.random.normal((4, 2)), tf.ones(4))
        loss = lambda batch, key: {"size": self.model(batch.data)[:, 0] ** 2}
        updaters["model"].update(loss, batch, step, key)

    def evaluate(self, split):
        return {}
"""


def test_what_a_task_draws_in_its_step_is_drawn_again(train, analyse):
    write("drawing.py", DRAWING_TASK)
    write("conf/task/drawing.yaml", "_target_: drawing.Drawing")
    run = train("task=drawing", "train.steps=3", "compile=eager")
    assert analyse(run, 2).roles["model"].loss == pytest.approx(run.trace()["train/loss"][1], 1e-5)


@pytest.mark.exhaustive
def test_one_corrupt_row_among_5000_is_named_by_its_line(train, analyse):
    x, y, _ = line(5000, 3, noise=0.1)
    y[3210] *= 1000
    lines = ["a,b,c,y", *(",".join(f"{v:.4f}" for v in row) for row in np.c_[x, y])]
    write("my data.csv", "\n".join([*lines[:10], "", *lines[10:]]))
    table = ["data=csv", "data.path=my data.csv", "data.target=y", "data.val_fraction=0"]
    run = train(*table, "model.hidden=[8]", "train.epochs=1", "compile=graph")
    trace = run.trace()
    found = analyse(run, int(trace["step"][trace["grad/norm"].idxmax()]))
    assert found.to_json()["examples"][0]["row"] == 3210
    assert "line 3,213 of my data.csv" in found.text()


def test_an_image_is_named_by_its_file(train, analyse):
    for index in range(12):
        Path(folder := f"pets/{'cats' if index % 2 else 'dogs'}").mkdir(parents=True, exist_ok=True)
        Image.new("L", (4, 4), 255 if index == 7 else 1).save(f"{folder}/{index}.png")
    run = train(
        "data=images",
        "data.path=pets",
        "data.val_fraction=0",
        "model.hidden=[]",
        "train.steps=2",
        "train.batch_size=12",
        "compile=eager",
    )
    assert analyse(run, 1).roles["model"].examples[0].source == "pets/cats/7.png"


@pytest.mark.slow
def test_a_line_of_text_is_named_by_its_file_and_weighed_by_its_tokens(train, analyse):
    write("poems/a.txt", "ab\n\nba\n")
    write("poems/b.txt", "ab\n\n\naaaaaaaaaaaa\nba\n")
    text = ["task=sequence", "data.path=poems", "data.val_fraction=0", "train.batch_size=8"]
    run = train(*text, "model=gru", "model.hidden=[4]", "train.steps=1", "compile=eager")
    first, *others = analyse(run, 1).roles["model"].examples
    assert first.source == "line 4 of poems/b.txt"
    assert len(others) == 4 and "line 3 of poems/a.txt" in [each.source for each in others]


@pytest.mark.exhaustive
def test_an_overflow_is_traced_to_its_layer_and_its_row(train, analyse):
    x, y, _ = line(32)
    x[5] = 6e4
    np.savez("line.npz", x_train=x, y_train=y)
    half = [
        "precision=mixed_float16",
        "model.hidden=[16]",
        "model.batch_norm=true",
        "compile=graph",
    ]
    report = analyse(train(*LINEAR, *half), 1).roles["model"]
    assert (report.nonfinite.where, report.nonfinite.name.split("/")[-1]) == ("forward", "dense")
    assert [e.row for e in report.examples if not np.isfinite(e.grad_norm)] == [5]
    assert report.examples[0].row == 5


@pytest.mark.slow
def test_an_overflow_of_the_loss_scale_is_told_from_a_real_one(train, analyse):
    scaled = ["precision=mixed_float16", "precision.loss_scale=16777216"]
    found = analyse(train("model.hidden=[8]", *scaled, "train.steps=2", "compile=eager"), 1)
    assert found.roles["model"].nonfinite.where == "backward"
    assert "finite without the loss scale of 1.67772e+07" in found.text()
    assert ", skipped" in found.text()


def test_steps_that_the_run_did_not_take_and_changed_data_are_refused(train, analyse):
    x, y, _ = line()
    np.savez("line.npz", x_train=x, y_train=y)
    run = train(*LINEAR, "compile=eager")
    for step in (0, 7):
        with pytest.raises(ConfigError, match="from 1 to 6"):
            analyse(run, step)
    with pytest.raises(ConfigError, match=r"compile can't change\. Use `runner fork`"):
        analyse_step(run, 2, parse(["compile=xla"]))
    Path("line.npz").rename("moved.npz")
    assert analyse_step(run, 2, parse(["data.path=moved.npz"])).reproduction.reproduced
    np.savez("line.npz", x_train=x, y_train=-y)
    with pytest.raises(ConfigError, match="The data has changed"):
        analyse(run, 2)
