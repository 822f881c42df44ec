import textwrap

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy.special import log_softmax
from trials import refusal, resumed, sha, trained

import runner
from runner import own_code
from runner.data import own_streams
from runner.experiment import data
from support import cli, request, write

START = """\
import numpy as np
import pandas as pd
import tensorflow as tf
X = np.random.default_rng(0).normal(size=(60, 3)).astype("float32")
Y = (X[:, 0] > 0).astype("int64")
slices = tf.data.Dataset.from_tensor_slices
"""
X = np.random.default_rng(0).normal(size=(60, 3)).astype("float32")
Y = (X[:, 0] > 0).astype("int64")
TWO_WAY = """\
import keras
from keras import layers
def build(input_shape, outputs, named=True):
    inputs = {name: keras.Input(shape, name=name) for name, shape in input_shape.items()}
    town = layers.Flatten()(layers.Embedding(5, 4)(inputs["town"]))
    x = layers.Dense(16, "tanh")(layers.Concatenate()([inputs["size"], town]))
    weight = layers.Dense(outputs["weight"], name="weight")(x)
    kind = layers.Dense(outputs["kind"], "softmax", name="kind")(x)
    if named:
        return keras.Model(inputs, {"weight": weight, "kind": kind})
    return keras.Model(list(inputs.values())[::-1], [weight, kind])
"""
TOWN = np.arange(60) % 5
TWO_WAY_DATA = """
x = {"size": X, "town": np.arange(60) % 5}
y = {"weight": 900 + 100 * X[:, 1], "kind": np.where(x["town"] < 2, "flat", "house")}
return {"train": slices((x, y)).batch(7), "val": (x, y)}
"""
BOTH = ("data=mine", "model=file", "model.path=net.py")


def function(body, name="mine"):
    lines = textwrap.indent(textwrap.dedent(body), "    ")
    write(f"{name}.py", f"{START}def load(path=None):\n{lines}\n")
    write(f"conf/data/{name}.yaml", f"_target_: {name}.load\npath: null")


def loaded(body, project, *overrides):
    function(body)
    own_code.search_in(project)
    return data.load(request("data=mine", *overrides).config)


@pytest.mark.parametrize(
    "result",
    [
        "X, Y",
        "{'train': (X.tolist(), Y.tolist(), np.ones(60)), 'val': None}",
        "{'x_train': pd.DataFrame(X), 'y_train': pd.Series(Y)}",
        "tf.constant(X), tf.constant(Y)",
        "slices((X, Y))",
        "{'train': slices((X, Y)).batch(7).prefetch(1)}",
        "slices((X, Y)).batch(3, drop_remainder=True)",
        "slices((X, Y)).batch(7).unbatch()",
        "slices((X, np.eye(2)[Y]))",
        "zip(X, Y)",
        "zip(X[:, None], Y[:, None])",
        "tf.data.Dataset.from_generator(lambda: [(X[:9], Y[:9]), (X[9:], Y[9:])], "
        "output_signature=(tf.TensorSpec((None, 3)), tf.TensorSpec((None,), 'int64')))",
    ],
)
def test_arrays_frames_and_datasets_batched_or_not_give_the_same_examples(result, project):
    train = loaded(f"return {result}", project, "data.val_fraction=0").splits["train"]
    np.testing.assert_array_equal(train.x, X)
    np.testing.assert_array_equal(train.y, Y)


def test_an_example_with_as_many_targets_as_inputs_is_not_taken_for_a_batch(project):
    spec = loaded("return slices((X, X))", project).spec
    assert (spec.input_shape, spec.outputs) == ((3,), 3)


@pytest.mark.parametrize("result", ["X, pd.Series(names)", "slices((X, names))"])
def test_text_labels_stay_text(result, project):
    body = f"names = np.where(Y, '007', 'été').tolist()\nreturn {result}"
    assert loaded(body, project).spec.classes == ["007", "été"]


def test_tfrecords_that_are_read_at_once_resume_exactly_until_they_change(monkeypatch):
    def record(count):
        with tf.io.TFRecordWriter("a.tfrecord") as writer:
            for x, y in zip(X[:count], Y, strict=False):
                example = tf.train.Example()
                example.features.feature["x"].float_list.value.extend(x)
                example.features.feature["y"].int64_list.value.append(y)
                writer.write(example.SerializeToString())

    record(60)
    function("""
        feature = tf.io.FixedLenFeature
        parts = {"x": feature([3], "float32"), "y": feature([], "int64")}
        rows = tf.data.TFRecordDataset(path).map(lambda r: tf.io.parse_single_example(r, parts))
        return rows.map(lambda row: (row["x"], row["y"])).shuffle(100).batch(8)""")
    mine = ("data=mine", "data.path=a.tfrecord", "model.hidden=[]", "compile=graph")
    mine += ("data.read_ahead=all",)
    whole = trained(*mine, steps=40)
    monkeypatch.setattr(own_streams, "_ON_DEVICE_BYTES", 100)
    assert data.load(request(*mine).config).splits["train"].streamed
    run = resumed(trained(*mine, steps=19), "train.steps=40")
    assert sha(run) == sha(whole)
    assert run.summary["metrics"]["val/loss"] == whole.summary["metrics"]["val/loss"]

    record(50)
    result = cli("resume", run.dir, "train.steps=50")
    assert result.code == 2
    assert "x_train was 60 examples of shape (3,)" in result.err
    assert "is now 50 examples" in result.err
    assert "absent" in refusal("data=mine", "data.path=absent")


@pytest.mark.parametrize(
    ("result", "says"),
    [
        ("None", "mine.load returned NoneType"),
        ("(X, Y), (X, Y)", "splits without names"),
        ("{'train': (X, Y), 'validation': (X, Y)}", "Did you mean val?"),
        ("{'test': (X, Y)}", "no training data"),
        ("{'train': X}", "lacks y_train"),
        ("{'train': 3}", "isn't (x, y)"),
        ("{'train': ((X, X), Y)}", "one flat dictionary"),
        ("{'image/raw': X}, Y", "'image/raw'"),
        ("{'a': X, 'b': X[1:]}, Y", "x_train[a] has 60 examples but x_train[b] has 59"),
        ("{'train': ({'a': X}, Y), 'val': ({'b': X}, Y)}", "same entries"),
        ("[[1, 2], [3]], [0, 1]", "rows of one shape"),
        ("X, pd.Series(['a', None] * 30)", "y_train is not an array"),
        ("{'a': X}, Y", "model=file"),
        ("((X, Y[1:]) for _ in range(2))", "a row for each example"),
        ("zip(X, X)", "may be a batch or not"),
        ("zip(X, np.eye(2)[Y])", "batch of one"),
        ("((X, X[:, :n]) for n in (2, 3))", "Pad the targets"),
        ("slices((X, Y)).take(0)", "is empty"),
        ("slices(X)", "lacks y_train"),
        ("slices((X.astype(str), Y))", "x_train holds text"),
        ("slices((X / 0, Y))", "x_train has an infinite value"),
        ("slices((X, Y)).map(lambda x, y: (x[: y + 1], y))", "shapes vary"),
        ("slices((tf.ragged.constant([[[1], []], [[2], [3]]]), [0, 1]))", "ragged"),
    ],
)
@pytest.mark.filterwarnings("ignore:divide by zero")
def test_what_cannot_be_trained_on_is_refused(result, says):
    function(f"return {result}")
    assert says in refusal("data=mine")


def test_dictionaries_of_inputs_and_targets_get_a_loss_for_each_output():
    function(TWO_WAY_DATA)
    write("net.py", TWO_WAY)
    run = resumed(
        trained(*BOTH, "optimizer.learning_rate=0.02", "compile=graph", steps=100),
        "train.steps=200",
    )

    runner.load(run, "last").save("a.keras")
    answers = keras.saving.load_model("a.keras")({"size": X, "town": TOWN[:, None]})
    errors = np.asarray(answers["weight"])[:, 0] - (900 + 100 * X[:, 1])
    surprise = -log_softmax(answers["kind"], axis=1)[np.arange(60), (TOWN >= 2).astype(int)]
    found = run.summary["metrics"]
    assert found["val/kind/accuracy"] == 1
    assert found["val/weight/rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)), rel=1e-3)
    assert found["val/weight/rmse"] < 10
    both = surprise.mean() + np.mean(errors**2) / np.var(100 * X[:, 1])
    assert found["val/loss"] == pytest.approx(both, rel=1e-3)
    terms = found["train/kind/cross_entropy"] + found["train/weight/mse"]
    assert found["train/loss"] == pytest.approx(terms, rel=1e-5)


def test_each_output_can_have_its_own_loss_and_weight_and_lists_are_matched_by_name():
    function(TWO_WAY_DATA)
    write("net.py", TWO_WAY)
    terms = ("loss=sum", "loss.terms.weight=mae", "loss.terms.kind=cross_entropy")
    pieces = (
        "train.batch_size=16",
        "train.accumulate=2",
        "strategy=mirrored",
        "strategy.replicas=2",
    )
    plain = trained(*BOTH, *terms, *pieces, "compile=graph", steps=1).trace()
    other = ("loss.terms.weight.weight=3", "+model.named=false", "compile=eager")
    heavy = trained(*BOTH, *terms, *other, "checkpoint.metric=val/kind/accuracy", steps=1).trace()
    for term, factor in (("train/weight/mae", 3), ("train/kind/cross_entropy", 1)):
        assert heavy[term][0] == pytest.approx(factor * plain[term][0], rel=1e-5)
    assert "Give each output one" in refusal(*BOTH, *terms[:2])
    assert "For the output kind" in refusal(*BOTH, "loss=mse")


@pytest.mark.parametrize(
    ("result", "says"),
    [
        ("{'size': X, 'town': Y, 'age': Y}, {'weight': X, 'kind': Y}", "takes size, town"),
        ("{'size': X, 'town': Y}, {'weight': X, 'kind': Y, 'age': Y}", "outputs weight, kind"),
    ],
)
def test_names_that_the_model_and_the_data_do_not_share_are_refused(result, says):
    function(f"return {result}")
    write("net.py", TWO_WAY.replace("input_shape.items()", "list(input_shape.items())[:2]"))
    assert says in refusal(*BOTH)
