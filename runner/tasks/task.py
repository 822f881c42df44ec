"""What the loop asks of a task, and what a task is given."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import keras
import tensorflow as tf

from runner.data.dataset import Spec, Split
from runner.gradients.random import Key
from runner.gradients.role import Role
from runner.gradients.updater import Updater
from runner.tasks.objective import Objective


@dataclass(frozen=True)
class Context:
    """A task's constructor takes this, and then its own options.

    `splits` is empty when a run is only loaded, so a constructor should build from `spec`.
    `batch_size` counts the examples of one update: all its micro-batches, on all replicas.
    `model(input_shape, outputs)` builds the configured model, and `objective()` the configured
    loss. For data with several outputs, `objective(name)` builds that of one of them.
    """

    spec: Spec
    splits: Mapping[str, Split]
    batch_size: int
    model: Callable[[Any, Any], keras.Model]
    objective: Callable[..., Objective]
    eager: bool = False

    def function(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Make a graph of code outside the step, such as evaluation, unless `compile=eager`."""
        return function if self.eager else tf.function(function, autograph=False)


class Task(ABC):
    """Names its roles, supplies data, says what one step is, and evaluates."""

    roles: Mapping[str, Role]
    # What `runner.load` returns.
    model: keras.Model
    # What `evaluate` returns, and which way is better. The first is the main metric.
    metrics: Mapping[str, Literal["max", "min"]]
    steps_per_epoch: int | None = None

    @abstractmethod
    def collect(self, step: int, seed: int) -> tuple[Any, int]:
        """On the host: the inputs for the steps from `step` on, and the step they last until.

        The inputs are a nest of tensors whose shapes never change. What a step finds in them must
        follow from the seed and that step alone, not from the step at which they were collected.
        """

    @abstractmethod
    def step(
        self, inputs: Any, step: tf.Tensor, key: Key, updaters: Mapping[str, Updater]
    ) -> Mapping[str, tf.Tensor] | None:
        """Compiled: update the roles. `step` counts from 0. May return more figures to record."""

    @abstractmethod
    def evaluate(self, split: str) -> dict[str, float]:
        """The metrics on `val` or `test`, or nothing where the data has no such split."""
