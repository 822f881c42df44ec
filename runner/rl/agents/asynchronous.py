"""What A3C and GA3C share: workers that play at their own pace, while the learner updates."""

import contextlib
import queue
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from runner.blas import one_blas_thread
from runner.rl.agents.a2c import A2C
from runner.rl.collector import Act, Played
from runner.rl.environment import Episode


@dataclass(eq=False, kw_only=True)
class Asynchronous(A2C):
    """Each worker is an environment in a process of its own, and a thread here that acts in it.

    Threads only see copies of the policy, so the learner is free to change its variables.
    """

    exact_reason = "its workers' timing decides which experience each update gets"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.collector.saves_episodes = False  # They move on while a checkpoint is made.
        self.episodes: Sequence[Episode] = ()  # One for each worker, while they play.
        self.running = contextlib.ExitStack()

    def copies(self) -> int:
        return self.workers

    def start(self, rng: np.random.Generator) -> None:
        """Start an episode in each worker, and threads that last until `running` closes."""
        self.episodes = self.collector.start(rng)
        self._arrivals: queue.SimpleQueue[tuple[int, Future[Played]]] = queue.SimpleQueue()
        self.running.callback(setattr, self, "episodes", ())
        self.running.enter_context(one_blas_thread())
        self._threads = self.running.enter_context(ThreadPoolExecutor(self.workers))

    def policy_copy(self, rng: np.random.Generator) -> Act:
        """A function that draws actions as the policy does now, whatever it learns later."""
        outputs, sample = self.outputs(rng, copy=True), self.policy.sampler(rng)
        # As in `acting`. NumPy keeps this setting for each thread.
        return np.errstate(all="ignore")(lambda raw: sample(outputs(raw)))

    def send(self, worker: int, act: Act, rng: np.random.Generator) -> None:
        """Have an idle worker play one rollout."""
        envs = [self.episodes[worker]]
        playing = self._threads.submit(self.collector.play, envs, act, self.length, rng)
        playing.add_done_callback(lambda done: self._arrivals.put((worker, done)))

    def receive(self) -> tuple[int, Played]:
        """Wait for the next rollout, and return it after the number of its worker."""
        worker, done = self._arrivals.get()
        return worker, done.result()

    def restore_host_state(self, state: Mapping[str, np.ndarray]) -> None:
        self.running.close()  # Rollouts that are under way are dropped.
        super().restore_host_state(state)

    def stop_workers(self) -> None:
        super().stop_workers()  # First, so that no thread waits for a slow step.
        self.running.close()
