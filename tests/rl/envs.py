"""Environments whose every number can be worked out by hand."""

import itertools
import os
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np

_ticks = itertools.count()


class Count(gym.Env):
    """Observes 0, 1, 2, 3, pays 1, 2, 3 on the way, and then terminates or is truncated."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (1,))

    def __init__(self, terminates=True, actions=None):
        self._terminates, self.action_space = terminates, actions or gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self._at = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        assert self.action_space.contains(action) and self._at < 3
        self._at += 1
        ends = self._at == 3
        flags = ends and self._terminates, ends and not self._terminates
        return np.float32([self._at]), self._at, *flags, {"trust": [0.5, 0, 2][self._at - 1]}


def terminating():
    return Count()


def truncated():
    return Count(terminates=False)


def _lopsided():
    return gym.spaces.Box(np.float32([0.1, -30]), np.float32([0.7, 10]))


def terminating_box():
    return Count(actions=_lopsided())


def truncated_box():
    return Count(terminates=False, actions=_lopsided())


def from_minus_one():
    return Count(actions=gym.spaces.Discrete(3, start=-1))


def unbounded():
    return Count(actions=gym.spaces.Box(-np.inf, np.inf, (2,)))


def buttons():
    return Count(actions=gym.spaces.MultiBinary(3))


def glitching():
    return gym.wrappers.TransformObservation(Count(), lambda x: np.where(x == 1, np.nan, x), None)


def live():
    """Like a real plant: what it shows depends on more than the seed and the actions."""
    return gym.wrappers.TransformObservation(Count(), lambda x: x + next(_ticks) / 1e3, None)


def endless():
    env = Count()
    env.step = lambda action: (np.zeros(1, np.float32), 1.0, False, False, {})
    return env


def images():
    space = gym.spaces.Box(0, 255, (4, 4, 1), np.uint8)
    return gym.wrappers.TransformObservation(
        Count(), lambda x: np.full((4, 4, 1), 80 * x[0], np.uint8), space
    )


def stacked_images():
    return gym.wrappers.FrameStackObservation(images(), 3)


class Simulator(gym.Wrapper):
    """In a worker it starts a process of its own, and does what a file in the folder says."""

    def __init__(self):
        super().__init__(gym.make("CartPole-v1"))
        if "tensorflow" not in sys.modules and sys.argv[0].endswith("worker.py"):
            helper = subprocess.Popen(["sleep", "600"], close_fds=False)
            Path(f"worker-{os.getpid()}-{helper.pid}").touch()

    def step(self, action):
        if Path("raise").exists():
            raise ValueError("the simulator broke")
        if Path("hang").exists():
            Path("hanging").touch()
            sum(itertools.repeat(0))  # Without ever letting another thread or a handler run.
        return super().step(action)


def cartpole_that_pays_badly():
    return gym.wrappers.TransformReward(gym.make("CartPole-v1"), lambda reward: -7.0)


def normalized():
    return gym.wrappers.RecordEpisodeStatistics(
        gym.wrappers.NormalizeObservation(gym.make("CartPole-v1"))
    )


def normalized_reward():
    return gym.wrappers.NormalizeReward(gym.make("CartPole-v1"))


def frozen_statistics():
    env = normalized()
    env.set_wrapper_attr("update_running_mean", False)
    return env


class Centred(gym.ObservationWrapper):
    mean = 0

    def observation(self, observation):
        self.mean = 0.99 * self.mean + 0.01 * observation
        return observation - self.mean


def centred_by_hand():
    return Centred(gym.make("CartPole-v1"))


def noisy():
    rng = np.random.default_rng(0)
    return gym.wrappers.TransformObservation(Count(), lambda x: x + rng.normal(), None)


class Stock(Count):
    """What it holds is left from earlier episodes, as in any copy of it that a user runs."""

    held = 0

    def step(self, action):
        self.held += action
        return np.float32([self.held]), *super().step(action)[1:]


def wrapped_stock():
    return gym.wrappers.FlattenObservation(Stock())


def reset_without_info():
    env = Count()
    env.reset = lambda seed: np.zeros(1, np.float32)
    return env


def step_with_done():
    env = Count()
    env.step = lambda action: (np.zeros(1, np.float32), 1.0, False, {})
    return env


def reset_without_seed():
    env = Count()
    env.reset = lambda: (np.zeros(1, np.float32), {})
    return gym.wrappers.TimeLimit(env, 3)


def step_without_result():
    env = Count()
    env.step = lambda action: None
    return env


def two_rewards():
    return gym.wrappers.TransformReward(Count(), lambda reward: [reward, 0])


def without_spaces():
    return gym.Env()


def of_size(size):
    return Count(actions=gym.spaces.Discrete(size))


def with_a_bug():
    return of_size()


def narrower_than_declared():
    env = Count()
    env.observation_space = gym.spaces.Box(0, 3, (2,))
    return env


def several():
    return gym.make_vec("CartPole-v1", 2)


def tenfold(observations):
    return 10 * observations[:, 0]
