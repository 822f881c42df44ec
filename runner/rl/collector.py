"""Gathers experience from environments that run side by side, and plays evaluation episodes."""

import logging
import math
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from runner.errors import ConfigError, listed
from runner.rl.environment import EnvFactory, Environment

log = logging.getLogger(__name__)

Act = Callable[[np.ndarray], np.ndarray]
State = Mapping[str, np.ndarray]

# Episodes take their seeds from separate ranges, so that none is ever in two of them.
_SEEDS = {"val": (0, 2**29), "test": (2**29, 2**30), "train": (2**30, 2**31)}
_RECENT_EPISODES = 20
_PLAYED_AT_ONCE = 20


class Rollout(NamedTuple):
    """Arrays of shape (steps, environments, …). `observations` has one more step, at the end.

    As in Gymnasium's vector environments, the step after an episode's last is spent on the reset:
    its action is ignored, and it is not `valid`. So `observations[t + 1]` always is the true
    successor of a valid step, also at a time limit.
    """

    observations: Any
    actions: Any
    rewards: Any
    shaping: Any
    terminated: Any
    valid: Any
    weight: Any
    divisor: Any = ()  # As in a `Batch`.


class Collector:
    """Steps `count` environments in turn. A restore replays each episode's seed and actions."""

    def __init__(self, factory: EnvFactory, count: int, weight_key: str | None = None) -> None:
        self._factory, self.count, self._weight_key = factory, count, weight_key
        self._envs: list[Environment] = []
        self._saved: State = {}
        self.steps = 0
        self._weights = np.zeros(2)  # The sum and the number of the weights above 0 so far.
        self._recent: deque[float] = deque(maxlen=_RECENT_EPISODES)

    def metrics(self) -> dict[str, float]:
        """The steps so far, and the mean return of the latest episodes."""
        mean = sum(self._recent) / len(self._recent) if self._recent else math.nan
        return {"env/steps": self.steps, "env/return": mean}

    def rollout(
        self, act: Act, steps: int, rng: np.random.Generator, *, episodes: bool = False
    ) -> Rollout:
        """Take `steps` steps. With `episodes`, each environment plays one, and then is padding."""
        if not self._envs:
            self._start(rng, replay=not episodes)
        envs, size, space = self._envs, (steps, self.count), self._factory.actions
        dtype = np.uint8 if self._factory.encoding["pixels"] else np.float32
        observations = np.zeros((steps + 1, self.count, *self._factory.shape), dtype)
        actions = np.zeros((*size, *space.shape), space.dtype)
        rewards, terminated, valid, weight = np.zeros((4, *size), np.float32)
        for i, env in enumerate(envs):
            if episodes:
                env.reset(_seed(rng))
            observations[0, i] = env.observation
        for t in range(steps):
            actions[t] = act(observations[t])
            for i, action in enumerate(space.to_env(actions[t])):
                env = envs[i]
                if not env.over:
                    rewards[t, i], terminated[t, i], info = env.step(action)
                    valid[t, i] = 1
                    if self._weight_key:
                        weight[t, i] = self._weight(info)
                    if env.over and math.isfinite(env.total):
                        self._recent.append(env.total)
                elif not episodes:
                    env.reset(_seed(rng))
                observations[t + 1, i] = env.observation
            if episodes and all(env.over for env in envs):
                break
        self.steps += int(np.count_nonzero(valid))
        self._mask_nonfinite(observations, actions, rewards, valid)
        weight = weight * valid if self._weight_key else valid
        self._weights = np.add(self._weights, [weight.sum(dtype=float), np.count_nonzero(weight)])
        rollout = Rollout(observations, actions, rewards, 0 * valid, terminated, valid, weight)
        return rollout._replace(divisor=self.divisor(weight))

    def divisor(self, weight: np.ndarray) -> Any:
        """A `Batch`'s divisor for steps of these weights, from the mean weight so far."""
        if not self._weight_key:
            return ()
        return np.float32(self._weights[0] / max(self._weights[1], 1)) * (weight > 0)

    def state(self) -> dict[str, np.ndarray]:
        """The arrays for a checkpoint."""
        episodes = dict(self._saved)
        if envs := self._envs:
            episodes = {
                "seeds": np.array([env.seed for env in envs]),
                "digests": np.array([env.digest() for env in envs]),
                "lengths": np.array([len(env.actions) for env in envs]),
                "actions": np.array([action for env in envs for action in env.actions]),
            }
        if self._weight_key:
            episodes["weights"] = self._weights
        return episodes | {"steps": np.array(self.steps), "recent": np.array(self._recent)}

    def restore(self, state: State) -> None:
        """Go back to a `state`. The environments are made anew once they are needed."""
        for env in self._envs:
            env.close()
        self._envs, self._saved = [], state
        self.steps, self._weights = int(state["steps"]), state.get("weights", np.zeros(2))
        self._recent = deque(state["recent"].tolist(), _RECENT_EPISODES)

    def _start(self, rng: np.random.Generator, replay: bool) -> None:
        self._envs = [self._factory() for _ in range(self.count)]
        saved = len(self._saved.get("seeds", ())) if replay else 0
        lost = False
        for i, env in enumerate(self._envs if replay else ()):
            if i >= saved or not self._replayed(env, i):
                env.reset(_seed(rng))
                lost |= i < saved
        if lost:
            log.warning(
                "task.env=%s can't be restored: the same seed and actions don't repeat its "
                "episode. The run restarts the episode, and will differ from an unbroken run.",
                self._factory.name,
            )

    def _replayed(self, env: Environment, index: int) -> bool:
        if not env.repeatable:
            return False
        state = self._saved
        env.reset(int(state["seeds"][index]))
        start = state["lengths"][:index].sum()
        for action in state["actions"][start : start + state["lengths"][index]]:
            if env.over:
                return False
            env.step(action if action.dtype.kind == "f" else int(action))
        return bool(env.digest() == state["digests"][index])

    def _weight(self, info: Mapping[str, Any]) -> float:
        assert self._weight_key
        if self._weight_key not in info:
            raise ConfigError(
                f"task.weight_key={self._weight_key} is not in a step's info, which has: "
                f"{listed(info) or 'nothing'}. Have the environment give it at every step."
            )
        weight = info[self._weight_key]
        if not (isinstance(weight, int | float | np.number | np.bool_) and 0 <= weight < 1e30):
            raise ConfigError(
                f"A step's info[{self._weight_key!r}] is {weight!r}. "
                "A weight must be a finite number, 0 or more."
            )
        return float(weight)

    def _mask_nonfinite(
        self, observations: np.ndarray, actions: np.ndarray, rewards: np.ndarray, valid: np.ndarray
    ) -> None:
        if not np.isfinite(actions).all():  # The policy's own fault, which its loss will show.
            np.nan_to_num(actions, copy=False, posinf=0, neginf=0)
        if np.isfinite(observations).all() and np.isfinite(rewards).all():
            return
        seen = np.isfinite(observations).reshape(*observations.shape[:2], -1).all(-1)
        valid *= seen[:-1] & seen[1:] & np.isfinite(rewards)
        for array in (observations, rewards):
            np.nan_to_num(array, copy=False, posinf=0, neginf=0)
        self._factory.warn_once(
            "The environment gave an observation or a reward that is not finite. "
            "Such steps are left out of training."
        )


def evaluation_seeds(split: str, count: int, seed: int) -> list[int]:
    """The seeds of the episodes in `val` or `test`."""
    return np.random.default_rng([seed, _SEEDS[split][0]]).integers(*_SEEDS[split], count).tolist()


def play(
    factory: EnvFactory, act: Callable[[np.ndarray], Any], seeds: Sequence[int]
) -> tuple[np.ndarray, np.ndarray]:
    """Each episode's return and length. `act` answers in the environment's own units."""
    envs = [factory() for _ in seeds[:_PLAYED_AT_ONCE]]
    # One shape for every call, whichever episodes still run.
    observations = np.zeros((len(envs), *factory.shape), np.float32)
    results: list[tuple[float, int]] = []
    for start in range(0, len(seeds), len(envs)):
        playing = envs[: len(seeds) - start]
        for env, seed in zip(playing, seeds[start:], strict=False):
            env.reset(seed)
        while running := [(i, env) for i, env in enumerate(playing) if not env.over]:
            for i, env in running:
                observations[i] = env.observation
            actions = act(observations)
            for i, env in running:
                env.step(actions[i])
        results += [(env.total, len(env.actions)) for env in playing]
    for env in envs:
        env.close()
    returns, lengths = np.array(results).T
    return returns, lengths


def _seed(rng: np.random.Generator) -> int:
    return int(rng.integers(*_SEEDS["train"]))
