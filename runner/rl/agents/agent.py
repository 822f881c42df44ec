"""What every reinforcement-learning task shares: an environment, a policy, and its evaluation."""

import contextlib
import functools
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, TypeVar

import keras
import numpy as np
import tensorflow as tf

from runner.errors import ConfigError
from runner.rl.actions import Discrete
from runner.rl.collector import Collector, Rollout, evaluation_seeds, play
from runner.rl.environment import EnvFactory, users_function
from runner.rl.inference import Function, Inference, acting
from runner.rl.observations import ObservationScaler
from runner.rl.replay import Replay, Transitions
from runner.rl.workers import WorkerPool
from runner.tasks.task import Context, Task

Experience = TypeVar("Experience", Rollout, Transitions)


@dataclass(eq=False)
class Agent(Task):
    """The base of the agents. Its fields, and those of a subclass, are the keys of `task`.

    A subclass builds its networks, and names the one that acts with `act_with`.
    """

    context: Context
    _: KW_ONLY
    env: str
    envs: int = 0  # Without the key, there is one for each episode of a batch.
    workers: int = 0
    time_limit: int | None
    gamma: float
    reward_scale: float
    reward_clip: float | None
    potential: str | None
    weight_key: str | None
    normalize_observations: bool
    stateful_wrappers: bool
    val_episodes: int
    test_episodes: int
    eval_seed: int

    def __post_init__(self) -> None:
        made_of = self.env, self.time_limit, self.context.spec
        self._pool = WorkerPool(*made_of, self.workers)
        self.factory = factory = self._pool if self.workers else EnvFactory(*made_of)
        self.shape, self.actions = factory.shape, factory.actions
        self.metrics = {"return": "max"}
        pixels = factory.encoding["pixels"]
        self.scaler = ObservationScaler(self.shape, pixels, self.normalize_observations)
        self.collector = Collector(factory, self.copies(), self.weight_key)
        # The parts that keep their state in NumPy arrays, by their names in a checkpoint.
        self.on_host: dict[str, Collector | ObservationScaler | Replay] = {
            "episodes": self.collector,
            "observations": self.scaler,
        }

    def copies(self) -> int:
        """How many copies of the environment it trains in."""
        return self.envs or self.context.batch_size

    def act_with(self, network: keras.Model, *, squash: bool = False) -> None:
        """Make `model`, which takes the network's largest output, or its outputs or their tanh."""
        self._inference, self._squash = Inference(network, self.context.function), squash
        raw, actions = keras.Input(self.shape, dtype="float32", name="observation"), self.actions
        output = network(self.scaler(raw))
        if output.shape[1] > actions.size:  # The critic's value follows, on a shared torso.
            output = output[:, : actions.size]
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
        """Collect a rollout on the host. `explore` turns the network's outputs into actions."""
        outputs = self.outputs(rng)
        with acting():
            rollout = self.collector.rollout(
                lambda raw: explore(outputs(raw)), steps, rng, episodes=episodes
            )
        return self.observed(rollout)

    def observed(self, rollout: Rollout) -> Rollout:
        """Add a new rollout to the observations' statistics, and return it with its shaping."""
        self.scaler.observe(rollout.observations[:-1], rollout.valid)
        return rollout._replace(shaping=self._shaping(rollout)) if self.potential else rollout

    def rewarded(self, experience: Experience) -> Experience:
        """The experience with its rewards scaled, clipped and then shaped."""
        rewards = experience.rewards * self.reward_scale
        if limit := self.reward_clip:
            rewards = tf.clip_by_value(rewards, -limit, limit)
        return experience._replace(rewards=rewards + experience.shaping)

    def evaluate(self, split: str) -> dict[str, float]:
        """Play the split's episodes, without exploration."""
        if not (count := self.val_episodes if split == "val" else self.test_episodes):
            return {}
        outputs = self.outputs(np.random.default_rng(self.eval_seed))

        def act(raw: np.ndarray) -> Any:
            best = outputs(raw).argmax(-1) if isinstance(self.actions, Discrete) else outputs(raw)
            return self.actions.to_env(best)

        seeds = evaluation_seeds(split, count, self.eval_seed)
        with acting(), contextlib.ExitStack() as stack:
            if not self._pool.workers:  # Outside of training, nothing else would stop them.
                stack.callback(self._pool.stop)
            returns, lengths = play(self.factory, act, seeds)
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

    def stop_workers(self) -> None:
        if self._pool.workers:
            self._pool.stop()
            self.collector.restore(self.collector.state())

    def outputs(self, rng: np.random.Generator, *, copy: bool = False) -> Function:
        """The acting network as a function of raw observations. See `Inference.now`."""
        prepared, network = self.scaler.on_host(), self._inference.now(rng, copy=copy)
        if self._squash:
            return lambda raw: np.tanh(network(prepared(raw)))
        return lambda raw: network(prepared(raw))[:, : self.actions.size]

    @functools.cached_property
    def _phi(self) -> Callable[[np.ndarray], Any]:
        return users_function(str(self.potential), "task.potential")

    def _shaping(self, rollout: Rollout) -> np.ndarray:
        """γ Φ(s′) − Φ(s), with Φ = 0 at termination, keeps the best policy. Ng et al. 1999."""
        states = rollout.observations.reshape(-1, *self.shape).astype(np.float32)
        found = np.asarray(self._phi(states), np.float32)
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


def as_inputs(experience: Any, metrics: Mapping[str, float]) -> Any:
    """Arrays and the host's metrics as a step's inputs. The step hands the metrics to the trace."""
    numbers = {name: np.float32(value) for name, value in metrics.items()}
    return tf.nest.map_structure(tf.constant, (experience, numbers))
