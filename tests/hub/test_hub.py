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
from PIL import Image
from scipy.special import log_softmax

import runner
from runner import ConfigError
from runner.config import flatten
from runner.data.image_files import read_image
from runner.data.tokens import rows_of
from runner.deploy.mlflow_model import PENDING
from runner.deploy.word_pieces import WordPieces
from runner.experiment import hub
from runner.nn import lora
from runner.nn.hub import trimmed
from support import cli, interrupted_at, request, write

TABLE = ["data=csv", "data.path=m.csv", "data.target=kind", "model=hub", "model.name=bert"]
HEAD = "model/weights/head"
ELSEWHERE = """
import importlib.util, json, sys
sys.path += sys.argv[1:]
assert not importlib.util.find_spec("runner")
sys.modules["keras_hub"] = None
import mlflow, pandas as pd, tensorflow as tf
frame, saved = pd.read_csv("m.csv"), tf.saved_model.load("saved")
raw = {"message": tf.constant(frame["message"].tolist()), "size": tf.constant(frame["size"])}
served = mlflow.pyfunc.load_model("served").predict(frame).iloc[:, 1:].to_numpy()
print(json.dumps([saved.predict_text(raw)["probabilities"].numpy().tolist(), served.tolist()]))
"""


@pytest.fixture
def messages():
    random = np.random.RandomState(0)
    words = {"junk": ["Win", "cash!", "frees"], "real": ["lunch", "late", "café"]}
    rows = [
        (kind, " ".join(random.choice(own, random.randint(4, 9))), random.normal())
        for kind, own in words.items()
        for _ in range(20)
    ]
    pd.DataFrame(rows, columns=["kind", "message", "size"]).to_csv("m.csv", index=False)


def predicted(source, file="m.csv"):
    result = cli("predict", source, file, "--output", "out.csv")
    assert result.code == 0, result.err
    return pd.read_csv("out.csv", keep_default_na=False)


class TestDefaults:
    @staticmethod
    def flat(*overrides):
        return flatten(request("model=hub", "model.name=any", *overrides).config)

    def test_they_suit_what_trains(self):
        whole, head = self.flat(), self.flat("model.freeze=true")
        assert whole["optimizer.learning_rate"] < 1e-4 < head["optimizer.learning_rate"]
        assert (whole["train.epochs"], head["train.epochs"]) == ("auto", None)
        assert self.flat("task=sequence")["optimizer.learning_rate"] < 1e-4

    def test_what_is_typed_beats_them(self):
        flat = self.flat("optimizer.learning_rate=1e-3", "train.steps=2000", "schedule=constant")
        assert (flat["optimizer.learning_rate"], flat["train.epochs"]) == (1e-3, None)
        assert (flat["schedule"], flat["schedule.warmup"]) == ("constant", 0)
        assert self.flat("optimizer=sgd")["optimizer.learning_rate"] == 0.01
        assert self.flat("schedule.warmup=3")["schedule"] == "polynomial"

    def test_a_preset_beats_them_even_with_the_usual_values(self):
        preset = "defaults: [{override /schedule: constant}]\noptimizer: {learning_rate: 1.0e-3}"
        write("conf/experiment/mine.yaml", f"# @package _global_\n{preset}\ntrain: {{steps: 2000}}")
        flat = self.flat("experiment=mine")
        assert (flat["optimizer.learning_rate"], flat["schedule"]) == (1e-3, "constant")
        assert flat["train.epochs"] is None


class TestRefusals:
    def test_a_missing_extra(self, monkeypatch):
        monkeypatch.setattr(hub, "_PACKAGES", ("not_installed",))
        assert "tape-runner[hub]" in cli("train", *TABLE).err

    @pytest.mark.parametrize(
        ("changes", "overrides", "words"),
        [
            ({"model_type": "t5", "auto_map": {"AutoModel": "own.Model"}}, [], "architecture t5"),
            ({"position_embedding_type": "relative_key"}, [], "sets position_embedding_type"),
            ({}, ["model.name=./no/such/folder"], "no folder or public model"),
            ({}, ["model.revision=other"], "have the revision sha256-"),
            ({}, ["data.text=none"], "Name it in data.text"),
            ({}, ["model.lora=2", "model.freeze=true"], "Choose one"),
        ],
    )
    def test_one_line_names_the_cause(self, bert, messages, changes, overrides, words):
        file = Path("bert/config.json")
        file.write_text(json.dumps(json.loads(file.read_text()) | changes))
        with pytest.raises(ConfigError, match=words):
            runner.train([*TABLE[: -1 if "model.name" in str(overrides) else None], *overrides])

    def test_a_model_for_other_data(self, bert):
        assert "takes text" in cli("train", "model=hub", "model.name=bert").err
        assert "no causal" in cli("train", "model=hub", "model.name=bert", "task=sequence").err


def test_a_batch_is_cut_to_its_longest_text_in_steps_of_eight():
    ids = np.where(np.arange(64) < np.array([[3], [11]]), 0, -1)
    assert (trimmed(ids).shape, trimmed(ids[:1]).shape) == ((2, 16), (1, 8))


def test_an_image_is_resized_and_cropped_at_its_middle():
    Image.fromarray(np.tile(np.arange(0, 200, 10, np.uint8), (10, 1))).save("wide.png")
    fit = {"resample": 0, "crop": 0.4}
    assert read_image("wide.png", (4, 4, 1), fit=fit)[0, :, 0].tolist() == [80, 90, 100, 110]


def test_a_convolutions_adapter_is_merged_into_its_kernel():
    model = keras.Sequential([keras.Input((3, 3, 2)), layer := keras.layers.Conv2D(4, 3)])
    kernel, x = layer.kernel.numpy(), np.random.default_rng(0).normal(size=(1, 3, 3, 2))
    lora.adapt(model, 2)
    assert [weight.name for weight in model.trainable_weights] == ["lora_a", "lora_b"]
    layer.lora_b.assign(np.ones((2, 4)))
    expected = x.ravel() @ (kernel.reshape(18, 4) + layer.lora_a.numpy() @ np.ones((2, 4)))
    np.testing.assert_allclose(np.ravel(model(x)), expected, atol=1e-5)
    lora.merge(model)
    assert len(model.weights) == 2
    np.testing.assert_allclose(np.ravel(model(x)), expected, atol=1e-5)


@pytest.mark.slow
def test_the_tokenizer_of_an_export_gives_the_publishers_ids(bert):
    encoding = hub.record({"name": "bert", "revision": None})["text"] | {"length": 8}
    texts = ["", "WINS cash!", "CAFÉ東京.\tcall\u00a0la\u200bte", "cashx wins", "win" + "s" * 99]
    texts += ["free " * 20]
    assert rows_of(texts, encoding)[1].tolist() == [2, 5, 11, 6, 4, 3, -1, -1]
    ids_of = tf.function(WordPieces(encoding), input_signature=[tf.TensorSpec([None], tf.string)])
    for some in (texts, texts[:1]):
        np.testing.assert_array_equal(ids_of(some), rows_of(some, encoding))


@pytest.mark.slow
def test_a_frozen_body_gives_the_published_features_which_training_is_fed(bert, train, launcher):
    write("texts/junk.txt", "win cash\ncash! free\nfree win win\nwins\ncash")
    write("texts/real.txt", "lunch\nlate lunch\ncall late\ncall\n" + "late " * 12)
    words = "data=text", "data.path=texts", "model=hub", "model.name=bert", "model.freeze=true"
    run = train(*words, "train.steps=60", "optimizer.learning_rate=0.1")
    body = runner.load(run.dir).get_layer("hub").get_layer("body")
    data = launcher.cache.data(run.config).splits["train"]
    expected = [bert.features(row[row >= 0].astype(int)) for row in data.x]
    np.testing.assert_allclose(body(data.x), expected, atol=1e-5)
    fed = launcher.cache.assemble(run.config).loop.task.context.splits["train"].x
    np.testing.assert_allclose(fed, expected, atol=1e-5)
    state = run.checkpoint("best").state
    logits = bert.features([2, 5, 6, 3]) @ state[f"{HEAD}/kernel"] + state[f"{HEAD}/bias"]
    answer = predicted(run.dir, "texts/junk.txt").iloc[0, 2:].astype(float)
    np.testing.assert_allclose(answer, np.exp(log_softmax(logits)), atol=1e-5)


@pytest.mark.slow
def test_adapters_and_the_head_alone_train_and_all_goes_on_without_the_hub(
    bert, messages, train, launcher
):
    words = [*TABLE, "model.lora=2", "train.steps=20", "eval.every=10", "log.every=10"]
    whole, stopped = train(*words), interrupted_at(launcher, 10, *words)
    first, last = (whole.checkpoint(step).state for step in (0, 20))
    moved = {k for k in first if "/weights/" in k and not np.array_equal(first[k], last[k])}
    parts = ("query/lora_a", "query/lora_b", "value/lora_a", "value/lora_b", "head/kernel")
    assert {"/".join(name.split("/")[-2:]) for name in moved} == {*parts, "head/bias"}
    with np.load(whole.checkpoints.file(20)) as file:
        assert {name for name in file if "/weights/" in name} == moved
    assert whole.config["model"]["revision"].startswith("sha256-")

    shutil.rmtree("bert")
    resumed = launcher.resume(stopped)
    assert resumed.summary["weights_sha256"] == whole.summary["weights_sha256"]


@pytest.mark.exhaustive
def test_exports_take_raw_text_without_this_package(bert, messages, train):
    run = train(*TABLE, "model.lora=2", "train.steps=20", "optimizer.learning_rate=0.05")
    expected = predicted(run.dir).iloc[:, 1:]
    assert "would not load" in cli("export", run.dir, "--output", "m.keras").err
    assert "predict_text" in cli("export", run.dir, "--output", "saved").out
    assert not [v for v in tf.saved_model.load("saved").variables if "lora" in v.name]
    np.testing.assert_allclose(predicted("saved").iloc[:, 1:], expected, atol=1e-6)
    assert cli("export", run.dir, "--output", "served", "--format", "mlflow").code == 0
    assert "tokenizers==" in Path("served/requirements.txt").read_text()
    command = [sys.executable, "-I", "-S", "-c", ELSEWHERE, *site.getsitepackages()]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    np.testing.assert_allclose(json.loads(done.stdout), [expected] * 2, atol=1e-6)


@pytest.mark.exhaustive
def test_the_model_that_a_run_leaves_for_mlflow_has_its_adapters_merged(bert, messages, launcher):
    words = "model.lora=2", "train.steps=5", "optimizer.learning_rate=0.05"
    run = launcher.train(request(*TABLE, *words))
    left = tf.saved_model.load(str(run.dir / PENDING / "model")).variables
    best = run.checkpoint("best").state
    query = next(name for name in best if name.endswith("query/lora_a")).removesuffix("lora_a")
    kernel, a, b = (best[query + name] for name in ("kernel", "lora_a", "lora_b"))
    merged = kernel + (a @ b).reshape(kernel.shape)
    assert not np.allclose(merged, kernel, atol=1e-4)
    assert any(v.shape == merged.shape and np.allclose(v, merged, atol=1e-6) for v in left)
    assert not [v.name for v in left if "lora" in v.name]


@pytest.mark.exhaustive
def test_mlflow_takes_image_files_where_the_model_says_how_to_resize_them(train):
    import mlflow

    pixels = np.random.default_rng(0).integers(0, 256, (10, 8, 16, 3), np.uint8)
    files = [Path(f"photos/{i // 5}/{i}.png") for i in range(10)]
    for file, image in zip(files, pixels, strict=True):
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(file)
    run = train("data=images", "data.path=photos", "data.size=4", "train.steps=0")
    spec = json.loads((run.dir / "data.json").read_text())
    spec["encoding"]["fit"] = {"resample": 0, "crop": 0.5}
    (run.dir / "data.json").write_text(json.dumps(spec))
    assert cli("export", run.dir, "--output", "served", "--format", "mlflow").code == 0
    answer = mlflow.pyfunc.load_model("served").predict([file.read_bytes() for file in files])
    middles = pixels[:, 2:6, 6:10].astype(np.float32)
    expected = np.exp(log_softmax(runner.load(run.dir)(middles), 1))
    np.testing.assert_allclose(answer.iloc[:, 1:], expected, atol=1e-5)


@pytest.mark.slow
def test_a_language_model_scores_every_token_as_published_and_then_learns(gpt2, train):
    write("train.txt", "a b !\nb ! a c !\nc\n")
    write("val.txt", "a ! b !\n!\n")
    data = "task=sequence", "data.path=train.txt", "data.val_path=val.txt"
    model = "model=hub", "model.name=gpt2", "model.lora=2", "optimizer.learning_rate=0.05"
    run = train(*data, *model, "train.steps=20", "eval.every=20")
    # The token `!` has the id 0, which is no padding here.
    losses = [
        -log_softmax(gpt2.logits(ids[:-1]), 1)[range(len(ids) - 1), ids[1:]]
        for ids in ([4, 1, 0, 2, 0, 4], [4, 0, 4])
    ]
    Path("gpt2/config.json").unlink()  # The run has its own copy.
    before = json.loads(cli("evaluate", run.dir, "--checkpoint", 0, "--json").out)
    assert before["val/loss"] == pytest.approx(np.concatenate(losses).mean(), rel=1e-5)
    assert run.summary["metrics"]["val/loss"] < before["val/loss"]
    assert len(next(run.dir.glob("artifacts/text/*")).read_text().splitlines()) == 4
