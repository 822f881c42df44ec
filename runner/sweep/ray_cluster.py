"""Workers on a Ray cluster. Each is an actor that holds a worker process and relays its events."""

import contextlib
import logging
import os
import queue
import socket
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import runner
from runner.config import Config, flatten
from runner.errors import ConfigError, listed
from runner.sweep.local import Process, takes_any_gpu
from runner.sweep.pool import Engine, Message

_SECONDS_FOR_A_NODE_TO_ANSWER = 120


@contextlib.contextmanager
def engine(
    configs: Sequence[Config], settings: Config, project: Path, environment: Mapping[str, str]
) -> Iterator[Engine]:
    ray = _connect(settings["address"])
    try:
        _check_nodes(ray, configs, project)
        needs, room = _resources(configs, ray.cluster_resources())
        actor = ray.remote(max_concurrency=2, scheduling_strategy="SPREAD", **needs)(_Relay)
        yield Engine(
            lambda _, hear: _Remote(ray, actor.remote(project, dict(environment)), hear),
            room if settings["workers"] == "auto" else settings["workers"],
        )
    finally:
        ray.shutdown()


class _Relay:
    """Runs on a node. Its worker reads from a pipe, and so ends when the actor does."""

    def __init__(self, project: Path, environment: Mapping[str, str]) -> None:
        self._events: queue.SimpleQueue[Message] = queue.SimpleQueue()
        self._process = Process(self._events.put, project, environment)

    def send(self, order: Message) -> None:
        self._process.send(order)

    def receive(self) -> Message:
        return self._events.get()


class _Remote:
    def __init__(self, ray: Any, actor: Any, hear: Callable[[Message], None]) -> None:
        self._ray, self._actor = ray, actor
        self._listener = threading.Thread(target=self._listen, args=(hear,), daemon=True)
        self._listener.start()

    def send(self, order: Message) -> None:
        # Waiting keeps the orders in sequence. The listener reports a lost actor.
        with contextlib.suppress(self._ray.exceptions.RayError):
            self._ray.get(self._actor.send.remote(order))

    def close(self) -> None:
        self._ray.kill(self._actor)
        self._listener.join(timeout=30)  # Ray can't shut down under a call in progress.

    def _listen(self, hear: Callable[[Message], None]) -> None:
        try:
            while (event := self._ray.get(self._actor.receive.remote()))["event"] != "closed":
                hear(event)
        except self._ray.exceptions.RayError as error:
            event = {"event": "lost", "reason": f"its node was lost ({type(error).__name__})"}
            if getattr(error, "actor_init_failed", False):
                event = {"event": "closed", "reason": str(error).strip().splitlines()[-1]}
        if event["event"] == "closed" and "killed" in event["reason"]:
            # A node that goes down may take its worker first, and get the word out before it goes.
            event["event"] = "lost"
        hear(event)


def _connect(address: str | None) -> Any:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    # Under `uv run`, Ray would copy the working directory to each node, outputs and all.
    os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")
    try:
        import ray
    except ImportError:
        raise ConfigError(
            "sweep.engine=ray needs Ray. Install the extra: `uv sync --extra ray`, or "
            "`pip install 'tape-runner[ray]'`."
        ) from None
    if address and address != "auto":
        _knock(address)
    own = {} if address else {"include_dashboard": False}
    try:
        ray.init(address or "local", logging_level=logging.ERROR, **own)
    except (ConnectionError, RuntimeError, ValueError) as error:
        reason = " ".join(str(error).split())[:300]
        raise ConfigError(f"Can't join Ray at {address or 'this machine'}: {reason}") from None
    return ray


def _knock(address: str) -> None:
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


def _resources(configs: Sequence[Config], cluster: Mapping[str, float]) -> tuple[Config, int]:
    """What one worker asks for, and how many of those the cluster has room for."""
    cpus = max(1 if config["threads"] == "auto" else config["threads"] for config in configs)
    gpus = 0
    if cluster.get("GPU") and any(config["device"] != "cpu" for config in configs):
        if any(not takes_any_gpu(c) and not c["strategy"].get("replicas") for c in configs):
            raise ConfigError(
                "Ray gives out the GPUs. Use device=gpu, and with strategy=mirrored set "
                "strategy.replicas."
            )
        gpus = max(config["strategy"].get("replicas") or 1 for config in configs)
    room = min(cluster.get("CPU", 0) // cpus, cluster["GPU"] // gpus if gpus else 1024)
    return {"num_cpus": cpus, "num_gpus": gpus}, max(int(room), 1)  # It may yet scale up.


def _check_nodes(ray: Any, configs: Sequence[Config], project: Path) -> None:
    """Each node must see the same files as we do, and have the same version of this package."""
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    # Nested, so that it is sent whole, and runs on a node that lacks this package too.
    def inspect(folder: str, paths: list[str]) -> dict[str, Any]:
        import importlib.util
        import os

        found = importlib.util.find_spec("runner") and importlib.import_module("runner")
        return {
            "version": getattr(found, "__version__", None),
            "shared": os.access(folder, os.W_OK),
            "missing": [path for path in paths if not os.access(path, os.R_OK)],
        }

    output_dir = Path(configs[0]["output_dir"])
    named = {v for c in configs for k, v in flatten(c).items() if k.endswith("path") and v}
    paths = [str(project), *sorted(str(path) for path in named if Path(str(path)).is_absolute())]
    nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
    try:
        output_dir.mkdir(parents=True, exist_ok=True)
        probe = tempfile.TemporaryDirectory(prefix=".probe-", dir=output_dir)
    except OSError as error:
        raise ConfigError(f"Can't write in {output_dir}: {error.strerror}.") from None
    with probe as folder:
        answers = [
            ray.remote(inspect)
            .options(
                num_cpus=0, scheduling_strategy=NodeAffinitySchedulingStrategy(n["NodeID"], False)
            )
            .remote(folder, paths)
            for n in nodes
        ]
        for node, answer in zip(nodes, answers, strict=True):
            try:
                seen = ray.get(answer, timeout=_SECONDS_FOR_A_NODE_TO_ANSWER)
                fault = _fault(seen, output_dir)
            except ray.exceptions.RayError as error:
                fault = f"doesn't answer ({type(error).__name__}). Restart or remove it"
            if fault:
                raise ConfigError(f"The Ray node {node['NodeManagerAddress']} {fault}.")


def _fault(seen: Mapping[str, Any], output_dir: Path) -> str | None:
    if seen["version"] != runner.__version__:
        has = f"runner {seen['version']}" if seen["version"] else "no runner"
        return f"has {has}. Install {runner.__version__} in the environment that Ray runs in"
    if not seen["shared"]:
        return (
            f"doesn't share {output_dir}, or can't write there. Choose an output_dir on a file "
            "system that every node mounts at the same path"
        )
    if seen["missing"]:
        return f"can't read {listed(seen['missing'], 4)}. Put that at the same path on every node"
    return None
