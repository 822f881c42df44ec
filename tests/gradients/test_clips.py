from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from bench import Bench, assert_all_close, batch_of, clipped, norm
from runner import ConfigError, Role, own_code
from support import choices, write

CLIPS = choices("clip")


@pytest.mark.parametrize(
    ("overrides", "grads", "expected"),
    [
        ("clip=none", [[-3, 40]], [[-3, 40]]),
        ("clip=value", [[-3, 0.5, 4]], [[-1, 0.5, 1]]),
        ("clip=value clip.min=0 clip.max=2", [[-3, 0.5, 4]], [[0, 0.5, 2]]),
        ("clip=norm", [[3], [4]], [[1], [1]]),
        ("clip=global_norm", [[3], [4]], [[0.6], [0.8]]),
        (
            "clip=average_norm clip.threshold=0.9",
            [[[-3, 0, 0], [4, 0, 0]]],
            [[[-3, 0, 0], [4, 0, 0]]],
        ),
        (
            "clip=average_norm clip.threshold=0.8",
            [[[-3, 0, 0], [4, 0, 0]]],
            [[[-2.88, 0, 0], [3.84, 0, 0]]],
        ),
        ("clip=global_norm clip.match=a|b", [[3], [4], [50]], [[0.6], [0.8], [50]]),
        ("clip=global_norm clip.exclude=a", [[50], [3], [4]], [[50], [0.6], [0.8]]),
    ],
)
def test_worked_values(overrides, grads, expected):
    assert_all_close(clipped(grads, *overrides.split()), expected)


def test_adaptive_limits_each_unit_by_its_own_weights():
    bench = Bench([[[3, 0], [4, 0]], [3, 4]], "clip=adaptive", "clip.threshold=0.1")
    moved = bench.push([[6, 6], [8, 8]], [0, 10])
    assert_all_close(moved, [[[0.3, 6e-5], [0.4, 8e-5]], [0, 0.5]], rtol=1e-5)


@pytest.mark.parametrize("exempt", [True, False])
def test_adaptive_exempts_the_last_layer_by_default(exempt):
    layers = [keras.layers.Dense(1, kernel_initializer="ones", use_bias=False) for _ in range(2)]
    model = keras.Sequential([keras.Input((1,)), *layers])
    bench = Bench(
        Role(model), "clip=adaptive", *([] if exempt else ["clip.exempt_last_layer=false"])
    )
    assert_all_close(bench.push([[5]], [[5]]), [[[0.01]], [[5 if exempt else 0.01]]], rtol=1e-4)


def test_percentile_includes_the_current_norm():
    bench = Bench([[0]], "clip=percentile", "clip.percentile=50")
    assert [bench.push([size])[0][0] for size in (1, 2, 10)] == [1, 1.5, 2]


def test_percentile_follows_numpy_over_a_sliding_window():
    norms = np.random.default_rng(0).integers(0, 9, 40).astype(float)  # With ties and zeros.
    bench = Bench([[0]], "clip=percentile", "clip.percentile=30", "clip.window=7")
    for index, size in enumerate(norms):
        bench.push([size])
        limit = np.percentile(norms[max(index - 6, 0) : index + 1], 30)
        assert bench.row["grad/norm_clipped"] == pytest.approx(min(size, limit))


def warmed_up_zscore(weights):
    """After 25 norms with mean 1 and deviation 0.1."""
    bench = Bench(weights, "clip=zscore")
    for size in [1, *(1 + np.resize([1, -1], 24) * 0.1 * np.sqrt(25 / 24))]:
        unit = [np.ones_like(weight) / norm(map(np.ones_like, weights)) for weight in weights]
        bench.push(*(size * part for part in unit))
        assert bench.row["grad/clipped"] == 0
    return bench


def test_zscore_worked_value():
    bench = warmed_up_zscore([[0.0]])
    bench.push([2])
    assert bench.row["grad/norm_clipped"] == pytest.approx(1.0625, rel=1e-5)


def test_zscore_follows_its_formula_and_adapts_to_a_lasting_rise():
    bench, mean, variance, fired = warmed_up_zscore([[0.0]]), 1.0, 0.01, 0
    for size in 1.5 * np.random.default_rng(0).normal(1, 0.1, 80):
        bench.push([size])
        z = (size - mean) / (np.sqrt(variance) + 1e-6)
        target = mean + 2.5**2 * np.sqrt(variance) / z if z > 2.5 else size
        assert bench.row["grad/norm_clipped"] == pytest.approx(target, rel=1e-5)
        seen = min(size, mean + 2.5 * (np.sqrt(variance) + 1e-6))
        mean = 0.97 * mean + 0.03 * seen
        variance = 0.97 * variance + 0.03 * (seen - mean) ** 2
        fired += bench.row["grad/clipped"]
    assert 0 < fired < 40


def linear_loss(bench):
    """Each example's gradient is the example itself."""
    (weight,) = bench.role.weights.values()
    return lambda batch, key: {"linear": tf.reduce_sum(batch.data * weight, axis=1)}


@pytest.mark.parametrize("accumulate", [1, 2])
def test_per_example_clips_before_the_mean(accumulate):
    bench = Bench([[0, 0]], "clip=per_example", f"train.accumulate={accumulate}")
    row = bench.update(linear_loss(bench), batch_of(np.array([[3, 4], [0, 0.5]])))
    assert_all_close(bench.weights, [[-0.3, -0.65]])
    assert row["grad/norm"] == pytest.approx(np.hypot(1.5, 2.25))
    assert row["grad/clipped"] == 1


def test_per_example_clips_true_gradients_and_then_weighs_them():
    bench = Bench([[0, 0]], "clip=per_example", "precision=mixed_float16")
    bench.update(linear_loss(bench), batch_of(np.array([[3, 4], [0, 0.5], [9, 9]]), [3, 1, 0]))
    assert_all_close(bench.weights, [[-0.45, -0.725]])


@pytest.mark.parametrize("compiled", [False, True])
def test_per_example_gives_each_example_its_own_dropout_mask(compiled):
    dense = keras.layers.Dense(1, kernel_initializer="zeros", use_bias=False)
    model = keras.Sequential([keras.Input((16,)), keras.layers.Dropout(0.5), dense])
    bench = Bench(Role(model), "clip=per_example", "clip.threshold=1e6")
    if compiled:
        bench.updater.update = tf.function(bench.updater.update, autograph=False)
    bench.update(
        lambda b, _: {"sum": model(b.data, training=True)[:, 0]}, batch_of(np.ones((8, 16)))
    )
    assert len(np.unique(bench.weights[0])) > 2  # One shared mask would give only 0 and -2.


def test_per_example_counts_a_regulariser_once_and_unclipped():
    dense = keras.layers.Dense(
        1, kernel_initializer="ones", kernel_regularizer=keras.regularizers.L2(5), use_bias=False
    )
    model = keras.Sequential([keras.Input((1,)), dense])
    bench = Bench(Role(model), "clip=per_example")
    bench.update(lambda b, _: {"sum": model(b.data)[:, 0]}, batch_of(np.full((4, 1), 3.0)))
    assert_all_close(bench.weights, [[[1 - 1 - 10]]])


def test_per_example_refuses_batch_norm(train, project):
    with pytest.raises(ConfigError, match="batch norm"):
        train("clip=per_example", "model.batch_norm=true")
    assert not (project / "outputs").exists()


def ready(clip, shapes):
    """A bench whose clip limits gradients to a size of about 1, from its next step on."""
    weights = [np.full(shape, 2.0) for shape in shapes]
    if clip == "zscore":
        return warmed_up_zscore(weights)
    overrides = {"adaptive": ["clip.threshold=0.25"], "percentile": ["clip.percentile=50"]}
    bench = Bench(weights, f"clip={clip}", *overrides.get(clip, []))
    for _ in range(2 * (clip == "percentile")):
        bench.push(*(weight / norm(weights) for weight in weights))
    return bench


def through(bench, grads):
    """The clip's output for one example with these gradients, free of the weights' rounding."""
    params = list(bench.role.weights.values())
    seen = {}
    bench.updater.optimizers.groups["default"].optimizer.apply = lambda new, _: seen.update(new=new)

    def loss(batch, key):
        pairs = zip(batch.data, params, strict=True)
        return {"dot": sum(tf.reduce_sum(tf.reshape(g * p, [len(g), -1]), 1) for g, p in pairs)}

    bench.row = bench.update(loss, batch_of([grad[None] for grad in grads]))
    return [grad.numpy() for grad in seen["new"]]


def whole(grads):
    return [np.concatenate([grad.ravel() for grad in grads])]


# For each clip: the pieces that it scales as one, and each piece's limit on the `ready` bench.
PIECES = {
    "none": (whole, lambda piece: np.inf),
    "value": (lambda grads: list(whole(grads)[0]), lambda piece: 1),
    "norm": (list, lambda piece: 1),
    "global_norm": (whole, lambda piece: 1),
    "average_norm": (list, lambda piece: piece.size),
    "adaptive": (lambda grads: [*grads[0].T, grads[1]], lambda piece: 0.25 * 2 * piece.size**0.5),
    "percentile": (whole, lambda piece: 1),
    "zscore": (whole, lambda piece: 1.25),
    "per_example": (whole, lambda piece: 1),
}
SHAPES = [(3, 2), (4,)]


@pytest.mark.exhaustive
@pytest.mark.parametrize("clip", CLIPS)
@settings(max_examples=8)
@given(seed=st.integers(0, 2**32 - 1), exponent=st.sampled_from([-20, -2, -0.3, 0, 0.5, 3, 25]))
def test_each_piece_is_bounded_keeps_its_direction_and_is_untouched_below_the_limit(
    clip, seed, exponent
):
    random = np.random.default_rng(seed)
    grads = [np.float32(random.normal(size=shape) * 10.0**exponent) for shape in SHAPES]
    pieces, limit = PIECES[clip]
    bench = ready(clip, SHAPES)
    after = through(bench, grads)
    over = False
    for old, new in zip(pieces(grads), pieces(after), strict=True):
        if norm([old]) <= limit(old):
            np.testing.assert_array_equal(new, old)
        else:
            over = True
            assert 0.79 * limit(old) < norm([new]) <= limit(old) * (1 + 1e-5)
            np.testing.assert_allclose(new / norm([new]), old / norm([old]), atol=1e-6)
    assert bench.row["grad/clipped"] == over
    assert bench.row["grad/norm"] == pytest.approx(norm(grads), rel=1e-6)


@pytest.mark.parametrize("clip", CLIPS)
def test_zero_gradients_stay_zero(clip):
    zeros = [np.zeros(shape, np.float32) for shape in SHAPES]
    assert_all_close(through(ready(clip, SHAPES), zeros), zeros, atol=0)


def sparse_and_dense(overrides, rows):
    """The weights and norms after three steps, looking rows up and multiplying by one-hots."""
    results = []
    for sparse in (True, False):
        bench = Bench([np.arange(10.0).reshape(5, 2) / 3], *overrides)
        (table,) = bench.role.weights.values()

        def loss(batch, key, sparse=sparse, table=table):
            ids = tf.cast(batch.data, tf.int32)
            found = tf.gather(table.value, ids) if sparse else tf.one_hot(ids, 5) @ table.value
            return {"square": tf.reduce_sum((found + 1) ** 2, axis=[1, 2])}

        norms = [
            bench.update(loss, batch_of(np.array([rows, rows[::-1]])))["grad/norm"]
            for _ in range(3)
        ]
        results.append([*bench.weights, norms])
    return results


@pytest.mark.exhaustive
@pytest.mark.parametrize("clip", CLIPS)
@settings(max_examples=3)
@given(rows=st.lists(st.integers(0, 4), min_size=1, max_size=4))
def test_a_row_looked_up_twice_is_clipped_like_the_dense_gradient(clip, rows):
    overrides = [f"clip={clip}", "optimizer.learning_rate=0.05"]
    assert_all_close(*sparse_and_dense(overrides, [*rows, rows[0]]), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("optimizer", choices("optimizer"))
def test_a_row_looked_up_twice_is_optimised_like_the_dense_gradient(optimizer):
    overrides = [f"optimizer={optimizer}", "optimizer.learning_rate=0.05"]
    assert_all_close(*sparse_and_dense(overrides, [1, 3, 1]), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("key", ["match", "exclude"])
def test_a_pattern_that_matches_nothing_lists_the_paths(key):
    with pytest.raises(ConfigError, match=r"'kernal' matches no variable.*kernel, bias"):
        Bench({"kernel": [1], "bias": [1]}, "clip=norm", f"clip.{key}=kernal")


def test_freezing_the_head_exempts_no_other_layer_and_patterns_may_still_name_it():
    layers = [
        keras.layers.Dense(1, kernel_initializer="ones", use_bias=False, name=n)
        for n in ("body", "head")
    ]
    role = Role(keras.Sequential([keras.Input((1,)), *layers]))
    bench = Bench(
        role,
        "clip=adaptive",
        "clip.exclude=head",
        "groups.top.match=head",
        "groups.top.frozen=true",
    )
    assert_all_close(bench.push([[5]], [[5]]), [[[0.01]], [[0]]], rtol=1e-4)


@pytest.mark.parametrize(
    ("function", "option", "message"),
    [
        (
            "lambda grads, limit: tf.clip_by_global_norm(grads, limit)",
            "limit",
            "one tensor for each",
        ),
        ("lambda grads, step: [g / step for g in grads]", "step", "supplies step itself"),
    ],
)
def test_common_slips_in_a_users_clip_are_explained(function, option, message):
    write("mine.py", f"import tensorflow as tf\nclip = {function}")
    write("conf/clip/mine.yaml", f"_target_: mine.clip\n{option}: 1.0")
    own_code.search_in(Path.cwd())
    with pytest.raises(ConfigError, match=message):
        clipped([[3], [4]], "clip=mine")
