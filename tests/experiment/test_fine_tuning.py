import re
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
import trials
from keras import layers
from trials import refusal, resumed, sha

import runner
from runner.experiment.pretrained import _with_head
from support import cli, write

X = np.random.default_rng(0).normal(50, 10, (60, 4)).astype(np.float32)
FROZEN = ("groups.body.exclude=^head", "groups.body.frozen=true")
DOUBLE = """\
import keras
class Double(keras.Layer):
    def call(self, x):
        return 2 * x
def build(input_shape, outputs):
    dense = keras.layers.Dense
    return keras.Sequential([keras.Input(input_shape), dense(5), Double(), dense(outputs)])
"""
SEVERAL = """\
import keras
import numpy as np
def load(names):
    x = np.random.default_rng(0).normal(size=(60, 3))
    return x, {"price": x[:, 0] * 1e5 + 5e5, "kind": np.array(list(names) * 30)}
def build(input_shape, outputs):
    x = keras.Input(input_shape)
    return keras.Model(x, {name: keras.layers.Dense(n)(x) for name, n in outputs.items()})
"""


def trained(*overrides, steps=2):
    return trials.trained(*overrides, steps=steps)


def on(name, y, x=X):
    np.savez(f"{name}.npz", x_train=x, y_train=y)
    return "data=npz", f"data.path={name}.npz", "compile=eager"


def classes(count, x=X):
    return on(f"classes{count}", np.arange(60) % count, x)


def tuning(origin):
    return "model=pretrained", f"model.path={origin}"


def weights(run, checkpoint="last"):
    return {weight.path: weight.numpy() for weight in runner.load(run, checkpoint).weights}


def changed(before, after):
    return sorted(path for path in after if not np.array_equal(before.get(path), after[path]))


@pytest.mark.parametrize("y", [np.arange(60) % 3, X[:, 0] * 7], ids=["classes", "numbers"])
@pytest.mark.parametrize("origin", ["first", "first.keras"])
def test_tuning_starts_with_the_origins_answers_though_the_new_data_has_another_scale(origin, y):
    first = trained(*on("old", y), "name=first", "model.batch_norm=true", "average.decay=0.5")
    runner.load(first).save("first.keras")
    second = trained(*on("new", y * (1 + (y.dtype.kind == "f")), 3 * X), *tuning(origin), steps=0)
    np.testing.assert_allclose(runner.load(second)(X), runner.load(first)(X), rtol=1e-6)


@pytest.mark.parametrize("origin", ["last", "first.keras"])
def test_new_classes_get_a_new_head_and_a_frozen_body_keeps_even_its_statistics(origin):
    first = trained(*classes(3), "model.batch_norm=true")
    runner.load(first).save("first.keras")
    second = trained(*classes(5), *tuning(origin), *FROZEN)
    before, after = weights(first, "best"), weights(second)
    assert changed(before, after) == ["head/bias", "head/kernel"]
    assert after["head/kernel"].shape == (64, 5)


def test_the_head_is_kept_only_for_the_same_classes_unless_told():
    first = trained(*classes(2))
    before, renamed = weights(first, 0), on("renamed", np.array(["a", "b"] * 30))

    def differs(*overrides):
        run = trained(*tuning(first.dir), "model.checkpoint=0", *overrides, steps=0)
        return changed(before, weights(run))

    assert differs(*classes(2)) == differs(*renamed, "model.head=keep") == []
    assert differs(*renamed) == differs(*classes(2), "model.head=new") == ["head/kernel"]
    assert "model.head=new" in refusal(*classes(3), *tuning(first.dir), "model.head=keep")


def test_a_run_loads_resumes_and_is_tuned_again_after_its_origin_has_gone():
    first = trained(*classes(3), "model.dropout=0.2", steps=1)
    settings = (*classes(4), *tuning(first.dir))
    whole, part = trained(*settings), trained(*settings, steps=1)
    shutil.rmtree(first.dir)
    assert sha(resumed(part, "train.steps=2")) == sha(whole)

    third = trained(*classes(4), *tuning(part.dir), "model.checkpoint=last", steps=0)
    shutil.rmtree(part.dir)
    np.testing.assert_array_equal(runner.load(third)(X), runner.load(whole, "last")(X))


def test_a_file_from_plain_keras_keeps_its_normalisation_after_it_has_gone():
    scale = layers.Normalization()
    scale.adapt(X)
    body = [scale, layers.Dense(6, "tanh", trainable=False), layers.Dense(3, "softmax")]
    model = keras.Sequential([keras.Input((4,)), *body])
    model.compile("adam", "sparse_categorical_crossentropy")
    model.save("plain.keras")
    settings = (*classes(3), *tuning("plain.keras"))
    whole, part = trained(*settings), trained(*settings, steps=0)
    Path("plain.keras").unlink()

    np.testing.assert_allclose(keras.ops.softmax(runner.load(part)(X)), model(X), atol=1e-6)
    assert sha(resumed(part, "train.steps=2")) == sha(whole)
    assert len(changed(weights(part, 0), weights(part))) == 2


def test_a_network_saved_without_its_top_is_kept_whole_and_takes_the_runs_precision():
    body = [layers.Conv2D(3, 3, name="conv"), layers.BatchNormalization()]
    saved = keras.Sequential([keras.Input((None, None, 1)), *body])
    saved.save("body.keras")
    run = trained(*tuning("body.keras"), "precision=mixed_bfloat16", steps=0)
    network = runner.load(run).get_layer("pretrained")
    np.testing.assert_array_equal(network.get_layer("conv").kernel, body[0].kernel)
    assert network.get_layer("conv").compute_dtype == "bfloat16"
    assert network.get_layer("head").kernel.shape == (3, 10)


def test_the_users_own_layers_come_from_their_run_or_from_model_code():
    write("net.py", DOUBLE)
    first = trained(*classes(3), "model=file", "model.path=net.py")
    runner.load(first).save("first.keras")
    assert "model.code=" in refusal(*classes(3), *tuning("first.keras"))
    for origin in (tuning(first.dir), (*tuning("first.keras"), "model.code=net.py")):
        second = trained(*classes(3), *origin, steps=0)
        np.testing.assert_array_equal(runner.load(second)(X), runner.load(first)(X))


def test_an_origin_that_cannot_be_used_is_refused():
    first = trained(*classes(3), steps=0)
    runner.load(first).save("first.keras")
    write("text.keras", "hello")
    assert "There is no run" in refusal(*tuning("absent"))
    assert "There is no file" in refusal(*tuning("absent.keras"))
    assert "not a whole .keras file" in refusal(*tuning("text.keras"))
    assert "no checkpoint 5" in refusal(*tuning(first.dir), "model.checkpoint=5")
    assert "Remove model.checkpoint" in refusal(*tuning("first.keras"), "model.checkpoint=5")
    for origin in (first.dir, "first.keras"):
        assert "shape (4,)" in refusal(*tuning(origin))


def test_an_export_knows_its_classes_and_one_of_a_table_is_refused(capsys):
    first = trained(*classes(2), steps=0)
    assert cli("export", first.dir, "--output", "first.keras").code == 0
    same = trained(*classes(2), *tuning("first.keras"), "seed=1", steps=0)
    assert not changed(weights(first), weights(same))
    other = trained(*on("renamed", np.array(["a", "b"] * 30)), *tuning("first.keras"), steps=0)
    assert changed(weights(first), weights(other)) == ["head/kernel"]
    assert capsys.readouterr().err.count("the head starts anew") == 1

    write("a.csv", "x,y\n" + "".join(f"{x},{'pq'[i % 2]}\n" for i, x in enumerate(X[:, 0])))
    table = ("data=csv", "data.path=a.csv", "data.target=y", "compile=eager")
    assert cli("export", trained(*table, steps=0).dir, "--output", "table.keras").code == 0
    assert "Give its run" in refusal(*table, *tuning("table.keras"))


@pytest.mark.parametrize("origin", ["first", "first.keras"])
def test_a_numeric_head_is_kept_only_for_targets_in_like_units(origin):
    first = trained(*on("old", X[:, 0] * 1e4), "name=first", steps=0)
    runner.load(first).save("first.keras")
    for name, y in (("small", X[:, 1] / 100), ("shifted", X[:, 0] * 1e4 + 1e8)):
        second = trained(*on(name, y), *tuning(origin), steps=0)
        assert abs(np.mean(runner.load(second)(X)) - y.mean()) < 3 * y.std()


def table(name, rows=range(60), header="size,kind,price", target="price"):
    lines = (f"{X[i, 0]},{'pqr'[i % 3]},{X[i, 1]}\n" for i in rows)
    write(f"{name}.csv", f"{header}\n{''.join(lines)}")
    return "data=csv", f"data.path={name}.csv", f"data.target={target}", "compile=eager"


def test_a_table_is_encoded_as_the_origins_was_even_after_that_has_gone():
    first = trained(*table("old"), "name=first")
    fewer = table("new", [i for i in range(60) if i % 3 and X[i, 0] > 45])
    part, whole = trained(*fewer, *tuning("first"), steps=0), trained(*fewer, *tuning("first"))

    def scores(run):
        result = cli("evaluate", run.dir, "data.test_path=old.csv", "--json")
        return re.search(r'rmse": ([\d.]+)', result.out)[1]

    assert scores(part) == scores(first)
    shutil.rmtree(first.dir)
    assert cli("evaluate", part.dir).code == 0
    assert sha(resumed(part, "train.steps=2")) == sha(whole)


def test_a_table_needs_the_origins_columns_and_another_target_gets_a_new_head():
    first = trained(*table("old"), "name=first", steps=0)
    renamed = table("renamed", header="area,kind,price")
    assert "lacks the column 'size'" in refusal(*renamed, *tuning("first"))
    assert "takes column 'size'" in refusal(*table("old", target="size"), *tuning("first"))
    cost = table("cost", header="size,kind,cost", target="cost")
    second = trained(*cost, *tuning("first"), "seed=1", steps=0)
    assert changed(weights(first), weights(second)) == ["head/kernel"]


def test_an_export_with_several_outputs_keeps_its_units_and_knows_its_classes():
    write("mine.py", SEVERAL)
    write("conf/data/mine.yaml", "_target_: mine.load\nnames: ab")
    data = ("data=mine", "compile=eager")
    first = trained(*data, "model=file", "model.path=mine.py:build", steps=0)
    assert cli("export", first.dir, "--output", "first.keras").code == 0
    second = trained(*data, *tuning("first.keras"), steps=0)
    for name in ("val/loss", "val/price/rmse"):
        assert second.summary["metrics"][name] == pytest.approx(first.summary["metrics"][name])
    assert "model.head=keep" in refusal(*data, "data.names=yz", *tuning("first.keras"))


def test_last_passes_over_a_sweep_and_is_recorded_as_the_folder_it_meant(workers_in_threads):
    first = trained(*classes(3), steps=0)
    settings = (*classes(3), *tuning("last"))
    result = cli(
        "train", "-m", "tracking=none", "train.steps=1", *settings, "seed=0,1", "sweep.workers=1"
    )
    assert result.code == 0, result.err
    assert trained(*settings, steps=0).config["model"]["path"] == str(first.dir)


def saved_with_adapters():
    body = [layers.Dense(4, name="fixed", trainable=False), layers.Dense(4, name="adapted")]
    norm = layers.BatchNormalization(name="norm", trainable=False)
    model = keras.Sequential([keras.Input((4,)), *body, norm, layers.Dense(3, name="head")])
    body[1].enable_lora(2)
    model.save("saved.keras")
    return (*classes(3), *tuning("saved.keras"))


def trained_variables(*overrides):
    run = trained(*overrides)
    paths = changed(weights(run, 0), weights(run))
    return {"/".join(path.split("/")[-2:]) for path in paths if "head" not in path}


def test_what_was_saved_as_frozen_stays_so_unless_a_group_frees_it_and_adapters_train():
    settings = saved_with_adapters()
    adapters = {"adapted/bias", "adapted/lora_kernel_a", "adapted/lora_kernel_b"}
    assert trained_variables(*settings) == adapters
    assert trained_variables(*settings, "model.head=new") == adapters
    freed = trained_variables(*settings, "groups.more.match=fixed/kernel|adapted")
    assert freed == adapters | {"fixed/kernel"}
    before = trained_variables(*settings, "train.keras_semantics=false")
    assert {"fixed/kernel", "norm/moving_mean"} <= before


def test_a_file_from_plain_keras_starts_with_its_own_answers_on_raw_inputs():
    model = keras.Sequential([keras.Input((4,)), layers.Dense(3)])
    model.save("plain.keras")
    run = trained(*classes(3), *tuning("plain.keras"), steps=0)
    np.testing.assert_array_equal(runner.load(run)(X), model(X))


def test_a_new_head_keeps_the_flag_that_a_nested_network_was_called_with():
    base = keras.Sequential([keras.Input((3,)), layers.BatchNormalization(), layers.Dense(2)])
    x = keras.Input((3,))
    tuned = _with_head(keras.Model(x, base(x, training=False)), 4)
    ones = np.ones((5, 3))
    np.testing.assert_array_equal(tuned(ones, training=True), tuned(ones, training=False))
