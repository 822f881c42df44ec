"""Keeps the processes of `strategy=multi_worker` in step."""

import contextlib
import json
import zlib
from collections.abc import Iterator

import numpy as np

from runner.config import Config, flatten
from runner.errors import ConfigError, RunnerError
from runner.experiment.build import Experiment

_LOST = ("UnavailableError", "AbortedError", "CancelledError", "DeadlineExceededError")


def has_workers(config: Config) -> bool:
    """Return whether several processes train this run together."""
    return config["strategy"]["kind"] == "multi_worker"


def follow_chief(experiment: Experiment, step: int) -> None:
    """Give every worker the chief's variables, after checking that all were asked the same."""
    loop, data = experiment.loop, experiment.data
    # Paths and threads may differ between machines. What the paths hold may not.
    flat = flatten(experiment.config)
    shared = {k: v for k, v in flat.items() if not k.endswith(("path", "_dir", "threads"))}
    ours = {
        "configs": zlib.crc32(json.dumps(shared).encode()),
        "data": zlib.crc32(
            json.dumps([data.fingerprint, data.stream and data.stream.mark]).encode()
        ),
        "checkpoints": step,
    }
    for what, mark in ours.items():
        highest, lowest = loop.replicas.largest([mark, -mark])
        if highest != -lowest:
            raise ConfigError(
                f"The workers have different {what}. Give each the same command and data, and "
                "keep output_dir on a shared file system."
            )
    own = loop.state.snapshot()
    loop.state.restore({name: np.asarray(loop.replicas.from_chief(v)) for name, v in own.items()})


@contextlib.contextmanager
def lost_worker_reported(config: Config) -> Iterator[None]:
    """Turn TensorFlow's error for a worker that has gone into one that says what to do."""
    try:
        yield
    except Exception as error:
        if type(error).__name__ in _LOST and has_workers(config):
            raise RunnerError(
                "Lost contact with another worker. Start `runner resume` on every worker to go on "
                "from the last checkpoint."
            ) from error
        raise
