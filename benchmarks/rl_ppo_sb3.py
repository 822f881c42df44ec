"""The peer of rl_ppo.py. It runs in an environment of its own, with Stable-Baselines3."""

import json
import sys
import time

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env


def mean_return(model: PPO, name: str, seeds: list[int]) -> float:
    envs = gym.make_vec(name, len(seeds), "sync")
    observations, _ = envs.reset(seed=seeds)
    returns, playing = np.zeros(len(seeds)), np.ones(len(seeds), bool)
    while playing.any():
        actions, _ = model.predict(observations, deterministic=True)
        observations, rewards, terminated, truncated, _ = envs.step(actions)
        returns += rewards * playing
        playing &= ~(terminated | truncated)
    return float(returns.mean())


def main() -> None:
    config, seeds = json.loads(sys.argv[1])
    task, batch = config["task"], config["train"]["batch_size"]
    torch.set_num_threads(1)
    model = PPO(
        "MlpPolicy",
        make_vec_env(task["env"], task["envs"]),
        learning_rate=config["optimizer"]["learning_rate"],
        n_steps=batch // task["envs"],
        batch_size=batch // task["minibatches"],
        n_epochs=task["epochs"],
        gamma=task["gamma"],
        gae_lambda=task["gae_lambda"],
        clip_range=task["clip_range"],
        ent_coef=task["entropy"],
        vf_coef=task["value_weight"],
        max_grad_norm=config["clip"]["threshold"],
        policy_kwargs={"net_arch": config["model"]["hidden"]},
        seed=config["seed"],
    )
    start = time.perf_counter()
    model.learn(batch * config["train"]["steps"])
    training = time.perf_counter() - start
    print(json.dumps({"training": training, "return": mean_return(model, task["env"], seeds)}))


if __name__ == "__main__":
    main()
