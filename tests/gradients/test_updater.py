import keras
import numpy as np
import pytest
import tensorflow as tf

import runner
from bench import Bench, assert_all_close, batch_of
from runner import ConfigError, Role


def test_groups_get_their_own_rate_their_own_optimizer_or_stay_frozen():
    overrides = "groups.fast.match=a groups.fast.lr_multiplier=10 "
    overrides += "groups.own.match=b groups.own.optimizer=adam"
    bench = Bench(
        [[0], [0], [0]], "optimizer.learning_rate=0.5", "schedule.warmup=2", *overrides.split()
    )
    assert_all_close(bench.push([2], [2], [2]), [[5], [0.0005], [0.5]], rtol=1e-4)


def test_frozen_variables_stay_out_of_the_norm_and_frozen_batch_norm_keeps_its_statistics():
    layers = [
        keras.layers.BatchNormalization(name="norm", epsilon=0.0),
        keras.layers.Dense(1, use_bias=False),
    ]
    model = keras.Sequential([keras.Input((1,)), *layers])
    bench = Bench(Role(model), "groups.base.match=norm", "groups.base.frozen=true")
    before = bench.weights
    row = bench.update(
        lambda b, _: {"sum": model(b.data, training=True)[:, 0]}, batch_of(np.array([[2], [4]]))
    )
    assert_all_close(bench.weights, [*before[:4], before[4] - 3])
    assert row["grad/norm"] == pytest.approx(3)


def test_a_variable_that_two_groups_claim_is_an_error():
    with pytest.raises(ConfigError, match="one, two both claim b"):
        Bench([[0], [0]], "groups.one.match=a|b", "groups.two.match=b")


def test_freezing_everything_is_an_error():
    with pytest.raises(ConfigError, match="no variable left to train"):
        Bench([[0]], "groups.all.match=.", "groups.all.frozen=true")


@pytest.mark.parametrize("optimizer", ["sgd", "adamw", "muon"])
def test_weight_decay_exclusions_go_by_path(optimizer):
    layers = [
        keras.layers.Dense(1, kernel_initializer="ones", use_bias=False, name=n)
        for n in ("body", "head")
    ]
    role = Role(keras.Sequential([keras.Input((1,)), *layers]))
    bench = Bench(role, f"optimizer={optimizer}", "optimizer.weight_decay=0.25", "no_decay=head/")
    assert_all_close(bench.push([[0]], [[0]]), [[[0.25]], [[0]]])


def test_penalties_add_a_term_and_its_gradient():
    overrides = (
        "penalties=[l1,l2] penalties.l1.weight=0.1 penalties.l2.weight=0.5 penalties.l2.match=b"
    )
    bench = Bench([[-2, 3], [4]], *overrides.split())
    assert_all_close(bench.push([1, 1], [1], loss=1.0), [[0.9, 1.1], [5.1]])
    assert_all_close([bench.row[f"train/{name}"] for name in ("l1", "l2", "loss")], [0.9, 8, 9.9])


@pytest.mark.parametrize("weight", [0.3, -0.3])
@pytest.mark.parametrize("overrides", [[], ["train.accumulate=3"], ["precision=mixed_float16"]])
def test_the_gradient_norm_term_matches_its_closed_form(weight, overrides):
    random = np.random.default_rng(0)
    x, y, w = random.normal(size=(6, 3)), random.normal(size=6), random.normal(size=3)
    hessian, gradient = 2 * x.T @ x / 6, 2 * x.T @ (x @ w - y) / 6
    bench = Bench(
        [w], "penalties=[gradient_norm]", f"penalties.gradient_norm.weight={weight}", *overrides
    )
    (param,) = bench.role.weights.values()
    row = bench.update(
        lambda b, _: {"mse": (tf.linalg.matvec(b.data[0], param) - b.data[1]) ** 2},
        batch_of((x, y)),
    )
    size = np.linalg.norm(gradient)
    assert_all_close(
        bench.weights, [w - gradient - weight * hessian @ gradient / size], rtol=1e-5, atol=1e-6
    )
    assert row["train/gradient_norm"] == pytest.approx(weight * size, rel=1e-5)


def test_the_gradient_norm_term_is_harmless_at_a_minimum():
    bench = Bench([[0.0]], "penalties=[gradient_norm]")
    (param,) = bench.role.weights.values()
    row = bench.update(lambda *_: {"square": tf.reduce_sum(param**2)}, batch_of(np.zeros(1)))
    assert (row["grad/skipped"], row["grad/norm"]) == (0, 0)


@pytest.mark.parametrize(
    ("kind", "kernel", "bias"),
    [
        ("max_norm", [[1.2, -0.3], [1.6, 0.4]], [-5]),
        ("unit_norm", [[0.6, -0.6], [0.8, 0.8]], [-5]),
        ("non_negative", [[3, 0], [4, 0.4]], [-5]),
        ("value_range", [[1, -0.3], [1, 0.4]], [-1]),
    ],
)
def test_constraints_follow_the_update(kind, kernel, bias):
    bench = Bench({"kernel": np.zeros((2, 2)), "bias": [0]}, f"constraints=[{kind}]")
    bench.push([[-3, 0.3], [-4, -0.4]], [5])
    assert_all_close(bench.weights, [kernel, bias])


def test_a_rate_of_zero_applies_nothing():
    bench = Bench(
        [[5.0]],
        "optimizer=ftrl",
        "optimizer.learning_rate=0",
        "constraints=[value_range]",
        "average.decay=0.5",
    )
    before = [variable.numpy() for variable in bench.updater.learned.values()]
    bench.push([1])
    assert_all_close(
        [variable.numpy() for variable in bench.updater.learned.values()], before, 0, 0
    )


def test_the_average_is_the_normalised_exponential_mean_of_the_constrained_weights():
    bench = Bench(
        [[0.0]], "average.decay=0.5", "constraints=[value_range]", "constraints.value_range.max=2.5"
    )
    for grad in (-1, -1, np.nan, -1):
        bench.push([grad])
    with bench.updater.optimizers.average.in_place():
        assert_all_close(bench.weights, [[np.average([1, 2, 2.5], weights=[1, 2, 4])]])
    assert_all_close(bench.weights, [[2.5]])


@pytest.mark.slow
def test_the_average_is_what_validation_scores_and_users_load(train, launcher):
    plain, averaged = (
        train("train.steps=60", "compile=graph", *more) for more in ([], ["average.decay=0.99"])
    )
    assert averaged.summary["weights_sha256"] == plain.summary["weights_sha256"]
    state = averaged.checkpoints.select("last").state
    assert not np.allclose(state["model/average/head/kernel"], state["model/weights/head/kernel"])
    model, val = (
        runner.load(averaged.dir, "last"),
        launcher.cache.data(plain.config).splits["val"],
    )
    np.testing.assert_array_equal(model.weights[-2], state["model/average/head/kernel"])
    loss = keras.losses.sparse_categorical_crossentropy(val.y, model(val.x), from_logits=True)
    assert averaged.summary["metrics"]["val/loss"] == pytest.approx(np.mean(loss), rel=1e-5)


def test_a_variable_without_a_gradient_is_left_alone():
    bench = Bench([[1.0], [1.0]], "optimizer.weight_decay=0.5", "transforms=[noise]")
    used = next(iter(bench.role.weights.values()))
    bench.update(lambda *_: {"sum": tf.reduce_sum(used)}, batch_of(np.zeros(1)))
    assert bench.weights[1] == [1]
    assert bench.updater.reached == {"a"}


@pytest.mark.parametrize("overrides", [[], ["penalties=[l2]"], ["penalties=[gradient_norm]"]])
def test_a_loss_that_reaches_no_variable_is_an_error(overrides):
    with pytest.raises(ConfigError, match="reaches no trainable variable"):
        Bench([[1.0]], *overrides).update(lambda b, _: {"idle": b.data}, batch_of(np.zeros(1)))


@pytest.mark.parametrize("name", ["loss", "weight", "planted"])
def test_a_term_may_not_hide_a_metric(name):
    with pytest.raises(ConfigError, match=f"named {name}"):
        Bench([[1.0]], f"penalties.{name}=l2").push([1])
