"""Makes a Gymnasium environment, and keeps the record of its episode. No TensorFlow is needed."""

import functools
import inspect
import logging
import traceback
import warnings
import weakref
import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from runner.data.dataset import Spec
from runner.errors import ConfigError, listed, suggest
from runner.own_code import function_in
from runner.rl.actions import Actions, actions_of, describe

log = logging.getLogger(__name__)

# For an environment that declares no time limit, whose evaluation might otherwise never end.
_DEFAULT_TIME_LIMIT = 10_000
# What each key's function is called with.
_ARGUMENTS = {"task.env": (), "task.potential": ("observations",)}


class EnvFactory:
    """Makes copies of the environment `name`: a registered id, or `FILE.py:FUNCTION`.

    Each must fit `spec`, which a policy was built from. By default that is the first copy's.
    """

    def __init__(self, name: str, time_limit: int | None = None, spec: Spec | None = None) -> None:
        self.name, self.time_limit = name, time_limit
        self.warned: set[str] = set()
        if spec is None:
            first = Environment(self.make(), self)
            spec = first.spec()
            first.close()
        assert spec.encoding
        self.spec, self.encoding, self.shape = spec, spec.encoding, spec.input_shape

    @functools.cached_property
    def actions(self) -> Actions:
        """The action space, which must be of a kind that some task can handle."""
        return actions_of(self.encoding["actions"])

    def __call__(self, weight_key: str | None = None) -> "Environment":
        """A new copy in this process, which records its episode."""
        made = Environment(self.make(), self, weight_key)
        if not self.fits(made.spec()):
            raise ConfigError(
                f"task.env={self.name} has other observations or actions than the policy was built "
                "for. Choose an environment with the same spaces."
            )
        return made

    def copies(self, count: int, weight_key: str | None = None) -> Sequence["Episode"]:
        """New copies, to run side by side."""
        return [self(weight_key) for _ in range(count)]

    def wait(self, envs: Sequence["Episode"]) -> None:
        """Return once these copies have done what they were told. In this process they have."""

    def make(self) -> gym.Env[Any, Any]:
        """A new copy, as Gymnasium or the user's function returns it."""
        env = users_function(self.name, "task.env")() if is_file(self.name) else self._registered()
        if not isinstance(env, gym.Env):
            raise ConfigError(
                f"task.env={self.name} returned {type(env).__name__}. Return one gymnasium.Env; "
                "task.envs says how many run side by side."
            )
        return env

    def fits(self, other: Spec) -> bool:
        """Whether a policy built from `other` has this environment's observations and actions."""
        theirs = other.encoding or {}
        same = all(theirs.get(key) == self.encoding[key] for key in ("pixels", "actions"))
        return same and other.input_shape == self.shape

    def warn_once(self, message: str) -> None:
        """Log a warning that no copy has logged yet."""
        if message not in self.warned:
            self.warned.add(message)
            log.warning("%s", message)

    def _registered(self) -> gym.Env[Any, Any]:
        try:
            with warnings.catch_warnings(action="ignore"):  # It would repeat for every copy.
                return gym.make(self.name, self.time_limit, disable_env_checker=True)
        except (gym.error.UnregisteredEnv, gym.error.DeprecatedEnv):
            reason = suggest(self.name, gym.registry)
        except (gym.error.Error, ImportError) as error:
            reason = " ".join(str(error).split())
        except TypeError as error:
            if not _from_the_call(error):
                raise
            reason = " ".join(str(error.__cause__ or error).split()).rstrip(".")
            raise ConfigError(
                f"Can't make task.env={self.name}: {reason}. Set task.env to a FILE.py:FUNCTION "
                "that makes the environment and returns it."
            ) from None
        except ValueError:
            if self.name.count(":") < 2 and not self.name.startswith(":"):
                raise
            reason = "An id has the form NAME-v1 or MODULE:NAME-v1."
        raise UnknownEnvironment(f"Can't make task.env={self.name}. {reason}")


class UnknownEnvironment(ConfigError):
    """Gymnasium has no environment with that id."""


class Episode:
    """An environment's episode so far, with the seed and the actions that would repeat it.

    After `reset` or `step`, the attributes are up to date once the factory's `wait` has returned.
    `terminated` says that the episode truly ended, and `over` that it did or was truncated.
    """

    close: Callable[[], object]
    repeatable = True

    def __init__(self) -> None:
        self.seed, self.total, self.over = 0, 0.0, True
        self.actions: list[Any] = []
        self.observation: Any = ()
        self.reward, self.terminated, self.weight = 0.0, False, 1.0

    def reset(self, seed: int) -> None:
        """Start an episode."""
        self.seed, self.total, self.over, self.actions = seed, 0.0, False, []

    def step(self, action: Any) -> None:
        """Take an action."""
        self.actions.append(action)

    def digest(self) -> int:
        """A checksum, which tells whether a replayed episode has come to the same point."""
        seen = np.asarray(self.observation, np.float64).tobytes()
        return zlib.crc32(seen + repr((self.total, self.over, len(self.actions))).encode())


class Environment(Episode):
    """An environment in this process. A step's `weight` is its `info[weight_key]`."""

    def __init__(
        self, env: gym.Env[Any, Any], factory: EnvFactory, weight_key: str | None = None
    ) -> None:
        super().__init__()
        self.env, self._factory, self._weight_key = env, factory, weight_key
        self.close = weakref.finalize(self, env.close)
        for name in ("observation_space", "action_space"):
            if not isinstance(getattr(env, name, None), gym.Space):
                raise self._error(f"its {name} must be one of gymnasium.spaces")
        self._is_array = isinstance(env.observation_space, gym.spaces.Box)
        own = env.has_wrapper_attr("_max_episode_steps")
        self._declared = factory.time_limit or (own and env.get_wrapper_attr("_max_episode_steps"))
        self.time_limit = int(self._declared or _DEFAULT_TIME_LIMIT)
        self.repeatable = not (env.unwrapped.spec and env.unwrapped.spec.nondeterministic)

    def spec(self) -> Spec:
        """Its spaces. A Box is observed as it is, and any other as `spaces.flatten` has it."""
        space = self.env.observation_space
        if not space.is_np_flattenable:
            raise ConfigError(
                f"task.env={self._factory.name} observes {space}, which has no fixed size. "
                "Wrap it so that it gives an array."
            )
        box: Any = space if self._is_array else gym.spaces.flatten_space(space)
        actions = describe(self.env.action_space)
        encoding = {
            "kind": "environment",
            "pixels": bool(box.dtype == np.uint8 and len(box.shape) > 1),
            "actions": actions,
            "time_limit": self.time_limit,
        }
        outputs = actions_of(actions).size if actions else 0
        return Spec(tuple(map(int, box.shape)) or (1,), outputs, "nothing", encoding=encoding)

    def reset(self, seed: int) -> None:
        super().reset(seed)
        try:
            result = self.env.reset(seed=seed)
        except TypeError as error:
            if not _from_the_call(error):
                raise
            raise self._error(f"reset() must take seed and options by name ({error})") from None
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
            raise self._error("reset() must return (observation, info)")
        self.observation = self._encoded(result[0])
        # Storing it would broadcast a smaller array without a word.
        seen, declared = np.shape(self.observation), self.env.observation_space.shape
        if self._is_array and (seen or (1,)) != (declared or (1,)):
            raise self._error(f"an observation must have its space's shape, {declared}, not {seen}")

    def step(self, action: Any) -> None:
        super().step(action)
        # An environment may change an array in place, and the record must stay as it was.
        sent = action if type(action) is int else action.copy()
        result = self.env.step(sent)
        if not isinstance(result, tuple | list) or len(result) != 5:
            raise self._error(
                "step() must return (observation, reward, terminated, truncated, info)"
            )
        observation, given, terminated, truncated, info = result
        try:
            reward = given if type(given) is float else float(np.asarray(given).item())
        except (TypeError, ValueError):
            raise self._error(f"a reward must be one number, not {given!r:.60}") from None
        self.observation = self._encoded(observation)
        self.reward, self.total = reward, self.total + reward
        self.terminated, self.over = bool(terminated), bool(terminated or truncated)
        if self._weight_key:
            self.weight = _weight(info, self._weight_key)
        if not self.over and len(self.actions) >= self.time_limit:
            self.over = True
            if not self._declared:
                self._factory.warn_once(
                    f"An episode was cut short after {_DEFAULT_TIME_LIMIT:,} steps, as the "
                    "environment has no time limit. Set task.time_limit."
                )

    def _error(self, rule: str) -> ConfigError:
        return ConfigError(f"task.env={self._factory.name} breaks Gymnasium's interface: {rule}.")

    def _encoded(self, observation: Any) -> Any:
        if self._is_array:
            return observation
        return gym.spaces.flatten(self.env.observation_space, observation)


def is_file(reference: str) -> bool:
    """Whether it has the form `FILE.py:FUNCTION`, and so is no registered id."""
    return reference.endswith(".py") or ".py:" in reference


def users_function(reference: str, key: str) -> Callable[..., Any]:
    """The function that the config key names, checked against the arguments that it will get."""
    function, arguments = function_in(reference, key), _ARGUMENTS[key]
    path, _, name = reference.rpartition(":")
    try:
        inspect.signature(function).bind(*arguments)
    except TypeError as error:
        raise ConfigError(
            f"{key} is called as {name}({', '.join(arguments)}), which {path} doesn't allow: "
            f"{error}. Give its other parameters defaults, or name a function that passes them."
        ) from None
    except ValueError:  # Compiled code may have no signature.
        pass
    return function


def _weight(info: Mapping[str, Any], key: str) -> float:
    if key not in info:
        raise ConfigError(
            f"task.weight_key={key} is not in a step's info, which has: "
            f"{listed(info) or 'nothing'}. Have the environment give it at every step."
        )
    weight = info[key]
    if not (isinstance(weight, int | float | np.number | np.bool_) and 0 <= weight < 1e30):
        raise ConfigError(
            f"A step's info[{key!r}] is {weight!r}. A weight must be a finite number, 0 or more."
        )
    return float(weight)


def _from_the_call(error: TypeError) -> bool:
    """Whether none of the user's code was running, so that a traceback would show them nothing."""
    frames = traceback.walk_tb((error.__cause__ or error).__traceback__)
    modules = (frame.f_globals.get("__name__", "") for frame, _ in frames)
    return all(module.startswith(("gymnasium.", __name__)) for module in modules)
