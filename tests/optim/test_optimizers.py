import inspect

import keras
import numpy as np

from bench import Bench, assert_all_close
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
    offered = {Catalog().option("optimizer", kind)["_target_"] for kind in choices("optimizer")}
    wrappers = {"Optimizer", "LossScaleOptimizer", "MultiOptimizer", "OptimizerMap"}
    classes = {name for name, _ in inspect.getmembers(keras.optimizers, inspect.isclass)}
    assert {f"keras.optimizers.{name}" for name in classes - wrappers} <= offered
