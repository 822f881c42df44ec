import textwrap
import traceback

import keras
import numpy as np
import pytest
from scipy.special import log_softmax
from trials import refusal, resumed, sha, trained

import runner
from support import cli, process, write

FILE = ("model=file", "model.path=net.py:build", "compile=graph")
NPZ = ("data=npz", "data.path=a.npz")
X = np.random.default_rng(0).normal(size=(40, 4)).astype(np.float32)
HEAD = "import keras\nimport tensorflow as tf\nfrom keras import layers\n"
SUBCLASS = """
class Net(keras.Model):
    def __init__(self, outputs, ending):
        super().__init__()
        self.dense, self.ending = layers.Dense(outputs), ending

    def call(self, x):
        return self.ending(self.dense(x))
"""


def builder(body, file="net.py", options=""):
    lines = textwrap.indent(f"x = keras.Input(input_shape)\n{textwrap.dedent(body)}", "    ")
    write(file, f"{HEAD}{SUBCLASS}\ndef build(input_shape, outputs{options}):\n{lines}\n")


def linear_run(ending, number, *overrides):
    builder(f"return {ending}", f"net{number}.py")
    return trained(
        *NPZ, "model=file", f"model.path=net{number}.py", "compile=eager", *overrides, steps=2
    )


def test_init_writes_a_project_that_learns_and_never_overwrites(project, monkeypatch):
    assert "cd 'my project'" in cli("init", "my project").out
    monkeypatch.chdir(project / "my project")
    assert trained("experiment=mine", steps=1500).summary["metrics"]["val/accuracy"] > 0.95
    assert "model=mine" in cli("list", "model").out
    write("my_model.py", "edited")
    again = cli("init")
    assert (again.code, (project / "my project/my_model.py").read_text()) == (2, "edited")


def test_init_leaves_an_existing_readme_alone(project):
    write("README.md", "mine")
    assert cli("init").code == 0
    assert (project / "README.md").read_text() == "mine"
    assert cli("init", "README.md/inside").code == 2


def test_a_file_is_enough_with_options_neighbours_and_any_name():
    write("my code/sizes.py", "FACTOR = 2")
    body = """
        import sizes
        return keras.Sequential(
            [x, layers.Flatten(), layers.Dense(width * sizes.FACTOR), layers.Dense(outputs)]
        )"""
    builder(body, "my code/json.py", ", width=1")
    run = trained("model=file", "model.path=my code/json.py:build", "+model.width=3", steps=0)
    assert [w.shape for w in runner.load(run).weights] == [(64, 6), (6,), (6, 10), (10,)]


def test_a_conf_folder_can_name_a_module_in_a_models_package():
    builder("return keras.Model(x, layers.Dense(outputs)(layers.Flatten()(x)))", "models/mine.py")
    write("conf/model/mine.yaml", "_target_: models.mine.build")
    assert runner.load(trained("model=mine", steps=0)).count_params() == 650


def test_a_run_resumes_after_its_whole_project_has_moved(project, monkeypatch):
    builder("return keras.Model(x, layers.Dense(outputs)(layers.Flatten()(x)))", "old/net.py")
    monkeypatch.chdir("old")
    run = trained(*FILE, "name=a", steps=0)
    monkeypatch.chdir((project / "old").rename(project / "new"))
    assert resumed(runner.Run(f"outputs/{run.dir.name}"), "train.steps=2").summary["step"] == 2


def test_a_final_softmax_trains_as_its_logits_would_wherever_it_stands():
    np.savez("a.npz", x_train=X * 100, y_train=np.arange(40) % 3)
    dense = "layers.Dense(outputs)"
    endings = [
        f"keras.Model(x, {dense}(x))",
        "keras.Model(x, layers.Dense(outputs, 'softmax')(x))",
        f"keras.Sequential([{dense}, layers.Activation('softmax')])",
        f"keras.Sequential([x, {dense}, layers.Softmax()])",
        f"keras.Model(x, keras.ops.softmax({dense}(x)))",
        "keras.Model(x, keras.Sequential([layers.Dense(outputs, 'softmax')])(x))",
    ]
    # Unscaled, the errors are so bad that a probability would be exactly 0.
    runs = [linear_run(ending, i, "data.normalize=false") for i, ending in enumerate(endings)]
    assert len({sha(run) for run in runs}) == 1
    for run in runs[1:]:
        runner.load(run).save("a.keras")
        answers = keras.saving.load_model("a.keras")(X)
        np.testing.assert_array_equal(answers, runner.load(runs[0])(X))


def test_a_softmax_hidden_in_a_subclass_is_not_applied_twice():
    np.savez("a.npz", x_train=X, y_train=np.arange(40) % 3)
    endings = ["Net(outputs, tf.identity)", "Net(outputs, tf.nn.softmax)"]
    plain, soft = (linear_run(ending, i) for i, ending in enumerate(endings))
    np.testing.assert_allclose(soft.trace()["train/loss"], plain.trace()["train/loss"], rtol=1e-5)
    expected = log_softmax(runner.load(plain, "last")(X), axis=1)
    np.testing.assert_allclose(runner.load(soft, "last")(X), expected, atol=1e-5)


def test_a_final_sigmoid_is_taken_off_for_yes_or_no():
    np.savez("a.npz", x_train=X, y_train=X[:, 0] > 0)
    endings = [f"keras.Model(x, layers.Dense(1, {name})(x))" for name in (None, "'sigmoid'")]
    endings.append("Net(1, tf.sigmoid)")
    runs = [linear_run(e, i, "loss=binary_cross_entropy") for i, e in enumerate(endings)]
    for run in runs[1:]:
        np.testing.assert_allclose(runner.load(run)(X), runner.load(runs[0])(X), atol=1e-5)
    pairs = runner.load(linear_run(endings[1], 1))(X)
    np.testing.assert_allclose(np.diff(pairs), runner.load(runs[0])(X), atol=1e-5)


def test_a_bounded_activation_answers_in_the_users_units_and_so_can_reach_low_targets():
    np.savez("a.npz", x_train=X, y_train=1 / (1 + np.exp(-X[:, 0])))
    builder("return keras.Model(x, layers.Dense(1, 'sigmoid')(x))")
    run = trained(*NPZ, *FILE, "optimizer.learning_rate=0.05", steps=200)
    assert run.summary["metrics"]["val/r2"] > 0.99


@pytest.mark.parametrize("start", ["x,", "keras.Input(input_shape, dtype='int32'),", ""])
def test_ids_reach_an_embedding_unscaled(start):
    ids = np.arange(200) % 50
    np.savez("a.npz", x_train=ids, y_train=ids % 2)
    builder(f"return keras.Sequential([{start} layers.Embedding(50, outputs)])")
    quick = ("optimizer.learning_rate=0.5", "train.batch_size=200", "compile=eager")
    run = trained(*NPZ, *FILE, *quick, "data.val_fraction=0", steps=2)
    assert (np.argmax(runner.load(run)(ids[:, None]), axis=1) == ids % 2).all()


@pytest.mark.as_shipped
def test_augmentation_layers_in_a_model_resume_exactly():
    builder("""
        y = layers.GaussianNoise(0.1)(layers.RandomFlip()(x))
        return keras.Model(x, layers.Dense(outputs)(layers.Flatten()(y)))""")
    assert sha(resumed(trained(*FILE, steps=3), "train.steps=6")) == sha(trained(*FILE))


@pytest.mark.parametrize(
    ("body", "override", "says"),
    [
        ("pass", "model.path=absent.py:build", "There is no Python file"),
        ("pass", "model.path=net.py:biuld", "Did you mean build?"),
        ("pass", "+model.depth=2", "net.py:build takes no depth"),
        ("pass", "model.depth=2", "write +model.depth="),
        ("pass", "seed=0", "returned NoneType"),
        ("return keras.Model(x, layers.Dense(3)(layers.Flatten()(x)))", "seed=0", "needs (10,)"),
        ("return keras.Sequential([keras.Input((5,)), layers.Dense(10)])", "seed=0", "shape (5,)"),
        ("return keras.Model(x, [layers.Dense(1)(x), layers.Dense(1)(x)])", "seed=0", "one target"),
        (
            "return keras.Model(x, layers.Dense(outputs, 'softmax')(layers.Flatten()(x)))",
            "loss=mse",
            "ends in softmax",
        ),
    ],
)
def test_a_model_that_does_not_fit_is_refused(body, override, says):
    builder(body)
    assert says in refusal(*FILE, override)


def test_an_option_that_was_not_given_is_asked_for():
    builder("pass", options=", width")
    assert "'width'" in refusal(*FILE)
    write("mine.py", "def focal(y, logits, sample_weight, gamma): pass")
    write("conf/loss/mine.yaml", "_target_: mine.focal")
    assert "'gamma'" in refusal("loss=mine")


@pytest.mark.parametrize(
    ("file", "code", "override"),
    [
        ("net.py", "import absent_library", "model=file model.path=net.py"),
        ("net.py", "def build(shape, outputs): int('x')", "model=file model.path=net.py"),
        ("mine.py", "def f(): open('absent')", "data=mine"),
        ("mine.py", "def f(y, logits): return 1 / 0", "loss=mine"),
    ],
)
def test_an_error_in_the_users_code_keeps_its_own_traceback(file, code, override, project):
    write(file, code)
    for group in ("data", "loss"):
        write(f"conf/{group}/mine.yaml", "_target_: mine.f")
    with pytest.raises((ImportError, ValueError, OSError, ZeroDivisionError)) as caught:
        trained(*override.split())
    assert traceback.extract_tb(caught.tb)[-1].filename == str(project / file)
    assert not (project / "outputs").exists()


@pytest.mark.slow
def test_the_command_shows_the_line_of_the_users_layer_that_failed():
    builder("return Net(outputs, lambda y: y + undefined_name)")
    result = process("train", "tracking=none", *FILE)
    assert result.code == 1
    assert "undefined_name" in result.err
    assert 'net.py", line' in result.err


@pytest.mark.parametrize(
    "choice",
    [
        "_target_: mine.scaled\nfactor: 0.5\nweight: 2",
        "_target_: keras.losses.SparseCategoricalCrossentropy",
        "_target_: keras.losses.sparse_categorical_crossentropy",
    ],
)
def test_a_users_loss_and_kerass_own_are_given_logits(choice):
    write(
        "mine.py",
        f"{HEAD}def scaled(y, logits, factor):\n"
        "    return factor * tf.nn.sparse_softmax_cross_entropy_with_logits(y, logits)",
    )
    write("conf/loss/mine.yaml", choice)
    ours, theirs = (trained(f"loss={k}", "compile=eager", steps=2) for k in ("mine", "auto"))
    np.testing.assert_allclose(ours.trace()["train/loss"], theirs.trace()["train/loss"], rtol=1e-5)


def test_a_loss_that_takes_the_mean_of_the_batch_is_refused():
    write("mine.py", f"{HEAD}def mean(y, logits): return tf.reduce_mean(logits)")
    write("conf/loss/mine.yaml", "_target_: mine.mean")
    assert "one value for each example" in refusal("loss=mine")


def test_idle_layers_do_not_hide_a_softmax():
    np.savez("a.npz", x_train=X * 100, y_train=np.arange(40) % 3)
    soft, cast = "layers.Dense(outputs, 'softmax')", "layers.Activation('linear', dtype='float32')"
    endings = [
        "keras.Model(x, layers.Dense(outputs)(x))",
        f"keras.Model(x, {cast}({soft}(x)))",
        f"keras.Sequential([x, {soft}, layers.Identity(), layers.Dropout(0.0)])",
        f"keras.Sequential([x, layers.Dense(outputs), layers.Softmax(), {cast}])",
    ]
    runs = [linear_run(ending, i, "data.normalize=false") for i, ending in enumerate(endings)]
    for run in runs[1:]:
        np.testing.assert_array_equal(runner.load(run, "last")(X), runner.load(runs[0], "last")(X))


@pytest.mark.parametrize(
    ("ending", "loss", "name"),
    [
        ("keras.Model(x, layers.Dense(outputs, 'sigmoid')(x))", "auto", "sigmoid"),
        ("keras.Sequential([x, layers.Dense(outputs), layers.ReLU()])", "auto", "relu"),
        ("Net(outputs, tf.tanh)", "binary_cross_entropy", "tanh"),
    ],
)
def test_an_activation_that_bounds_the_logits_is_refused(ending, loss, name):
    np.savez("a.npz", x_train=X, y_train=np.arange(40) % 2)
    builder(f"return {ending}")
    assert f"ends in {name}, and the loss needs logits" in refusal(*NPZ, *FILE, f"loss={loss}")


def test_a_final_relu_learns_large_targets():
    np.savez("a.npz", x_train=X, y_train=X[:, 0] * 1e5 + 5e5)
    builder("return keras.Model(x, layers.Dense(1, 'relu', bias_initializer='ones')(x))")
    run = trained(*NPZ, *FILE, "optimizer.learning_rate=0.1", steps=300)
    assert run.summary["metrics"]["val/r2"] > 0.99
    np.testing.assert_allclose(runner.load(run)(X)[:, 0], X[:, 0] * 1e5 + 5e5, rtol=0.05)


@pytest.mark.parametrize(
    "net",
    [
        "keras.Model(x, layers.Embedding(1000, outputs)(layers.Flatten()(x)))",
        "Ids(outputs)",
    ],
)
def test_ids_are_never_rounded_by_mixed_precision(net):
    ids = np.arange(600, 664)[:, None]
    np.savez("a.npz", x_train=ids, y_train=ids[:, 0] % 2)
    code = """
        class Ids(keras.Model):
            def __init__(self, outputs):
                super().__init__()
                self.table = layers.Embedding(1000, outputs)
            def call(self, x):
                return self.table(tf.cast(x, "int32"))
        """
    mixed = (*NPZ, "model=file", "compile=eager", "precision=mixed_bfloat16")
    mixed += ("data.normalize=false", "data.val_fraction=0", "optimizer.learning_rate=0.5")
    builder(f"{code}return {net}")
    assert 'dtype="int32"' in refusal(*mixed, "model.path=net.py")

    whole = net if "Model" in net else f"keras.Model(x, {net}(x))"
    builder(f"{code}x = keras.Input(input_shape, dtype='int32'); return {whole}", "whole.py")
    run = trained(*mixed, "model.path=whole.py", "train.batch_size=64", steps=2)
    assert (np.argmax(runner.load(run)(ids), axis=1) == ids[:, 0] % 2).all()


@pytest.mark.as_shipped
def test_a_step_that_xla_cannot_compile_runs_as_a_graph():
    np.savez("a.npz", x_train=X, y_train=X[:, 0])
    through_text = "lambda y: y + 0 * tf.strings.to_number(tf.strings.as_string(y))"
    builder(f"return Net(outputs, {through_text})")
    words = *NPZ, *FILE[:2]
    assert sha(trained(*words)) == sha(trained(*words, "compile=graph", "name=graph"))
    assert "Use compile=auto or compile=graph" in refusal(*words, "compile=xla")


def test_a_choice_that_an_own_task_never_asks_for_is_refused_and_a_default_is_marked_unused():
    task = """
        import dataclasses
        from runner.tasks.supervised import Supervised
        class Own(Supervised):
            def __init__(self, context):
                def build(shape, outputs):
                    return keras.Sequential([layers.Flatten(), layers.Dense(outputs)])
                super().__init__(dataclasses.replace(context, model=build))
        """
    write("own.py", HEAD + textwrap.dedent(task))
    write("conf/task/own.yaml", "_target_: own.Own")
    run = trained("task=own", "compile=eager", steps=1)
    assert resumed(run, "train.steps=2").config["task"]["_unused_"] == ["model"]
    assert "never calls context.model" in refusal("task=own", "model.hidden=[3]")
