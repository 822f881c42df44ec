"""What the guard, clips and overrides do to a model's own step."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers, optimizers

from fits import Sam, TwoOptimizers, X, Y, assert_close, fit, line, same_weights
from runner import ConfigError

WITH_NAN = np.where(np.arange(48)[:, None] == 20, np.nan, X).astype("float32")
IN_ORDER = {"batch_size": 16, "shuffle": False}


def descend(weight, x, y, rate, limit=np.inf):
    """One clipped step on the squared error. Returns the new weight, the loss and the norm."""
    error = x @ weight - y
    grad = 2 * x.T @ error / len(x)
    norm = np.linalg.norm(grad)
    return weight - rate * grad * min(1, limit / norm), np.mean(error**2), norm


@pytest.mark.parametrize("mode", ["graph", "eager", pytest.param("xla", marks=pytest.mark.slow)])
def test_each_of_two_optimizers_is_clipped_as_numpy_does(mode):
    keras.utils.set_random_seed(0)
    model = TwoOptimizers(optimizers.SGD(0.1), optimizers.SGD(0.1))
    coarse, fine = model.get_weights()
    overrides = ["clip=global_norm", "clip.threshold=1", "roles.fine_optimizer.clip.threshold=0.5"]
    overrides += ["roles.fine_optimizer.optimizer.learning_rate=0.2", f"compile={mode}"]
    run = fit(model, X, Y, **IN_ORDER, overrides=overrides).run

    expected = []
    for x, y in zip(np.split(X, 3), np.split(Y, 3), strict=True):
        coarse, *first = descend(coarse, x, y, 0.1, limit=1)
        fine, *second = descend(fine, x, y - x @ coarse, 0.2, limit=0.5)
        expected.append([*first, 1, *second, 0.5])
    names = ["train/loss", "grad/norm", "grad/norm_clipped"]
    columns = [f"{name}/{role}_optimizer" for role in ("coarse", "fine") for name in names]
    assert_close(model.get_weights(), [coarse, fine])
    assert_close(run.trace()[columns].to_numpy(), expected)
    assert run.summary["compile"] == mode


@pytest.mark.parametrize("mode", ["graph", "eager"])
def test_a_nan_batch_leaves_all_state_as_it_was(mode):
    hit, spared = (line(optimizers.Adam(0.1), layers.BatchNormalization, kind=Sam) for _ in "ab")
    history = fit(hit, WITH_NAN, Y, **IN_ORDER, overrides=[f"compile={mode}"])
    good = np.r_[:16, 32:48]
    expected = spared.fit(X[good], Y[good], **IN_ORDER, verbose=0)
    assert_close(
        [*hit.weights, *hit.optimizer.variables], [*spared.weights, *spared.optimizer.variables]
    )
    assert_close(history.history["loss"], expected.history["loss"])
    assert history.run.trace()["grad/skipped"].tolist() == [0, 1, 0]


def test_a_bad_second_update_undoes_the_first():
    model = TwoOptimizers(optimizers.Adam(0.1), optimizers.SGD(0.1))
    model.fine.kernel.assign(np.full((4, 1), 3e38))
    before = model.get_weights()
    history = fit(model, X, Y, **IN_ORDER, epochs=9, overrides=["nonfinite.patience=4"])
    assert_close(model.get_weights(), before)
    assert int(model.coarse_optimizer.iterations) == 0
    assert history.run.trace()["grad/skipped/coarse_optimizer"].tolist() == [1] * 4
    assert history.run.summary["status"] == "diverged"
    assert not np.isfinite(history.history["fine"]).any()


def test_terminate_on_nan_sees_the_nan_that_was_skipped():
    model = line()
    history = fit(
        model, WITH_NAN, Y, **IN_ORDER, epochs=3, callbacks=[keras.callbacks.TerminateOnNaN()]
    )
    assert np.isnan(history.history["loss"]).tolist() == [True]
    assert np.isfinite(model.get_weights()[0]).all()


def test_a_clip_sees_gradients_without_the_loss_scale_and_an_overflow_halves_it():
    scaled = line(optimizers.LossScaleOptimizer(optimizers.SGD(0.05), 2.0**122))
    plain = line(optimizers.SGD(0.05, global_clipnorm=0.5))
    trace = fit(
        scaled,
        X,
        64 * Y,
        batch_size=48,
        shuffle=False,
        epochs=8,
        overrides=["clip=global_norm", "clip.threshold=0.5"],
    ).run.trace()
    skipped = int(trace["grad/skipped"].sum())
    plain.fit(X, 64 * Y, batch_size=48, shuffle=False, epochs=8 - skipped, verbose=0)
    assert 0 < skipped < 8
    assert float(scaled.optimizer.dynamic_scale) == 2.0 ** (122 - skipped)
    assert_close(scaled.get_weights(), plain.get_weights())


def test_a_schedule_multiplies_the_rate_that_an_override_gave_a_new_optimizer():
    model, twin = line(optimizers.Adam()), line(optimizers.SGD(0.1))
    own = model.optimizer
    overrides = [
        "optimizer=sgd",
        "optimizer.learning_rate=0.1",
        "schedule.warmup=4",
        "train.epochs=4",
        "train.batch_size=48",
    ]
    fit(model, X, Y, shuffle=False, overrides=overrides)
    warm = keras.callbacks.LearningRateScheduler(lambda epoch, _: 0.1 * (epoch + 1) / 4)
    twin.fit(X, Y, 48, 4, shuffle=False, verbose=0, callbacks=[warm])
    assert_close(model.get_weights(), twin.get_weights())
    assert model.optimizer is own
    assert (type(own), float(own.learning_rate)) == (optimizers.SGD, pytest.approx(0.1))


def test_an_option_of_the_models_own_optimizer_is_overridden():
    model, twin = (
        line(optimizers.SGD(0.05, clipvalue=1.0)),
        line(optimizers.SGD(0.05, 0.5, clipvalue=1.0)),
    )
    run = fit(model, X, Y, **IN_ORDER, overrides=["optimizer.momentum=0.5"]).run
    twin.fit(X, Y, **IN_ORDER, verbose=0)
    assert_close(model.get_weights(), twin.get_weights())
    assert run.config["optimizer"]["momentum"] == 0.5


def test_the_norm_of_a_sparse_gradient_adds_up_its_duplicate_rows():
    model = keras.Sequential([keras.Input((3,), dtype="int32"), layers.Embedding(5, 1)])
    model.compile(optimizers.SGD(0.1), lambda _, rows: keras.ops.sum(rows))
    run = fit(model, np.array([[2, 2, 4]]), np.zeros(1)).run
    assert run.trace()["grad/norm"][0] == pytest.approx(np.hypot(2, 1))


def test_dropout_draws_what_it_does_under_model_fit():
    ours, theirs = (line(None, lambda: layers.Dropout(0.5)) for _ in "ab")
    fit(ours, X, Y, **IN_ORDER, epochs=2)
    theirs.fit(X, Y, **IN_ORDER, epochs=2, verbose=0)
    assert_close(ours.get_weights(), theirs.get_weights())


@pytest.mark.slow
@pytest.mark.as_shipped
def test_xla_hides_neither_a_label_out_of_range_nor_a_step_that_it_lacks():
    model = keras.Sequential([keras.Input((4,)), layers.Dense(2, "softmax")])
    model.compile("sgd", "sparse_categorical_crossentropy", jit_compile=True)
    with pytest.raises(tf.errors.InvalidArgumentError, match="outside the valid range"):
        fit(model, X, np.arange(48) // 20)

    def on_host():
        copy = lambda x: tf.ensure_shape(tf.numpy_function(np.copy, [x], x.dtype), x.shape)  # noqa: E731
        return layers.Lambda(copy, output_shape=(4,))

    assert fit(line(None, on_host, jit_compile=True), X, Y, 16).run.summary["compile"] == "graph"
    with pytest.raises(ConfigError, match="XLA can't compile"):
        fit(line(None, on_host), X, Y, 16, overrides=["compile=xla"])


def hand_written(rate=0.1):
    weight, optimizer = tf.Variable(tf.zeros((4, 1))), optimizers.SGD(rate)

    def step(x, y):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((x @ weight - y) ** 2)
        if tf.reduce_sum(x) < 1e9:  # This needs AutoGraph.
            optimizer.apply([tape.gradient(loss, weight)], [weight])
        return {"loss": loss, "rows": tf.shape(x)[0]}

    return step, {"weight": weight, "opt": optimizer}


@pytest.mark.parametrize("form", ["arrays", "dataset", "list", "decorated"])
def test_a_hand_written_step_is_clipped_and_its_numbers_recorded(form):
    step, state = hand_written()
    batches = list(zip(np.split(X, 3), np.split(Y, 3), strict=True))
    data = {"x": batches}
    if form == "arrays":
        data = {"x": X, "y": Y, **IN_ORDER}
    elif form == "dataset":
        data = {"x": tf.data.Dataset.from_tensor_slices((X, Y)).batch(16)}
    step = tf.function(step) if form == "decorated" else step
    history = fit(step, **data, state=state, overrides=["clip=global_norm", "clip.threshold=1"])

    weight, losses = np.zeros((4, 1)), []
    for x, y in batches:
        weight, loss, _ = descend(weight, x, y, 0.1, limit=1)
        losses.append(loss)
    assert_close([state["weight"], history.run.trace()["train/loss"]], [weight, losses])
    assert history.history == {"loss": [pytest.approx(np.mean(losses))], "rows": [16]}


def test_a_step_without_data_draws_anew_each_time_and_repeats_for_a_seed():
    def draws(seed):
        total = tf.Variable(0.0)
        step = lambda: {"draw": (draw := tf.random.uniform([])), "total": total.assign_add(draw)}  # noqa: E731
        history = fit(step, steps_per_epoch=5, state={"total": total}, overrides=[f"seed={seed}"])
        return history.run.trace()["train/draw"].tolist()

    first = draws(1)
    assert len(set(first)) == 5
    assert first == draws(1) != draws(2)


def test_an_eager_step_gets_its_batches_as_they_are_and_no_sooner_than_a_loop_would():
    net, seen = line(), []

    def depth(tree):
        return 1 + max(map(depth, tree), default=0)

    def trees():
        for tree in [(), ((), ()), [[()]]]:
            seen.append("made")
            yield [tree]

    def step(batch):
        seen.append(depth(batch))
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(net(tf.ones((depth(batch), 4))))
        net.optimizer.apply(tape.gradient(loss, net.weights), net.weights)
        return loss

    fit(step, trees(), state={"net": net}, overrides=["compile=eager"])
    assert seen == ["made", 2, "made", 3, "made", 4]
    assert net.get_weights()[1] == pytest.approx(-0.05 * (2 + 3 + 4))
    assert not same_weights(net, line())


@pytest.mark.as_shipped
def test_a_residual_layer_trains_without_the_errors_of_tensorflows_fusion(capfd):
    def residual():
        x = keras.Input((4,))
        return keras.Model(x, layers.ReLU()(layers.Dense(4)(x) + x))

    ours, theirs = line(None, residual), line(None, residual, run_eagerly=True)
    options = {"batch_size": 20, "shuffle": False, "validation_data": (X, Y), "verbose": 0}
    history = fit(ours, X, Y, **options).history
    assert "empty op name" not in capfd.readouterr().err
    assert_close(history.values(), theirs.fit(X, Y, **options).history.values())


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("width", "steps", "mode"),
    [(2, 1_200, "graph"), (2, 4_200, "xla"), (30_000, 1_200, "xla"), (30_000, 900, "graph")],
)
def test_xla_is_chosen_where_the_steps_repay_compiling(width, steps, mode):
    model = line(None, lambda: layers.Dense(width))
    stop = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: setattr(model, "stop_training", True)
    )
    assert fit(model, X, Y, 16, steps // 3, callbacks=[stop]).run.summary["compile"] == mode
