"""What a CPU can show of training on a GPU: its settings, its arithmetic and its step's graph."""

from unittest.mock import patch

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework import config as tf_config
from tensorflow.python.framework import kernels
from tensorflow.python.framework.func_graph import FuncGraph

import runner
from runner.data.dataset import Split
from runner.experiment import runtime
from runner.experiment.build import ProgramCache
from runner.experiment.loop import _mode
from runner.gradients import clips, norms
from runner.gradients.chain import changed
from support import cli, request


@pytest.fixture(autouse=True)
def as_on_a_gpu(monkeypatch):
    for module in ("gradients.device", "gradients.norms", "gradients.chain", "experiment.model"):
        monkeypatch.setattr(f"runner.{module}.on_gpu", lambda: True)
    yield
    runtime.set_deterministic(False)


@pytest.mark.parametrize("xla", [False, True])
def test_norms_and_clips_in_float32_agree_with_numpy_up_to_the_largest_numbers(xla):
    @tf.function(jit_compile=xla, autograph=False)
    def measure(grads):
        after = clips.global_norm(grads, tf.constant(1.0))
        moved = changed(dict(enumerate(grads)), dict(enumerate(after)))
        return norms.joint_norm(grads), norms.unit_norms(grads[0]), after, moved

    for size in (1e-12, 1e-3, 1.0, 1e18, 1e25, 3e38):
        grads = [size * np.random.default_rng(0).uniform(-1, 1, shape) for shape in [(40, 5), 7]]
        given = [grad.astype(np.float32) for grad in grads]
        total, units, after, moved = measure([*map(tf.constant, given)])
        true = np.linalg.norm(np.concatenate([grad.ravel() for grad in grads]))
        assert total.numpy() == pytest.approx(true, rel=1e-6)
        np.testing.assert_allclose(units, np.linalg.norm(grads[0], axis=0), 1e-6)
        assert moved.numpy() == (true > 1)
        for ours, grad in zip(after, given, strict=True):
            np.testing.assert_allclose(ours, grad / max(true, np.float64(1)), 1e-6 * (true > 1))
    for bad in (np.nan, np.inf):
        assert not np.isfinite(measure([tf.fill((40, 5), bad), tf.ones(7)])[0])


def operations(loop):
    """All that tracing a chunk makes, in whichever function, loop or condition."""
    inputs, zero, made = loop.collect(0)[0], tf.constant(0, tf.int64), []
    create = FuncGraph._create_op_internal

    def record(*arguments, **keywords):
        made.append(create(*arguments, **keywords))
        return made[-1]

    with patch.object(FuncGraph, "_create_op_internal", record):
        tf.function(loop._loop, autograph=False).get_concrete_function(inputs, zero, zero)
    return made


def has_gpu_kernel(operation):
    return any(
        kernel.device_type in ("GPU", "DEFAULT")
        and all(
            operation.node_def.attr[rule.name].type in rule.allowed_values.list.type
            for rule in kernel.constraint
        )
        for kernel in kernels.get_registered_kernels_for_op(operation.type).kernel
    )


@pytest.mark.parametrize("data", ["digits", "npz data.path=pixels.npz"])
def test_a_step_in_a_graph_keeps_its_arrays_on_the_card_and_in_float32(data):
    if not tf.test.is_built_with_cuda():
        pytest.skip("needs a TensorFlow that lists its GPU kernels")
    pixels = np.random.default_rng(0).integers(256, size=(40, 8, 8), dtype=np.uint8)
    np.savez("pixels.npz", x_train=pixels, y_train=np.arange(40) % 2)
    words = f"data={data} model=cnn model.batch_norm=true clip=global_norm compile=graph"
    loop = ProgramCache().assemble(request(*words.split()).config).loop
    found = operations(loop)
    kinds = {operation.type for operation in found}
    assert {"Conv2DBackpropFilter", "TensorListSetItem"} <= kinds
    assert [kind for kind in kinds if "Scatter" in kind] == []
    assert {operation.type for operation in found if not has_gpu_kernel(operation)} == set()
    wide = [t for operation in found for t in operation.outputs if t.dtype == tf.float64]
    assert max(t.shape.num_elements() for t in wide) == len(loop.updaters["model"].params)


@pytest.mark.parametrize("dtype", ["uint8", "int8", "uint16", "int16"])
def test_a_batch_has_the_very_numbers_and_type_of_the_data(dtype):
    x = np.arange(np.iinfo(dtype).min, np.iinfo(dtype).max + 1).astype(dtype).reshape(4, -1)
    batches = runner.Batches(Split.of(x, np.arange(4)), 4)
    batch = batches.at(batches.collect(0, 0)[0], tf.constant(0, tf.int64))
    np.testing.assert_array_equal(batch.data[0].numpy(), x[batch.row], strict=True)


def test_without_determinism_nothing_is_off_that_model_fit_has():
    runtime.set_deterministic(True)
    assert tf_config.is_op_determinism_enabled()
    assert not tf_config.tensor_float_32_execution_enabled()
    runtime.set_deterministic(False)
    assert not tf_config.is_op_determinism_enabled()
    assert tf_config.tensor_float_32_execution_enabled()


def kernel_of(model):
    return next(x for x in model._flatten_layers() if isinstance(x, keras.layers.RNN)).use_cudnn


def test_a_run_without_determinism_may_use_cudnn_says_it_is_not_exact_and_can_be_forked(launcher):
    words = ["model=gru", "model.hidden=[4]", "train.steps=4", "compile=graph", "tracking=none"]
    assert kernel_of(launcher.cache.assemble(request(*words).config).loop.task.model) is False
    config = request(*words, "deterministic=false").config
    assert kernel_of(launcher.cache.assemble(config).loop.task.model) == "auto"
    run = launcher.train(request(*words, "deterministic=false"))
    assert run.summary["exact"] is False
    assert "not deterministic" in run.summary["exact_reason"]
    assert kernel_of(runner.load(run)) is False
    assert cli("fork", run.dir, "--step", 3).code == 0


@pytest.mark.parametrize(
    ("words", "mode"),
    [
        ("model=cnn", "xla"),
        ("task=sequence", "graph"),
        ("task=sequence model=transformer deterministic=false", "xla"),
    ],
)
def test_xla_is_left_out_only_for_deterministic_embeddings(launcher, words, mode):
    built = launcher.cache.assemble(request(*words.split()).config)
    card = runtime.Runtime("/device:GPU:0", 1, built.runtime.replicas)
    assert _mode(built.config, built.loop.task, card) == mode
