"""Environments for the benchmarks."""

import random
import time

import gymnasium as gym
import numpy as np


class Waiting(gym.Wrapper):
    def step(self, action):
        time.sleep(random.uniform(0.001, 0.010))
        return super().step(action)


def waiting() -> gym.Env:
    """CartPole as a simulator that takes 1 to 10 ms for a step."""
    return Waiting(gym.make("CartPole-v1"))


class Catch(gym.Env):
    """A ball falls through 10 × 10 cells. The paddle below earns 1 for catching it, or else −1."""

    observation_space = gym.spaces.Box(0, 255, (20, 20, 1), np.uint8)
    action_space = gym.spaces.Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.row, (self.ball, self.paddle) = 0, self.np_random.integers(10, size=2)
        return self.picture(), {}

    def step(self, action):
        self.row, self.paddle = self.row + 1, min(max(self.paddle + action, 0), 9)
        landed = self.row == 9
        return self.picture(), landed * (1 if self.ball == self.paddle else -1), landed, False, {}

    def picture(self):
        cells = np.zeros((10, 10, 1), np.uint8)
        cells[self.row, self.ball] = cells[9, self.paddle] = 255
        return cells.repeat(2, 0).repeat(2, 1)


def catch() -> gym.Env:
    """Seen only as pixels. A random player scores −0.8, and a perfect one 1."""
    return gym.wrappers.TimeLimit(Catch(), 9)
