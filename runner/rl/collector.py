"""Gathers experience from environments that run side by side, and plays evaluation episodes."""

import itertools
import logging
import math
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from runner.rl.environment import EnvFactory, Episode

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


class Played(NamedTuple):
    """A rollout as it was played, and the returns of the episodes that ended in it."""

    rollout: Rollout
    returns: list[float]


class Collector:
    """Steps `count` environments. A restore replays each episode's seed and actions."""

    def __init__(self, factory: EnvFactory, count: int, weight_key: str | None = None) -> None:
        self._factory, self.count, self._weight_key = factory, count, weight_key
        self._envs: Sequence[Episode] = []
        self._saved: State = {}
        self.saves_episodes = True  # If not, a restore starts new ones.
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
        envs = self._envs or self.start(rng, replay=not episodes)
        return self.record([self.play(envs, act, steps, rng, episodes)])

    def start(self, rng: np.random.Generator, replay: bool = True) -> Sequence[Episode]:
        """Make the environments. With `replay`, each is in its saved episode or else a new one."""
        self._envs = envs = self._factory.copies(self.count, self._weight_key)
        if replay:
            restored = self._replayed()
            for env, is_restored in itertools.zip_longest(envs, restored):
                if not is_restored:
                    env.reset(_seed(rng))
            self._factory.wait(envs)
            if not all(restored):
                log.warning(
                    "task.env=%s can't be restored: the same seed and actions don't repeat its "
                    "episode. The run restarts the episode, and will differ from an unbroken run.",
                    self._factory.name,
                )
        return envs

    def play(
        self,
        envs: Sequence[Episode],
        act: Act,
        steps: int,
        rng: np.random.Generator,
        episodes: bool = False,
    ) -> Played:
        """Step these environments together. Other threads may meanwhile play in others."""
        size, space = (steps, len(envs)), self._factory.actions
        dtype = np.uint8 if self._factory.encoding["pixels"] else np.float32
        observations = np.zeros((steps + 1, len(envs), *self._factory.shape), dtype)
        actions = np.zeros((*size, *space.shape), space.dtype)
        rewards, terminated, valid, weight = np.zeros((4, *size), np.float32)
        returns = []
        for env in envs if episodes else ():
            env.reset(_seed(rng))
        self._factory.wait(envs)
        for i, env in enumerate(envs):
            observations[0, i] = env.observation
        for t in range(steps):
            actions[t] = act(observations[t])
            valid[t] = stepped = [not env.over for env in envs]
            for env, action in zip(envs, space.to_env(actions[t]), strict=True):
                if not env.over:
                    env.step(action)
                elif not episodes:
                    env.reset(_seed(rng))
            self._factory.wait(envs)
            for i, env in enumerate(envs):
                observations[t + 1, i] = env.observation
                if stepped[i]:
                    rewards[t, i], terminated[t, i] = env.reward, env.terminated
                    weight[t, i] = env.weight
                    if env.over:
                        returns.append(env.total)
            if episodes and all(env.over for env in envs):
                break
        rollout = Rollout(observations, actions, rewards, 0 * valid, terminated, valid, weight)
        return Played(rollout, returns)

    def record(self, parts: Sequence[Played]) -> Rollout:
        """Count what was played, and return it as one rollout, ready to learn from."""
        rollout = parts[0].rollout
        if len(parts) > 1:
            arrays = zip(*(part.rollout[:-1] for part in parts), strict=True)
            rollout = Rollout(*(np.concatenate(each, axis=1) for each in arrays))
        self._recent.extend(r for part in parts for r in part.returns if math.isfinite(r))
        self.steps += int(np.count_nonzero(rollout.valid))
        self._mask_nonfinite(rollout.observations, rollout.actions, rollout.rewards, rollout.valid)
        weight = rollout.weight * rollout.valid
        self._weights = np.add(self._weights, [weight.sum(dtype=float), np.count_nonzero(weight)])
        return rollout._replace(weight=weight, divisor=self.divisor(weight))

    def divisor(self, weight: np.ndarray) -> Any:
        """A `Batch`'s divisor for steps of these weights, from the mean weight so far."""
        if not self._weight_key:
            return ()
        return np.float32(self._weights[0] / max(self._weights[1], 1)) * (weight > 0)

    def state(self) -> dict[str, np.ndarray]:
        """The arrays for a checkpoint."""
        episodes = dict(self._saved)
        if (envs := self._envs) and self.saves_episodes:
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
        self._factory.wait(self._envs)
        self._envs, self._saved = [], state
        self.steps, self._weights = int(state["steps"]), state.get("weights", np.zeros(2))
        self._recent = deque(state["recent"].tolist(), _RECENT_EPISODES)

    def _replayed(self) -> list[bool]:
        """Replay the saved episodes side by side, and say of each whether it came out the same."""
        if "seeds" not in (state := self._saved):
            return []
        scripts = np.split(state["actions"], state["lengths"].cumsum()[:-1])
        saved = list(zip(self._envs, state["seeds"], scripts, state["digests"], strict=False))
        repeated = [each for each in saved if each[0].repeatable]
        for env, seed, _, _ in repeated:
            env.reset(int(seed))
        for t in range(state["lengths"].max()):
            self._factory.wait(self._envs)
            for env, _, actions, _ in repeated:
                if t < len(actions) and not env.over:
                    env.step(actions[t] if actions.dtype.kind == "f" else int(actions[t]))
        self._factory.wait(self._envs)
        return [env.repeatable and env.digest() == digest for env, _, _, digest in saved]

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
    envs = factory.copies(min(len(seeds), _PLAYED_AT_ONCE))
    # One shape for every call, whichever episodes still run.
    observations = np.zeros((len(envs), *factory.shape), np.float32)
    results: list[tuple[float, int]] = []
    for start in range(0, len(seeds), len(envs)):
        playing = envs[: len(seeds) - start]
        for env, seed in zip(playing, seeds[start:], strict=False):
            env.reset(seed)
        factory.wait(envs)
        while running := [(i, env) for i, env in enumerate(playing) if not env.over]:
            for i, env in running:
                observations[i] = env.observation
            actions = act(observations)
            for i, env in running:
                env.step(actions[i])
            factory.wait(envs)
        results += [(env.total, len(env.actions)) for env in playing]
    for env in envs:
        env.close()
    factory.wait(envs)
    returns, lengths = np.array(results).T
    return returns, lengths


def _seed(rng: np.random.Generator) -> int:
    return int(rng.integers(*_SEEDS["train"]))
