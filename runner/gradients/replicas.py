"""Where a batch is split, and its gradients summed: one device, several, or several processes.

Only differentiation runs on the replicas. Each process keeps one copy of the variables and updates
it from the summed gradient, so every replica shares one clip and one decision to skip.
"""

import json
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from runner.errors import ConfigError

# `strategy.run` would rewrite its function with AutoGraph, which nothing else here does.
do_not_convert = tf.autograph.experimental.do_not_convert


class Replicas:
    """The devices that share each batch. This class is a single one."""

    count = 1
    is_chief = True

    def sum(self, function: Callable[[tf.Tensor | int], Any]) -> Any:
        """Call `function` with each replica's index, and add up the nests of tensors it returns."""
        return function(0)

    def from_chief(self, values: np.ndarray) -> np.ndarray:
        """The chief's values, in every process."""
        return values

    def largest(self, values: Sequence[float]) -> list[float]:
        """The largest of each value over the processes, so that all of them decide alike."""
        return list(values)


class _Mirrored(Replicas):
    def __init__(self, strategy: tf.distribute.Strategy) -> None:
        self._strategy = strategy
        self.count = strategy.num_replicas_in_sync

    def sum(self, function: Callable[[tf.Tensor | int], Any]) -> Any:
        def replica() -> Any:
            context = tf.distribute.get_replica_context()
            return context.all_reduce("SUM", function(context.replica_id_in_sync_group))

        results = self._strategy.run(do_not_convert(replica))
        return self._strategy.experimental_local_results(results)[0]


class _Workers(_Mirrored):
    def __init__(self, strategy: tf.distribute.Strategy, is_chief: bool) -> None:
        super().__init__(strategy)
        self.is_chief = is_chief
        self._stacked = tf.function(self._stack, autograph=False)

    def from_chief(self, values: np.ndarray) -> np.ndarray:
        # The chief holds replica 0. A float64 carries any float32 or counter exactly.
        return self._stacked(tf.constant(values, tf.float64)).numpy()[0].astype(values.dtype)

    def largest(self, values: Sequence[float]) -> list[float]:
        return list(self._stacked(tf.constant(values, tf.float64)).numpy().max(axis=0))

    def _stack(self, values: tf.Tensor) -> tf.Tensor:
        spread = self._strategy.run(do_not_convert(lambda: tf.identity(values[None])))
        return self._strategy.gather(spread, axis=0)


def single(device: str) -> Replicas:
    """One device."""
    return Replicas()


def mirrored(device: str, replicas: int | None = None) -> Replicas:
    """Several devices of one kind in this process: by default all of its GPUs."""
    kind = tf.DeviceSpec.from_string(device).device_type
    names = [logical.name for logical in tf.config.list_logical_devices(kind)]
    if (replicas or 1) > len(names):
        fix = (
            "Lower it."
            if kind == "GPU"
            else "TensorFlow is already running here, so start a new process."
        )
        raise ConfigError(
            f"strategy.replicas is {replicas}, but there are {len(names)} {kind} devices. {fix}"
        )
    if replicas is None and kind == "CPU":
        raise ConfigError(
            "strategy=mirrored on a CPU needs a number of replicas. Add strategy.replicas=2."
        )
    # NCCL, the default, serves GPUs only.
    adder = tf.distribute.ReductionToOneDevice() if kind == "CPU" else None
    return _Mirrored(tf.distribute.MirroredStrategy(names[:replicas], adder))


_workers: list[_Workers] = []  # A process can join a cluster once.


def multi_worker(device: str) -> Replicas:
    """The processes of the cluster that `TF_CONFIG` describes."""
    if not _workers:
        try:
            strategy = tf.distribute.MultiWorkerMirroredStrategy()
        except (RuntimeError, ValueError) as error:
            raise ConfigError(f"Can't join the cluster in TF_CONFIG: {error}") from None
        setup = json.loads(os.environ["TF_CONFIG"])
        first = "chief" if "chief" in setup["cluster"] else "worker"
        _workers.append(
            _Workers(strategy, (setup["task"]["type"], setup["task"]["index"]) == (first, 0))
        )
    return _workers[0]
