"""What every reinforcement-learning task shares: an environment, a policy, and its evaluation."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol, TypeVar

import keras
import numpy as np
import tensorflow as tf

from runner.errors import ConfigError
from runner.gradients.batch import Batch
from runner.rl.actions import Discrete, actions_of
from runner.rl.collector import Collector, Rollout, evaluation_seeds, play
from runner.rl.environment import Maker, users_function
from runner.rl.inference import Function, Inference, acting
from runner.rl.observations import Observations
from runner.rl.replay import Transitions
from runner.tasks.task import Context, Task

Experience = TypeVar("Experience", Rollout, Transitions)


class Stateful(Protocol):
    def state(self) -> dict[str, np.ndarray]: ...

    def restore(self, state: Mapping[str, np.ndarray]) -> None: ...


class Agent(Task):
    """A subclass builds its networks, and names the one that acts with `act_with`."""

    def __init__(
        self,
        context: Context,
        *,
        env: str,
        envs: int,
        time_limit: int | None,
        gamma: float,
        reward_scale: float,
        reward_clip: float | None,
        potential: str | None,
        weight_key: str | None,
        normalize_observations: bool,
        val_episodes: int,
        test_episodes: int,
        eval_seed: int,
    ) -> None:
        spec, self._context = context.spec, context
        assert spec.encoding
        self.shape, self.gamma = spec.input_shape, gamma
        self.actions = actions_of(spec.encoding["actions"])
        self.metrics = {"return": "max"}
        self.observations = Observations(
            self.shape, spec.encoding["pixels"], normalize_observations
        )
        self._maker = Maker(env, time_limit, spec)
        self.collector = Collector(self._maker, envs, weight_key)
        self.on_host: dict[str, Stateful] = {
            "episodes": self.collector,
            "observations": self.observations,
        }
        self._reward_scale, self._reward_clip = reward_scale, reward_clip
        self._potential = potential
        self._potential_of: Callable[[np.ndarray], Any] | None = None
        self._episodes, self._eval_seed = {"val": val_episodes, "test": test_episodes}, eval_seed

    def act_with(self, network: keras.Model, *, squash: bool = False) -> None:
        """Evaluation takes its largest output, or its outputs as they are or through tanh."""
        self._inference, self._squash = Inference(network, self._context.function), squash
        raw, actions = keras.Input(self.shape, dtype="float32", name="observation"), self.actions
        output = network(self.observations(raw))
        if isinstance(actions, Discrete):
            action = keras.ops.add(keras.ops.argmax(output, axis=-1), actions.start)
        else:
            output = keras.ops.tanh(output) if squash else output
            action = keras.ops.add(keras.ops.multiply(output, actions.radius), actions.centre)
            low, high = (np.float32(bound).ravel() for bound in (actions.low, actions.high))
            action = keras.ops.minimum(keras.ops.maximum(action, low), high)
            action = keras.layers.Reshape(actions.low.shape, dtype="float32")(action)
        self.model = keras.Model(raw, action, name="policy")

    def gather(
        self, explore: Function, steps: int, rng: np.random.Generator, *, episodes: bool = False
    ) -> Rollout:
        """On the host. `explore` goes from the acting network's outputs to actions."""
        outputs = self._outputs()
        with acting():
            rollout = self.collector.rollout(
                lambda raw: explore(outputs(raw)), steps, rng, episodes=episodes
            )
        self.observations.observe(rollout.observations[:-1], rollout.valid)
        return rollout._replace(shaping=self._shaping(rollout)) if self._potential else rollout

    def rewarded(self, experience: Experience) -> Experience:
        """Compiled: its rewards scaled, clipped and then shaped."""
        rewards = experience.rewards * self._reward_scale
        if limit := self._reward_clip:
            rewards = tf.clip_by_value(rewards, -limit, limit)
        return experience._replace(rewards=rewards + experience.shaping)

    def evaluate(self, split: str) -> dict[str, float]:
        if not (count := self._episodes[split]):
            return {}
        outputs, discrete = self._outputs(), isinstance(self.actions, Discrete)

        def act(raw: np.ndarray) -> Any:
            best = outputs(raw).argmax(-1) if discrete else outputs(raw)
            return self.actions.to_env(best)

        with acting():
            returns, lengths = play(
                self._maker, act, evaluation_seeds(split, count, self._eval_seed)
            )
            scores = {"return": returns.mean(), "return_std": returns.std()}
        return {name: float(score) for name, score in (scores | {"length": lengths.mean()}).items()}

    def host_state(self) -> Mapping[str, np.ndarray]:
        return {
            f"{name}/{key}": array
            for name, part in self.on_host.items()
            for key, array in part.state().items()
        }

    def restore_host_state(self, state: Mapping[str, np.ndarray]) -> None:
        for name, part in self.on_host.items():
            own = (key for key in state if key.startswith(f"{name}/"))
            part.restore({key.partition("/")[2]: state[key] for key in own})

    def _outputs(self) -> Function:
        prepared, network = self.observations.on_host(), self._inference.now()
        if self._squash:
            return lambda raw: np.tanh(network(prepared(raw)))
        return lambda raw: network(prepared(raw))

    def _shaping(self, rollout: Rollout) -> np.ndarray:
        """γ Φ(s′) − Φ(s), with Φ = 0 at termination, keeps the best policy. Ng et al. 1999."""
        assert self._potential
        self._potential_of = self._potential_of or users_function(self._potential, "task.potential")
        states = rollout.observations.reshape(-1, *self.shape).astype(np.float32)
        found = np.asarray(self._potential_of(states), np.float32)
        if found.shape != (len(states),):
            raise ConfigError(
                f"task.potential returned shape {found.shape} for observations of shape "
                f"{states.shape}. Return one number for each, as with -abs(observations[:, 0])."
            )
        phi = found.reshape(rollout.observations.shape[:2])
        after = self.gamma * np.where(rollout.terminated, 0, phi[1:])
        shaping = np.where(rollout.valid, after - phi[:-1], 0)
        if not np.isfinite(shaping).all():
            raise ConfigError("task.potential returned a value that is not finite. Bound it.")
        return shaping


def batch_without_rows(data: Any, weight: tf.Tensor) -> Batch:
    return Batch(data, weight, tf.fill(weight.shape, tf.constant(-1, tf.int64)))


def tensors(arrays: Any) -> Any:
    return type(arrays)(*map(tf.constant, arrays))


def figures_of(values: Mapping[str, float]) -> dict[str, tf.Tensor]:
    """Figures from the host, for the step to hand on to the trace."""
    return {name: tf.constant(np.float32(value)) for name, value in values.items()}
