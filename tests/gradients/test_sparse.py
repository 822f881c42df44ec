"""Updates of a table's rows, against Keras's dense update of the same rows."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.ops import gen_math_ops

import runner
from runner import ConfigError
from runner.experiment.loop import build_loop
from runner.gradients.batch import Batch
from runner.gradients.random import key_for
from support import choices, request, tiered, write

ROWS = 40
NET = f"""
import keras

def build(input_shape, outputs):
    return keras.Sequential([
        keras.Input(input_shape, dtype="int32"),
        keras.layers.Embedding({ROWS}, 3),
        keras.layers.Flatten(),
        keras.layers.Dense(outputs),
    ])
"""
# Rows repeat within a batch, and some come back after a step away. The last example is padding.
IDS = np.array([[[1, 1], [1, 2], [3, 39], [7, 7]], [[0, 2], [2, 4], [5, 5], [7, 7]]] * 2)
WEIGHT = np.array([1, 1, 1, 0], np.float32)
WHOLE = ("adafactor", "lamb", "muon")


@pytest.fixture
def updated(launcher):
    """The state before and after each of some updates, and the updater's last metrics."""
    write("net.py", NET)
    np.savez("ids.npz", x_train=IDS.reshape(-1, 2), y_train=np.arange(16) % 2)

    def updated(*words, dense=False, scale=1.0, jit=None, shape=(4, 2)):
        base = "data=npz data.path=ids.npz data.val_fraction=0 model=file model.path=net.py"
        experiment = launcher.cache.assemble(request(*base.split(), *words).config)
        loop = build_loop(experiment.config, experiment.loop.task, experiment.runtime)
        updater, model = loop.updaters["model"], loop.task.model

        def loss(batch, key):
            return {"square": scale * tf.reduce_sum(tf.square(model(batch.data) - 1), 1)}

        def step(ids):
            batch, key = Batch(ids, tf.constant(WEIGHT), tf.range(4)), key_for(0, 0)
            gradients = (updater.differentiate if dense else updater.gradients)(loss, batch, key)
            updater.apply(gradients, tf.constant(0, tf.int64), key)
            sparse = any(isinstance(g, tf.IndexedSlices) for g in gradients.grads.values())
            return updater.step_metrics.drain() | {"sparse": tf.constant(sparse)}

        if jit is not None:
            step = tf.function(
                step, [tf.TensorSpec(shape, tf.int32)], autograph=False, jit_compile=jit
            )
        states = [loop.state.snapshot()]
        for ids in IDS:
            metrics = step(tf.constant(ids, tf.int32))
            states.append(loop.state.snapshot())
        return states, {name: float(tf.cast(v, "float32")) for name, v in metrics.items()}, updater

    return updated


def table(state):
    return next(array for name, array in state.items() if name.endswith("/embeddings"))


def assert_close(one, other):
    for name in one:
        np.testing.assert_allclose(one[name], other[name], rtol=2e-5, atol=1e-7, err_msg=name)


CASES = [
    *(f"clip={kind}" for kind in choices("clip")),
    *(f"transforms=[{kind}]" for kind in choices("transforms")),
    "penalties=[l2]",
    "penalties=[gradient_norm]",
    "optimizer=adagrad",
    "train.accumulate=2",
    "precision=mixed_float16 precision.loss_scale=8",
]
QUICK = ["clip=global_norm", "clip=average_norm", "transforms=[noise]", "train.accumulate=2"]
LAZY = [kind for kind in choices("optimizer") if kind not in WHOLE]


@pytest.mark.parametrize("case", tiered(CASES, QUICK, [c for c in CASES if c not in QUICK]))
def test_an_exact_optimizer_gives_the_dense_update(updated, case):
    words = ["optimizer=sgd", *case.split()]
    if "threshold" in request(*words).config["clip"]:
        words += ["clip.threshold=0.01"]
    states, metrics, _ = updated(*words)
    dense_states, dense_metrics, _ = updated(*words, dense=True)
    needs_all_rows = case.startswith("penalties") or "per_example" in case
    assert (metrics.pop("sparse"), dense_metrics.pop("sparse")) == (not needs_all_rows, False)
    assert_close(metrics, dense_metrics)
    assert_close(states[-1], dense_states[-1])


@pytest.mark.exhaustive
def test_replicas_give_the_update_of_one_device(updated):
    words = "optimizer=adam", "optimizer.lazy=true", "clip=global_norm"
    alone, *_ = updated(*words)
    shared, metrics, _ = updated(*words, "strategy=mirrored", "strategy.replicas=2", jit=False)
    assert metrics["sparse"]
    assert_close(alone[-1], shared[-1])


@pytest.mark.parametrize("kind", tiered(LAZY, ["adamw"], [k for k in LAZY if k != "adamw"]))
def test_a_lazy_optimizer_updates_the_rows_looked_up_as_usual_and_no_others(updated, kind):
    states, _, updater = updated(f"optimizer={kind}", "optimizer.lazy=true")
    optimizer, params = updater.optimizers.groups["default"].optimizer, updater.params
    variables, model = updater.learned, updater.role.networks[0]
    for ids, before, after in zip(IDS, states, states[1:], strict=False):
        for name, variable in variables.items():
            variable.assign(before[f"model/{name}"])
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.square(model(ids[:3]) - 1)) / 3
        grads = tape.gradient(loss, [*params.values()])
        optimizer.apply([*map(tf.convert_to_tensor, grads)], [*params.values()])
        looked_up = np.isin(np.arange(ROWS), ids[:3])[:, None]
        expected = {f"model/{name}": variable.numpy() for name, variable in variables.items()}
        for name in (name for name in expected if expected[name].shape == (ROWS, 3)):
            expected[name] = np.where(looked_up, expected[name], before[name])
        assert_close(expected, after)


@pytest.mark.parametrize(
    "how", [pytest.param({"jit": True}, marks=pytest.mark.slow), {"dense": True}]
)
def test_lazy_adam_is_the_same_under_xla_and_from_a_dense_gradient(updated, how):
    words = "optimizer=adam", "optimizer.lazy=true", "clip=global_norm", "clip.threshold=0.01"
    assert_close(updated(*words)[0][-1], updated(*words, **how)[0][-1])


def test_batches_whose_shapes_vary_keep_a_gradient_sparse(updated):
    words = "optimizer=adam", "optimizer.lazy=true", "clip=global_norm", "clip.threshold=0.01"
    states, metrics, _ = updated(*words, jit=False, shape=(None, 2))
    assert metrics["sparse"]
    assert_close(updated(*words, dense=True)[0][-1], states[-1])


@pytest.mark.parametrize("policy", ["skip", "zero"])
def test_a_bad_gradient_moves_no_row(updated, policy):
    words = "optimizer=adamw", "optimizer.lazy=true", f"nonfinite.policy={policy}"
    states, metrics, _ = updated(*words, scale=np.nan)
    assert metrics["grad/skipped"] == (policy == "skip")
    np.testing.assert_array_equal(table(states[0]), table(states[-1]))


@pytest.mark.parametrize("kind", WHOLE)
def test_an_optimizer_of_whole_tensors_cannot_be_lazy(updated, kind):
    with pytest.raises(ConfigError, match="can't be lazy"):
        updated(f"optimizer={kind}", "optimizer.lazy=true")


def test_lazy_without_an_embedding_is_pointed_out(train, caplog):
    train("optimizer.lazy=true", "compile=eager", "train.steps=0")
    assert "optimizer.lazy has no effect" in caplog.text


class TestUnderFit:
    @staticmethod
    def trained(fit, optimizer, **more):
        keras.utils.set_random_seed(0)
        layers = [keras.layers.Embedding(ROWS, 3), keras.layers.Flatten(), keras.layers.Dense(1)]
        model = keras.Sequential([keras.Input((2,), dtype="int32"), *layers])
        model.compile(optimizer, "mse", jit_compile=False)
        x, y = IDS[:2].reshape(-1, 2)[:7], np.arange(7.0)
        fit(model, x, y, batch_size=4, shuffle=False, verbose=0, **more)
        return model.get_weights()[0]

    def test_a_clip_adds_up_duplicate_rows_and_sgd_moves_just_those(self, monkeypatch):
        class Dense(keras.optimizers.SGD):
            def apply(self, grads, variables):
                super().apply([*map(tf.convert_to_tensor, grads)], variables)

        expected = self.trained(keras.Model.fit, Dense(0.5, global_clipnorm=0.1))
        monkeypatch.delattr(gen_math_ops, "unsorted_segment_sum")  # What makes a gradient dense.
        overrides = ["tracking=none", "clip=global_norm", "clip.threshold=0.1"]
        table = self.trained(runner.fit, keras.optimizers.SGD(0.5), overrides=overrides)
        np.testing.assert_allclose(table, expected, atol=1e-6)

    def test_lazy_adam_leaves_a_row_alone_while_it_is_not_looked_up(self):
        overrides = ["tracking=none", "optimizer.lazy=true"]
        table = self.trained(runner.fit, keras.optimizers.Adam(0.1), overrides=overrides)
        first = self.trained(lambda *_, **__: None, "adam")
        # Adam's first step is its rate. Row 39 is in the first batch alone, and row 6 in neither.
        np.testing.assert_allclose(abs(table - first)[[39, 6]], [[0.1] * 3, [0] * 3], atol=1e-3)
