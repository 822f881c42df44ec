"""Workers on a Ray cluster. Each is an actor that holds a worker process and relays its events."""

import contextlib
import logging
import os
import queue
import secrets
import socket
import tempfile
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import runner
from runner.config import Config, flatten
from runner.errors import ConfigError
from runner.sweep.executors.base import Emit, Message
from runner.sweep.executors.local import WorkerProcess
from runner.sweep.executors.pool import (
    BYTES_PER_WORKER,
    MOST_WIDE_WORKERS,
    WorkerPool,
    takes_any_gpu,
    workers_that_fit,
)

# The first that starts a local cluster with a token.
_OLDEST_RAY = (2, 59)
_SECONDS_FOR_A_NODE_TO_ANSWER = 120


class RayExecutor(WorkerPool):
    """Runs jobs on the Ray cluster at `sweep.address`, or on one that it starts here."""

    _ray: Any = None

    def prepare(self, configs: Sequence[Config]) -> tuple[int, str]:
        self._ray = ray = _connect(self.settings["sweep"]["address"])
        nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
        _check_nodes(ray, nodes, configs, self.project)
        needs, room = resources(configs, [node["Resources"] for node in nodes])
        self._actor = ray.remote(max_concurrency=2, scheduling_strategy="SPREAD", **needs)(_Relay)
        return room, "Ray"

    def spawn(self, index: int, emit: Emit) -> "_RemoteWorker":
        return _RemoteWorker(self._ray, self._actor.remote(self.project, self.environment), emit)

    def close(self) -> None:
        super().close()
        if self._ray:
            self._ray.shutdown()


class _Relay:
    """Runs on a node. Its worker reads from a pipe, and so ends when the actor does."""

    def __init__(self, project: Path, environment: Mapping[str, str]) -> None:
        self._events: queue.SimpleQueue[Message] = queue.SimpleQueue()
        self._process = WorkerProcess(self._events.put, project, environment)

    def send(self, order: Message) -> None:
        self._process.send(order)

    def receive(self) -> Message:
        return self._events.get()


class _RemoteWorker:
    """The driver's end of a `_Relay`."""

    def __init__(self, ray: Any, actor: Any, emit: Emit) -> None:
        self._ray, self._actor = ray, actor
        self._listener = threading.Thread(target=self._listen, args=(emit,), daemon=True)
        self._listener.start()

    def send(self, order: Message) -> None:
        # Waiting keeps the orders in sequence. The listener reports a lost actor.
        with contextlib.suppress(self._ray.exceptions.RayError):
            self._ray.get(self._actor.send.remote(order))

    def close(self) -> None:
        self._ray.kill(self._actor)
        self._listener.join(timeout=30)  # Ray can't shut down under a call in progress.

    def _listen(self, emit: Emit) -> None:
        try:
            while (event := self._ray.get(self._actor.receive.remote()))["event"] != "closed":
                emit(event)
        except self._ray.exceptions.RayError as error:
            event = {"event": "lost", "reason": f"its node was lost ({type(error).__name__})"}
            if getattr(error, "actor_init_failed", False):
                event = {"event": "closed", "reason": str(error).strip().splitlines()[-1]}
        if event["event"] == "closed" and "killed" in event["reason"]:
            # A node that goes down may take its worker first, and get the word out before it goes.
            event["event"] = "lost"
        emit(event)


def _connect(address: str | None) -> Any:
    # Under `uv run`, Ray would copy the working directory to each node, outputs and all.
    defaults = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"}
    if not address:
        # Despite its name, this holds on Linux too: the node's address is then the loopback one.
        defaults["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
        defaults["RAY_AUTH_TOKEN"] = secrets.token_hex(32)  # Or Ray would write one under ~/.ray.
    os.environ.update(defaults | dict(os.environ))
    try:
        import ray

        if tuple(map(int, ray.__version__.split(".")[:2])) < _OLDEST_RAY:
            raise ImportError
    except ImportError:
        raise ConfigError(
            "sweep.engine=ray needs Ray {}.{} or later. Install the extra: `uv sync --extra ray`, "
            "or `pip install 'tape-runner[ray]'`.".format(*_OLDEST_RAY)
        ) from None
    if address and address != "auto":
        _check_address(address)
    own = {} if address else {"include_dashboard": False}
    try:
        ray.init(address or "local", logging_level=logging.ERROR, **own)
    except (ConnectionError, RuntimeError, ValueError) as error:
        reason = " ".join(str(error).split())[:300]
        raise ConfigError(f"Can't join Ray at {address or 'this machine'}: {reason}") from None
    return ray


def _check_address(address: str) -> None:
    """Ray itself goes on trying a wrong address for many minutes."""
    host, _, port = address.rpartition(":")
    try:
        if "://" in host:
            raise ValueError("Ray Client can't be used")
        socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
    except (OSError, ValueError, OverflowError) as error:
        raise ConfigError(
            f"No Ray cluster answers at sweep.address={address} ({error}). On one of its nodes, "
            "give the HOST:PORT that `ray start --head` printed, or auto."
        ) from None


def resources(
    configs: Sequence[Config], nodes: Sequence[Mapping[str, float]]
) -> tuple[Config, int]:
    """What one worker asks Ray for, and how many workers nodes with these resources hold."""
    gpus = 0
    if any(node.get("GPU") for node in nodes) and any(c["device"] != "cpu" for c in configs):
        if any(not takes_any_gpu(c) and not c["strategy"].get("replicas") for c in configs):
            raise ConfigError(
                "Ray gives out the GPUs. Use device=gpu, and with strategy=mirrored set "
                "strategy.replicas."
            )
        gpus = max(config["strategy"].get("replicas") or 1 for config in configs)
        nodes = [node for node in nodes if node.get("GPU", 0) >= gpus]
    share = int(min((node["CPU"] for node in nodes), default=0)) // MOST_WIDE_WORKERS or 1
    cpus = max(share if config["threads"] == "auto" else config["threads"] for config in configs)
    # Ray would wait for ever to place a worker that asks for more than any node has.
    memory = min(BYTES_PER_WORKER, max((node["memory"] for node in nodes), default=0))
    room = sum(
        workers_that_fit(configs, int(n["CPU"]), n["memory"], gpus and int(n["GPU"]) // gpus)
        for n in nodes
    )
    return {"num_cpus": cpus, "num_gpus": gpus, "memory": memory}, room


def _check_nodes(
    ray: Any, nodes: Sequence[Config], configs: Sequence[Config], project: Path
) -> None:
    """Each node must see the same files as we do, and have the same version of this package."""
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    # Nested, so that it is sent whole, and runs on a node that lacks this package too.
    def find_fault(version: str, folder: str, paths: list[str]) -> str | None:
        import importlib.util
        import os

        found = importlib.util.find_spec("runner") and importlib.import_module("runner")
        if (own := getattr(found, "__version__", None)) != version:
            has = f"runner {own}" if own else "no runner"
            return f"has {has}. Install {version} in the environment that Ray runs in"
        if not os.access(folder, os.W_OK):
            return (
                f"doesn't share {Path(folder).parent}, or can't write there. Choose an output_dir "
                "on a file system that every node mounts at the same path"
            )
        for path in (path for path in paths if not os.access(path, os.R_OK)):
            return f"can't read {path}. Put that at the same path on every node"
        return None

    output_dir = Path(configs[0]["output_dir"])
    named = {
        v for c in configs for k, v in flatten(c).items() if k.endswith(("path", "script")) and v
    }
    paths = [str(project), *sorted(str(path) for path in named if Path(str(path)).is_absolute())]
    try:
        output_dir.mkdir(parents=True, exist_ok=True)
        probe = tempfile.TemporaryDirectory(prefix=".probe-", dir=output_dir)
    except OSError as error:
        raise ConfigError(f"Can't write in {output_dir}: {error.strerror}.") from None
    with probe as folder:
        task, given = ray.remote(num_cpus=0)(find_fault), (runner.__version__, folder, paths)
        places = [NodeAffinitySchedulingStrategy(node["NodeID"], soft=False) for node in nodes]
        answers = [task.options(scheduling_strategy=at).remote(*given) for at in places]
        for node, answer in zip(nodes, answers, strict=True):
            try:
                fault = ray.get(answer, timeout=_SECONDS_FOR_A_NODE_TO_ANSWER)
            except ray.exceptions.RayError as error:
                fault = f"doesn't answer ({type(error).__name__}). Restart or remove it"
            if fault:
                raise ConfigError(f"The Ray node {node['NodeManagerAddress']} {fault}.")
