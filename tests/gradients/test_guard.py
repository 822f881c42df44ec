import keras
import numpy as np
import pytest
import tensorflow as tf

from bench import Bench, assert_all_close, batch_of
from runner import Role

NAN, INF = np.nan, np.inf
HALF = "precision=mixed_float16"


def diverged(bench):
    return bool(bench.updater.guard.diverged())


@pytest.mark.parametrize(("grad", "loss"), [(NAN, 0.0), (INF, 0.0), (1.0, NAN)])
def test_a_non_finite_loss_or_gradient_is_skipped_even_if_a_clip_would_hide_it(grad, loss):
    bench = Bench([[0, 0]], "clip=value")
    assert_all_close(bench.push([grad, 1], loss=loss), [[0, 0]])
    assert (bench.row["grad/skipped"], bench.row["grad/clipped"]) == (1, 0)


def test_policy_zero_keeps_the_good_entries():
    bench = Bench([[0, 0, 0]], "nonfinite.policy=zero", "clip=global_norm")
    assert_all_close(bench.push([NAN, 3, -INF]), [[0, 1, 0]])
    assert bench.row["grad/skipped"] == 0


def test_policy_stop_diverges_at_once():
    bench = Bench([[0]], "nonfinite.policy=stop")
    assert_all_close(bench.push([INF]), [[0]])
    assert diverged(bench)


@pytest.mark.parametrize(
    ("overrides", "bad"),
    [([], NAN), (["nonfinite.policy=zero"], NAN), (["transforms=[skip_above]"], 101)],
)
def test_patience_counts_bad_steps_in_a_row(overrides, bad):
    bench = Bench([[0]], "nonfinite.patience=3", *overrides)
    for grad in (bad, bad, 1, bad, bad):
        bench.push([grad])
        assert not diverged(bench)
    bench.push([bad])
    assert diverged(bench)


def test_the_norm_does_not_overflow_while_it_fits_in_float32():
    bench = Bench([[0], [0]], "clip=global_norm")
    assert_all_close(bench.push([3e30], [4e30]), [[0.6], [0.8]])
    assert bench.row["grad/norm"] == pytest.approx(5e30)
    bench = Bench([[0]], "clip=global_norm", "clip.threshold=0.01")
    assert_all_close(bench.push([1e38]), [[0.01]])


def scales(bench, grads):
    return [(bench.push([grad]), bench.row["loss_scale"])[1] for grad in grads]


def test_the_scale_halves_on_overflow_and_doubles_after_good_steps():
    bench = Bench([[0]], HALF, "precision.growth_interval=2")
    assert scales(bench, [1, INF, 1, 1, 1, 1, 1]) == [2**n for n in (15, 15, 14, 14, 15, 15, 16)]


def test_the_scale_stays_within_its_range():
    bench = Bench([[0]], HALF, "precision.growth_interval=1", f"precision.loss_scale={2**23}")
    assert scales(bench, [1, 1, 1]) == [2**23, 2**24, 2**24]
    assert scales(Bench([[0]], HALF, "precision.loss_scale=2"), [INF] * 3) == [2, 1, 1]


@pytest.mark.parametrize("policy", ["skip", "zero", "stop"])
def test_overflow_is_a_free_skip_until_the_scale_can_shrink_no_more(policy):
    bench = Bench([[0, 0]], HALF, f"nonfinite.policy={policy}", "nonfinite.patience=1")
    for _ in range(15):
        assert_all_close(bench.push([INF, 1]), [[0, 0]])
        assert not diverged(bench)
    bench.push([INF, 1])
    assert diverged(bench)


def test_a_fixed_scale_never_moves_and_its_overflows_count():
    bench = Bench(
        [[0]], HALF, "precision.dynamic=false", "precision.loss_scale=8", "nonfinite.patience=2"
    )
    assert scales(bench, [1, INF, INF]) == [8, 8, 8]
    assert diverged(bench)


def half_precision_step(inputs, *overrides):
    dense = keras.layers.Dense(1, kernel_initializer="zeros", use_bias=False, dtype="mixed_float16")
    model = keras.Sequential([keras.Input((2,)), dense])
    bench = Bench(Role(model), HALF, "clip=global_norm", *overrides)
    row = bench.update(lambda b, _: {"sum": model(b.data)[:, 0]}, batch_of(np.array([inputs])))
    return row, -bench.weights[0][:, 0]


def test_the_threshold_applies_to_unscaled_gradients():
    row, moved = half_precision_step([0.375, 0.5])
    assert (row["grad/norm"], row["grad/clipped"], *moved) == (0.625, 0, 0.375, 0.5)


def test_a_float16_gradient_of_norm_5000_is_reported_as_5000():
    row, moved = half_precision_step([3000, 4000], "precision.loss_scale=4")
    assert row["grad/norm"] == 5000
    assert_all_close([moved], [[0.6, 0.8]])


def test_a_real_float16_overflow_is_skipped():
    row, moved = half_precision_step([3000, 4000])
    assert (row["grad/skipped"], *moved) == (1, 0, 0)


def test_scaling_saves_a_gradient_that_float16_would_flush_to_zero():
    weight = keras.Variable([1.0], name="w")
    for overrides, expected in (([HALF], 1e-8), ([], 0)):
        loss = lambda *_: {"tiny": 1e-8 * tf.cast(tf.cast(weight, tf.float16), tf.float32)}  # noqa: E731
        row = Bench(Role(weight), *overrides).update(loss, batch_of(np.zeros(1)))
        assert row["grad/norm"] == pytest.approx(expected, rel=1e-2, abs=1e-12)


@pytest.mark.parametrize("policy", ["skip", "zero"])
def test_a_bad_batch_never_reaches_the_batch_norm_statistics(policy):
    model = keras.Sequential([keras.Input((1,)), keras.layers.BatchNormalization(momentum=0.5)])
    bench = Bench(Role(model), f"nonfinite.policy={policy}")
    for data in ([[1], [3]], [[NAN], [3]]):
        bench.update(
            lambda b, _: {"sum": model(b.data, training=True)[:, 0]}, batch_of(np.array(data))
        )
        assert_all_close(bench.weights[2:], [[1], [1]])
