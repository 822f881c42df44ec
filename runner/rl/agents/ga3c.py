"""GA3C (Babaeizadeh et al. 2017): A3C with one network, which predicts and trains in batches."""

import math
import queue
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from runner.errors import ConfigError
from runner.gradients.batch import Terms
from runner.rl.agents.agent import as_inputs
from runner.rl.agents.asynchronous import Asynchronous
from runner.rl.agents.on_policy import Steps
from runner.rl.collector import Act
from runner.rl.policies import Categorical, Gaussian

_EPSILON = 1e-6


@dataclass(eq=False, kw_only=True)
class GA3C(Asynchronous):
    """A step trains on the next rollouts to arrive, at the present weights.

    Workers ask the predictor for each action, and it always has the newest weights.
    """

    rollout_steps: int

    def __post_init__(self) -> None:
        self.envs, extra = divmod(self.context.batch_size, self.rollout_steps)  # In a batch.
        if extra:
            raise ConfigError(
                f"A batch of {self.context.batch_size} steps can't be made of rollouts of "
                f"{self.rollout_steps}. Make train.batch_size a multiple of task.rollout_steps."
            )
        super().__post_init__()
        self._predictor = Predictor()

    def collect(self, step: int, seed: int) -> tuple[Any, int]:
        self.scaler.adopt()
        rng = np.random.default_rng([seed, step])
        self._predictor.policy = step, self.policy_copy(rng.spawn(1)[0])
        if not self.episodes:
            self.running.enter_context(self._predictor.serving())
            self.start(rng)
            self._answers: dict[int, list[tuple[int, int]]] = {}
            for worker in range(self.workers):
                self._play(worker, rng)

        parts, answers = [], []
        for _ in range(self.envs):
            worker, played = self.receive()
            parts.append(played)
            answers += self._answers[worker]
            self._play(worker, rng)
        rollout = self.observed(self.collector.record(parts))
        version, size = np.mean(answers, axis=0)
        metrics = {"policy/staleness": step - version, "policy/prediction_batch": size}
        return as_inputs(rollout, self.collector.metrics() | metrics), step + 1

    def policy_terms(self, pi: Categorical | Gaussian, steps: Steps) -> tuple[Terms, Terms]:
        """With log(π + ε), as a stale action may have become all but impossible."""
        log_prob = pi.log_prob(steps.actions)
        if isinstance(pi, Categorical):  # A density has no such scale: it may always be below ε.
            log_prob = math.log(_EPSILON) + tf.nn.softplus(log_prob - math.log(_EPSILON))
        return self.with_entropy({"policy": -steps.advantages * log_prob}, pi.entropy())

    def _play(self, worker: int, rng: np.random.Generator) -> None:
        answers = self._answers[worker] = []

        def act(observation: np.ndarray) -> np.ndarray:
            action, version, size = self._predictor.ask(observation)
            answers.append((version, size))
            return action

        self.send(worker, act, rng.spawn(1)[0])


class Predictor:
    """A thread that answers all the observations that are waiting with one forward pass."""

    policy: tuple[int, Act]  # The step that it is from, and the function.

    def __init__(self) -> None:
        self._requests: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def ask(self, observation: np.ndarray) -> tuple[np.ndarray, int, int]:
        """The action for a batch of one, its policy's step, and how many were answered with it."""
        answer: Future[tuple[np.ndarray, int, int]] = Future()
        self._requests.put((observation, answer))
        return answer.result()

    @contextmanager
    def serving(self) -> Iterator[None]:
        """Answer while the block lasts. Nobody may still be asking when it ends."""
        thread = threading.Thread(target=self._serve, daemon=True)
        thread.start()
        yield
        self._requests.put(None)
        thread.join()

    def _serve(self) -> None:
        for first in iter(self._requests.get, None):
            others = [self._requests.get() for _ in range(self._requests.qsize())]
            observations, answers = zip(first, *others, strict=True)
            version, act = self.policy
            try:
                actions = act(np.concatenate(observations))
            except Exception as error:
                for answer in answers:
                    answer.set_exception(error)
                continue
            for answer, action in zip(answers, actions, strict=True):
                answer.set_result((action[None], version, len(answers)))
