"""Starts TensorFlow: its threads, devices and replicas. These are set once for a process."""

import contextlib
import functools
import gc
import json
import logging
import os
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from runner import machine
from runner.config import Config
from runner.errors import ConfigError
from runner.experiment import components
from runner.experiment.quiet import is_worth_showing, without_notices

if TYPE_CHECKING:
    from runner.gradients.replicas import Replicas


log = logging.getLogger(__name__)

_GPU_ADVICE = (
    "Install the gpu extra with `uv sync --extra gpu` or `pip install 'tape-runner[gpu]'`, and "
    "check the driver with nvidia-smi. Or use device=cpu."
)


@dataclass(frozen=True)
class Runtime:
    """The device, the threads and the replicas that this process trains with."""

    device: str
    threads: int
    replicas: "Replicas"


def import_tensorflow(*, touch_gpus: bool = True) -> None:
    """Import TensorFlow and Keras quietly, with the settings that must come first.

    Once the GPUs have been touched, the process can't fork, nor choose among them.
    """
    if "tensorflow" not in sys.modules:
        # Off by default on some processors, where convolutions then take twice as long.
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    if "keras" not in sys.modules:
        os.environ["KERAS_BACKEND"] = "tensorflow"
    with without_notices(), _never_collected():
        import keras
        import tensorflow as tf

        for gpu in tf.config.list_physical_devices("GPU") if touch_gpus else ():
            with contextlib.suppress(RuntimeError, ValueError):  # Set up by the caller.
                tf.config.experimental.set_memory_growth(gpu, True)
    if keras.backend.backend() != "tensorflow":
        raise ConfigError(
            f"Keras is using {keras.backend.backend()}. Set KERAS_BACKEND=tensorflow."
        )
    tf.get_logger().addFilter(is_worth_showing)


@contextlib.contextmanager
def _never_collected() -> Iterator[None]:
    """Keras's modules last as long as the process, so the collector need never walk them."""
    if "keras" in sys.modules or not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def count_gpus() -> int:
    """How many GPUs TensorFlow can use. Another process asks, so that this one claims none."""
    code = "import tensorflow as tf; print(len(tf.config.list_physical_devices('GPU')))"
    answer = subprocess.run([sys.executable, "-P", "-c", code], capture_output=True, text=True)
    return 0 if answer.returncode else int(answer.stdout.split()[-1])


def warn_of_unusable_gpu() -> None:
    """Say what to install, if the machine offers a GPU. For when TensorFlow has found none."""
    if machine.gpus():
        log.warning("TensorFlow can't use this machine's GPU. %s", _GPU_ADVICE)


_warn_once = functools.cache(warn_of_unusable_gpu)


def start(config: Config) -> Runtime:
    """Import TensorFlow, and set up the threads, device and strategy that a config asks for."""
    strategy = config["strategy"]
    if strategy["kind"] == "multi_worker":
        _check_cluster()
    import_tensorflow()
    threads = set_threads(config["threads"])
    device = _set_up_device(config["device"], strategy)
    if "GPU" in device:
        set_deterministic(config["deterministic"])
    elif not config["deterministic"]:
        log.warning("deterministic=false has no effect on a CPU.")
    with without_notices():
        replicas = components.bound(strategy, "strategy")(device)
        _trigger_precision_notice(config["precision"]["_policy_"])
    return Runtime(device, threads, replicas)


def in_use() -> tuple[int, str]:
    """Return the threads and the device of a TensorFlow that the caller has set up."""
    import tensorflow as tf

    threads = int(tf.config.threading.get_intra_op_parallelism_threads()) or machine.cores()
    return threads, "/device:GPU:0" if tf.config.get_visible_devices("GPU") else "/device:CPU:0"


def _trigger_precision_notice(policy: str) -> None:
    """oneDNN says once that a CPU lacks a 16-bit type. Better now than in the midst of a run."""
    import tensorflow as tf

    if policy.startswith("mixed_"):
        with tf.device("CPU"):
            one = tf.ones((1, 1), policy.removeprefix("mixed_"))
            tf.function(tf.matmul, autograph=False)(one, one)


def set_threads(wanted: int | str) -> int:
    """Set TensorFlow's threads if it has yet to start, and return how many it has."""
    import tensorflow as tf

    threading = tf.config.threading
    with contextlib.suppress(RuntimeError):  # Too late: TensorFlow is already running.
        threading.set_intra_op_parallelism_threads(machine.cores() if wanted == "auto" else wanted)
    threads = int(threading.get_intra_op_parallelism_threads()) or machine.cores()
    if wanted not in ("auto", threads):
        raise ConfigError(
            f"The run needs threads={wanted}, but TensorFlow is already running here with "
            f"{threads}. Start a new process, or use threads={threads}."
        )
    return threads


def set_deterministic(wanted: bool) -> None:
    """Have a GPU repeat its results and multiply in full float32, or else be as in `Model.fit`."""
    from tensorflow.python.framework import config

    config.enable_op_determinism() if wanted else config.disable_op_determinism()
    config.enable_tensor_float_32_execution(not wanted)  # It keeps 10 of 23 bits.


def _set_up_device(wanted: str, strategy: Config) -> str:
    import tensorflow as tf

    gpus = tf.config.get_visible_devices("GPU")
    index = int(wanted.partition(":")[2] or 0)
    if wanted.startswith("gpu") and index >= len(gpus):
        fix = f"Choose one from gpu:0 to gpu:{len(gpus) - 1}." if gpus else _GPU_ADVICE
        raise ConfigError(
            f"device={wanted} isn't there: TensorFlow sees {len(gpus) or 'no'} GPUs. {fix}"
        )
    if wanted == "auto" and not tf.config.list_physical_devices("GPU"):
        _warn_once()
    on_gpu = bool(gpus) and wanted != "cpu"
    with contextlib.suppress(RuntimeError, ValueError):  # Already running, or set up by the caller.
        if not on_gpu and strategy["kind"] == "multi_worker":
            tf.config.set_visible_devices([], "GPU")  # That strategy takes every GPU it can see.
        if not on_gpu and (replicas := strategy.get("replicas")):
            cpu = tf.config.list_physical_devices("CPU")[0]
            tf.config.set_logical_device_configuration(
                cpu, [tf.config.LogicalDeviceConfiguration()] * replicas
            )
    return f"/device:GPU:{index}" if on_gpu else "/device:CPU:0"


def _check_cluster() -> None:
    try:
        setup = json.loads(os.environ["TF_CONFIG"])
        cluster, task = setup["cluster"], setup["task"]
        valid = set(cluster) <= {"chief", "worker"} and ":" in cluster[task["type"]][task["index"]]
    except (KeyError, IndexError, TypeError, ValueError):
        valid = False
    if not valid:
        example = {
            "cluster": {"worker": ["host0:2222", "host1:2222"]},
            "task": {"type": "worker", "index": 0},
        }
        raise ConfigError(
            "strategy=multi_worker needs TF_CONFIG to list the workers and say which one this is, "
            f"such as TF_CONFIG='{json.dumps(example)}'"
        )
