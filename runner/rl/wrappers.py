"""Refuses environment wrappers that learn from what they see.

Validation plays in new copies of the environment, and a saved policy runs in the user's. Neither
has what the training copies learned, so the policy would meet other numbers than it trained on.
"""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from runner.errors import ConfigError
from runner.rl.environment import EnvFactory

_REPLACEMENTS = {
    gym.wrappers.NormalizeObservation: "task.normalize_observations=true",
    gym.wrappers.NormalizeReward: "task.reward_scale",
}
_STATELESS = (gym.wrappers.TimeLimit, gym.wrappers.OrderEnforcing, gym.wrappers.PassiveEnvChecker)
_PROBE_STEPS = 10


def refuse_stateful(factory: EnvFactory) -> None:
    """Raise a `ConfigError` if a wrapper carries statistics from one episode into the next."""
    env, wrappers = factory(), []
    inner = env.env
    while isinstance(inner, gym.Wrapper):
        wrappers += [] if type(inner) in _STATELESS else [inner]
        inner = inner.env

    def refusal(which: str, replacement: str) -> ConfigError:
        return ConfigError(
            f"In task.env={factory.name}, {which} keeps running statistics, which validation, a "
            f"resume and the saved policy would lack. Remove it, and set {replacement}."
        )

    for wrapper in wrappers:
        for kind, replacement in _REPLACEMENTS.items():
            if isinstance(wrapper, kind) and wrapper.get_wrapper_attr("update_running_mean"):
                raise refusal(kind.__name__, replacement)
    if wrappers and env.repeatable:
        env.reset(0)  # An environment that breaks Gymnasium's interface is told so first.
        env.step(factory.actions.to_env(factory.actions.random(1, np.random.default_rng(0)))[0])
        env.close()
        if _learns(factory.make) and not _learns(lambda: factory.make().unwrapped):
            names = " or ".join(type(wrapper).__name__ for wrapper in wrappers)
            raise refusal(names, " or ".join(_REPLACEMENTS.values()))


def _learns(make: Callable[[], gym.Env[Any, Any]]) -> bool:
    """Whether an episode depends on what the one before showed, and not on noise or a count.

    Two copies play the same first episode, and a third another one of the same length.
    """
    with make() as first, make() as second, make() as third:
        _play([first, second, third], [1, 1, 2])
        same, twin, other = _play([first, second, third], [3, 3, 3])
    return data_equivalence(same, twin, True) and not data_equivalence(same, other, True)


def _play(envs: list[gym.Env[Any, Any]], seeds: list[int]) -> list[tuple[Any, ...]]:
    """Each copy's last observation and reward, after a few random actions."""
    for env, seed in zip(envs, seeds, strict=True):
        env.reset(seed=seed)
    for step in range(_PROBE_STEPS):
        results = []
        for env, seed in zip(envs, seeds, strict=True):
            env.action_space.seed(seed * _PROBE_STEPS + step)  # Copies may share one space.
            results.append(env.step(env.action_space.sample()))
        if any(terminated or truncated for _, _, terminated, truncated, _ in results):
            break
    return [result[:2] for result in results]
