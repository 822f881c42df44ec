"""The peer of rl_speed.py. It runs in an environment of its own, with Stable-Baselines3."""

import argparse
import json
import time

import numpy as np
import torch
from stable_baselines3 import A2C, DDPG, DQN
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.noise import NormalActionNoise


def dqn(steps: int) -> DQN:
    return DQN(
        "MlpPolicy",
        "CartPole-v1",
        learning_rate=2.3e-3,
        batch_size=64,
        buffer_size=100_000,
        learning_starts=1000,
        train_freq=256,
        gradient_steps=128,
        target_update_interval=256,
        exploration_fraction=8000 / steps,
        exploration_final_eps=0.04,
        policy_kwargs={"net_arch": [256, 256]},
        seed=0,
    )


def a2c(steps: int) -> A2C:
    return A2C("MlpPolicy", make_vec_env("CartPole-v1", 8), seed=0)


def ddpg(steps: int) -> DDPG:
    return DDPG(
        "MlpPolicy",
        "Pendulum-v1",
        gamma=0.98,
        buffer_size=200_000,
        learning_starts=200,
        train_freq=1,
        gradient_steps=1,
        action_noise=NormalActionNoise(np.zeros(1), np.full(1, 0.1)),
        policy_kwargs={"net_arch": [400, 300]},
        seed=0,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=["dqn", "a2c", "ddpg"])
    parser.add_argument("untimed", type=int, help="environment steps before the clock starts")
    parser.add_argument("steps", type=int)
    parser.add_argument("threads", type=int)
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    model = {"dqn": dqn, "a2c": a2c, "ddpg": ddpg}[arguments.task](arguments.steps)
    started = []

    def note_the_start(*_: object) -> bool:
        if not started and model.num_timesteps > arguments.untimed:
            started.extend([model.num_timesteps, time.perf_counter()])
        return True

    model.learn(arguments.steps, callback=note_the_start)
    print(json.dumps((model.num_timesteps - started[0]) / (time.perf_counter() - started[1])))


if __name__ == "__main__":
    main()
