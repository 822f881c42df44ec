"""What the commands and `runner.load` make of a run of `runner.fit`."""

import json

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import runner
from support import cli, store

X = np.random.default_rng(0).normal(3, 2, (40, 4)).astype("float32")
Y = X @ np.float32([[1], [2], [3], [4]])


def network(*hidden, optimizer=None):
    model = keras.Sequential([keras.Input((4,)), *hidden, layers.Dense(1)])
    model.compile(optimizer or keras.optimizers.SGD(1e-3), "mse")
    return model


def fit(model, *data, overrides=(), **arguments):
    overrides = ["tracking=none", "compile=graph", *overrides]
    return runner.fit(model, *data or (X, Y), verbose=0, overrides=overrides, **arguments)


def squared_error(model, optimizer, x, y):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean((model(x) - y) ** 2)
    optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)
    return loss


@pytest.mark.slow
def test_runs_compare_and_mlflow_show_what_differed_between_calls(uploads_in_process):
    keras.utils.set_random_seed(0)
    scores = [fit(network(), validation_split=0.2).history["val_loss"][0] for _ in range(2)]
    fit(network(layers.Dense(3, "relu")), validation_split=0.2, name="deep")
    unknown = tf.data.Dataset.from_tensors((X, Y)).filter(lambda *_: True)
    stream = fit(network(), unknown, shuffle=False)
    stream.run.update(steps=None, exact=False, exact_reason="its data changed")

    rows = json.loads(cli("compare", "--json").out)
    by_layers = {" ".join(row["overrides"]): row for row in rows}
    assert by_layers.keys() == {"fit.layers=Dense(1)", "fit.layers=Dense(3,relu) Dense(1)", ""}
    # One seed, set once, gave these two models other weights.
    assert by_layers["fit.layers=Dense(1)"]["mean"] == pytest.approx(np.mean(scores))
    alone = by_layers[""]
    assert (alone["metric"], alone["note"]) == ("train/loss", "1 not exact")
    assert alone["mean"] == pytest.approx(stream.history["loss"][0])
    assert "runner train" not in cli("compare", "--html", "page.html").out
    line = cli("runs").out.splitlines()[-1]
    assert all(words in line for words in ("finished, not exact", "1/?", "train/loss"))
    assert "not exact, as its data changed" in cli("diagnose", stream.run.dir).out

    assert cli("sync", "deep").code == 0
    [stored] = store()[1]
    assert stored.data.params["fit.layers"] == "Dense(3,relu) Dense(1)"
    assert {"train/loss", "val/loss", "grad/norm"} <= stored.data.metrics.keys()
    assert "model" not in stored.data.params
    assert "runner.command" not in stored.data.tags

    for words in (["resume"], ["evaluate"], ["gradcam", "--output", "a.png"]):
        result = cli(*words, "deep")
        assert (result.code, result.err.count("\n"), "runner.load" in result.err) == (2, 1, True)
    for command in ("fork", "diagnose"):
        result = cli(command, "deep", "--step", 1)
        assert (result.code, result.err.count("\n"), "script=" in result.err) == (2, 1, True)


def test_advice_is_an_override_for_the_call_or_words_for_a_schedule_of_its_own():
    wild = fit(network(optimizer=keras.optimizers.SGD(1.0)), batch_size=1).run
    advice = 'overrides=["tracking=none", "compile=graph", "optimizer.learning_rate=0.03"]'
    assert advice in cli("diagnose", wild.dir).out
    schedule = keras.optimizers.schedules.CosineDecay(0.0, 100, warmup_target=0.2, warmup_steps=2)
    scheduled = fit(network(optimizer=keras.optimizers.SGD(schedule)), batch_size=1).run
    [finding] = json.loads(cli("diagnose", scheduled.dir, "--json").out)["findings"]
    assert (finding["try"], "try a peak rate of 0.02" in finding["message"]) == ([], True)


def test_a_corrupt_example_is_blamed_in_training_and_in_validation():
    def finding(row, value):
        y = Y.copy()
        y[row] = value
        run = fit(network(), X, y, batch_size=1, shuffle=False, validation_split=0.1).run
        return json.loads(cli("diagnose", run.dir, "--json").out)["findings"][0]

    trained = finding(9, 1e12)
    assert (trained["step"], "an example in its batch" in trained["message"]) == (10, True)
    assert finding(39, np.nan)["kind"] == "validation_outliers"


@pytest.mark.slow
def test_a_model_is_loaded_exported_and_predicts_with_what_its_layers_were_adapted_to():
    def built(words=None, numbers=None):
        word = keras.Input((1,), dtype="string", name="word")
        inputs = {"word": word, "numbers": keras.Input((4,), name="numbers")}
        lookup, scale = layers.StringLookup(4, output_mode="one_hot"), layers.Normalization()
        lookup.adapt(words if words is not None else ["x", "y", "z"])
        if numbers is not None:
            scale.adapt(numbers)
        features = layers.concatenate([lookup(inputs["word"]), scale(inputs["numbers"])])
        return keras.Model(inputs, layers.Dense(1)(features))

    words = np.array([["a"], ["b"], ["c"], ["c"]] * 10)
    model, data = built(words, X), {"word": tf.constant(words), "numbers": tf.constant(X)}
    model.compile("sgd", lambda true, predicted: (true - predicted) ** 2)
    run, expected = fit(model, data, Y).run, model(data).numpy()
    for loaded in (runner.load(run), runner.load(run, model=built())):
        np.testing.assert_array_equal(loaded(data), expected)
    assert cli("export", run.dir, "--output", "model.keras").code == 0
    np.testing.assert_array_equal(keras.saving.load_model("model.keras")(data), expected)
    with pytest.raises(runner.ConfigError, match="don't fit this model's"):
        runner.load(run, model=network())


def test_the_best_checkpoint_predicts_and_a_lambda_needs_a_model_that_was_built():
    model, best = (
        network(layers.Dense(2)),
        keras.callbacks.ModelCheckpoint("best.keras", save_best_only=True),
    )
    run = fit(model, epochs=3, validation_data=(X, -Y), callbacks=[best]).run
    np.save("x.npy", X)
    assert cli("predict", run.dir, "x.npy", "--output", "y.npz").code == 0
    expected = keras.saving.load_model("best.keras")(X)[:, 0]
    assert not np.allclose(expected, model(X)[:, 0])
    np.testing.assert_allclose(np.load("y.npz")["prediction"].ravel(), expected, rtol=1e-6)

    run = fit(model := network(layers.Lambda(lambda x: 2 * x))).run
    result = cli("export", run.dir, "--output", "model.keras")
    assert (result.code, "it has a lambda" in result.err, "model=built" in result.err) == (2, 1, 1)
    loaded = runner.load(run, model=network(layers.Lambda(lambda x: 2 * x)))
    np.testing.assert_array_equal(loaded(X), model(X))


def test_a_subclass_whose_arguments_keras_would_lose_is_not_rebuilt():
    @keras.saving.register_keras_serializable()
    class Own(keras.Model):
        def __init__(self, activation=None, **kwargs):
            super().__init__(**kwargs)
            self.dense = layers.Dense(1, activation)

        def call(self, x):
            return self.dense(x)

    (model := Own(activation="tanh")).compile("sgd", "mse")
    with pytest.raises(runner.ConfigError, match="Own takes arguments, and has no get_config"):
        runner.load(fit(model).run)


def test_a_hand_written_step_with_two_roles_is_diagnosed_and_loaded_into_its_state():
    nets = {"first": network(), "second": network(layers.Dense(2))}
    rates = {"calm": keras.optimizers.SGD(1e-3), "wild": keras.optimizers.SGD(1.0)}

    def step(x, y):
        pairs = zip(nets.items(), rates.values(), strict=True)
        return {name: squared_error(net, rate, x, y) for (name, net), rate in pairs}

    run = fit(step, state=nets | rates, batch_size=1).run
    main = json.loads(cli("diagnose", run.dir, "--json").out)["findings"][0]
    assert main["try"] == ["roles.wild.optimizer.learning_rate=0.03"]
    fresh = runner.load(run, model={"first": network(), "second": network(layers.Dense(2))})
    np.testing.assert_array_equal(fresh["first"](X), nets["first"](X))
    with pytest.raises(runner.ConfigError, match="pass that state as model"):
        runner.load(run)
