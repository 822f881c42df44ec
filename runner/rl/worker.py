"""A worker process, which runs environments for the trainer and never imports TensorFlow.

Its socket carries lines of JSON. The first sets it up, and each later one lists orders as
`[environment's number, verb, argument]`. A reply has the `STATE` of each order's environment, or an
error. The bytes of the observations follow it.
"""

import contextlib
import json
import logging
import os
import signal
import socket
import sys
import threading
import traceback
from typing import Any

import numpy as np

from runner.data.dataset import Spec
from runner.errors import ConfigError
from runner.rl.actions import Discrete
from runner.rl.environment import EnvFactory, Environment, UnknownEnvironment

STATE = ("total", "over", "reward", "terminated", "weight", "repeatable")
# How long a worker has to close its environments, and a trainer to save after a SIGTERM to both.
GRACE_SECONDS = 5


def observation_buffer(factory: EnvFactory, count: int) -> np.ndarray:
    """Room for observations, in a type that loses nothing."""
    return np.zeros((count, *factory.shape), np.uint8 if factory.encoding["pixels"] else float)


def _carry_out(
    orders: list[Any], envs: dict[int, Environment], factory: EnvFactory
) -> tuple[dict[str, Any], bytes]:
    states, observations, space = [], observation_buffer(factory, len(orders)), factory.actions
    for i, (number, verb, argument) in enumerate(orders):
        if verb == "make":
            envs[number] = factory(argument)
        env = envs[number]
        if verb == "close":
            envs.pop(number).close()
        elif verb == "reset":
            env.reset(argument)
        elif verb == "step":
            env.step(argument if isinstance(space, Discrete) else space.low.dtype.type(argument))
        if verb in ("reset", "step"):
            observations[i] = env.observation
        states.append([getattr(env, name) for name in STATE])
    return {"states": states, "warnings": list(factory.warned)}, observations.tobytes()


def _report(error: Exception) -> dict[str, Any]:
    if isinstance(error, UnknownEnvironment):
        advice = "A worker is a new process: write MODULE:ID, so that it registers the id too."
        return {"refusal": f"{error} {advice}"}
    if isinstance(error, ConfigError):
        return {"refusal": str(error)}
    return {"error": f"{type(error).__name__}: {error}\n{traceback.format_exc().rstrip()}"}


def _end_soon(*_: object) -> None:
    """Slurm and systemd signal every process of a job, and the trainer needs us until it saves."""
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    timer = threading.Timer(GRACE_SECONDS, os.kill, (os.getpid(), signal.SIGTERM))
    timer.daemon = True
    timer.start()


def main() -> None:
    """Serve the socket whose descriptor is the first argument, until the trainer closes it."""
    trainer = socket.socket(fileno=int(sys.argv[1]))
    # If a simulator's own processes held the socket, our death would go unnoticed.
    trainer.set_inheritable(False)
    os.register_at_fork(after_in_child=trainer.close)
    signal.signal(signal.SIGTERM, _end_soon)
    for number in (signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, lambda *_: None)
    logging.getLogger("runner").setLevel(logging.ERROR)  # The trainer gives our warnings.

    messages = map(json.loads, os.fdopen(trainer.fileno(), "rb", closefd=False))
    name, time_limit, shape, encoding = next(messages)
    factory = EnvFactory(name, time_limit, Spec(tuple(shape), 0, "nothing", encoding=encoding))
    envs: dict[int, Environment] = {}
    with contextlib.suppress(ConnectionError):
        for orders in messages:
            try:
                reply, observations = _carry_out(orders, envs, factory)
            except Exception as error:
                reply, observations = _report(error), b""
            trainer.sendall(f"{json.dumps(reply)}\n".encode() + observations)
    for env in envs.values():
        env.close()


if __name__ == "__main__":
    main()
