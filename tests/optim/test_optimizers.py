import inspect

import keras
import numpy as np
import pytest

from bench import Bench, assert_all_close
from runner.config import options
from runner.config.catalog import Catalog
from support import choices


def test_optimistic_adam_follows_the_paper():
    bench = Bench([[0, 0]], "optimizer=optimistic_adam", "optimizer.learning_rate=0.1")
    m = v = 0
    previous = None
    for t, grad in enumerate(np.random.default_rng(0).normal(size=(6, 2)), 1):
        m, v = 0.9 * m + 0.1 * grad, 0.999 * v + 0.001 * grad**2
        u = m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + 1e-7)
        assert_all_close(bench.push(grad), [0.1 * (2 * u - (u if t == 1 else previous))], rtol=1e-4)
        previous = u


def test_every_optimizer_of_keras_is_a_choice():
    offered = {
        Catalog().option("optimizer", kind)["_target_"].rpartition(".")[2]
        for kind in choices("optimizer")
    }
    wrappers = {"Optimizer", "LossScaleOptimizer", "MultiOptimizer", "OptimizerMap"}
    classes = {name for name, _ in inspect.getmembers(keras.optimizers, inspect.isclass)}
    assert classes - wrappers <= offered


def test_ftrl_equals_keras_from_zero_weights_at_a_constant_rate():
    options = {"l1_regularization_strength": 0.8, "l2_regularization_strength": 0.3, "beta": 0.2}
    options |= {"l2_shrinkage_regularization_strength": 0.1, "learning_rate": 0.5}
    bench = Bench(
        [np.zeros(8)], "optimizer=ftrl", *(f"optimizer.{k}={v}" for k, v in options.items())
    )
    peer, weight = keras.optimizers.Ftrl(**options), keras.Variable(np.zeros(8, np.float32))
    for grad in np.random.default_rng(0).normal(size=(10, 8)).astype(np.float32):
        bench.push(grad)
        peer.apply([keras.ops.array(grad)], [weight])
        assert_all_close(bench.weights, [weight.numpy()], atol=1e-6)
    assert 0 < np.count_nonzero(bench.weights[0]) < 8


def test_schedule_free_adamw_follows_the_paper():
    bench = Bench([[1, 2]], "optimizer=schedule_free_adamw", "optimizer.learning_rate=0.1")
    v, x, z = 0, 0, np.array([1.0, 2.0])
    for t, grad in enumerate(np.random.default_rng(0).normal(size=(6, 2)), 1):
        v = 0.999 * v + 0.001 * grad**2
        z = z - 0.1 * grad / (np.sqrt(v / (1 - 0.999**t)) + 1e-8)
        x = x + (z - x) / t
        bench.push(grad)
        assert_all_close(bench.weights, [0.1 * z + 0.9 * x], rtol=1e-5)


def moves(optimizer, *overrides):
    random = np.random.default_rng(0)
    start = {
        "embedding": random.normal(size=(2, 3)),
        "kernel": random.normal(size=(3, 2)),
        "bias": [1e-4],
    }
    bench = Bench(start, f"optimizer={optimizer}", "optimizer.learning_rate=0.6", *overrides)
    steps = [
        bench.push(*(random.normal(size=np.shape(w)) * size for w in start.values()))
        for size in (3, 0.1, 0.1, 1)
    ]
    return np.array([np.concatenate([part.ravel() for part in step]) for step in steps])


@pytest.mark.parametrize("optimizer", choices("optimizer"))
def test_a_schedule_scales_the_step_and_not_the_weights(optimizer):
    tiny = ["schedule=piecewise", "schedule.boundaries=[1]", "schedule.factors=[1,1e-6]"]
    if optimizer == "momentum":  # Keras's velocity holds past steps, which coast on as they were.
        tiny.append("optimizer.momentum=1e-6")
    first, second, *_ = np.abs(moves(optimizer, *tiny)).max(axis=1)
    assert second < 1e-4 < first


@pytest.mark.parametrize("optimizer", choices("optimizer"))
@pytest.mark.exhaustive
def test_every_key_changes_the_update(optimizer):
    node = options(Catalog().option("optimizer", optimizer))
    del node["lazy"]  # It acts on embeddings alone, as gradients/test_sparse.py checks.
    needs = ["optimizer.momentum=0.8"] if "nesterov" in node else []
    others = {
        "exclude_layers": "[kernel]",
        "ns_steps": 2,
        "learning_rate_power": -0.3,
        "beta_2_decay": -0.3,
    }
    base = moves(optimizer, *needs)
    for key, default in node.items():
        value = not default if isinstance(default, bool) else others.get(key, 0.3)
        assert np.abs(moves(optimizer, *needs, f"optimizer.{key}={value}") - base).max() > 1e-5, key
