"""What the loop asks of a task, and what a task is given."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from runner.data.dataset import Spec, Split
from runner.feeds.batches import Batches
from runner.feeds.feed import Feed
from runner.gradients.keyed import keyed
from runner.gradients.random import Key, key_for
from runner.gradients.role import Role, by_path
from runner.gradients.updater import Updater
from runner.nn.graph import as_graph
from runner.nn.metrics import Direction, Metric
from runner.nn.objective import Objective


@dataclass(frozen=True)
class Context:
    """A task's constructor takes this, and then its own options.

    `splits` is empty when a run is only loaded, so a constructor should build from `spec`.
    `batch_size` counts the examples of one update: all its micro-batches, on all replicas.
    `model(input_shape, outputs)` builds the configured model, and `objective()` the configured
    loss. For data with several outputs, `objective(name)` builds that of one of them.

    `network(name, input_shape, output_shape)` builds one of several networks: `networks.<name>`
    where that is set, and otherwise `model`. It returns float32 values of that shape, before any
    activation.

    `always_scale` and `keras_semantics` say how a `Network` treats the model. `metrics(spec)`
    makes the configured metrics for an output, and `class_weight` is that key of the data.
    """

    spec: Spec
    splits: Mapping[str, Split]
    batch_size: int
    model: Callable[[Any, Any], keras.Model]
    network: Callable[[str, tuple[int, ...], tuple[int, ...]], keras.Model]
    objective: Callable[..., Objective]
    eager: bool = False
    always_scale: bool = False
    keras_semantics: bool = True
    metrics: Callable[[Spec], Sequence[Metric]] = lambda spec: ()
    class_weight: Any = "none"

    def function(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Make a graph of code outside the step, such as evaluation, unless `compile=eager`.

        Its random operations draw the same at every call, so a resumed run scores alike.
        """

        def with_fixed_draws(*arguments: Any) -> Any:
            with keyed(key_for(0, 0)):
                return function(*arguments)

        if not self.eager:
            return as_graph(with_fixed_draws, relaxed=self.spec.varies)

        def as_a_graph_would(value: Any) -> Any:
            return tf.constant(value) if isinstance(value, np.ndarray) else value

        return lambda *arguments: with_fixed_draws(
            *tf.nest.map_structure(as_a_graph_would, arguments)
        )


class Task(Feed):
    """An algorithm: it names its roles, says what one step is, and evaluates.

    A task is its own feed. Most hand `collect` on to `Batches`, and an agent gathers experience.
    """

    roles: Mapping[str, Role]
    # What `runner.load` returns, and `predict` and `export` use. A task without one says why.
    model: keras.Model | None = None
    why_no_model = "It sets no `model`."
    # What else a checkpoint must hold that no role trains, such as a target network.
    untrained: Sequence[keras.Layer | keras.Variable] = ()
    # What `evaluate` returns, and which way is better. The first is the main metric.
    metrics: Mapping[str, Direction]
    # Rows for the run's header, by label: what was decided in building the task.
    notes: Mapping[str, str] = {}

    @abstractmethod
    def step(
        self, inputs: Any, step: tf.Tensor, key: Key, updaters: Mapping[str, Updater]
    ) -> Mapping[str, tf.Tensor] | None:
        """Compiled: update the roles. `step` counts from 0. May return more metrics to record."""

    @abstractmethod
    def evaluate(self, split: str) -> dict[str, float]:
        """Return the metrics on `val` or `test`, or nothing where the data has no such split."""

    def baseline_scores(self, split: str) -> dict[str, float]:
        """Return what `evaluate` would for a constant guess, chosen on the training split."""
        return {}

    def samples(self) -> Mapping[str, np.ndarray | str]:
        """Return images, with pixels from 0 to 1, and texts that show how far the task has come."""
        return {}


@dataclass(eq=False)
class DataTask(Task):
    """A task that learns from batches of the training split. A subclass's fields are its keys."""

    context: Context

    def __post_init__(self) -> None:
        if "train" in self.context.splits:
            self.batches = self.make_batches(self.context.splits["train"])
            self.steps_per_epoch = self.batches.steps_per_epoch

    def make_batches(self, train: Split) -> Batches:
        """Return the training batches: by default one for each step, shuffled."""
        return Batches(train, self.context.batch_size)

    def collect(self, step: int, seed: int) -> tuple[Any, int]:
        return self.batches.collect(step, seed)

    def evaluate(self, split: str) -> dict[str, float]:
        return self.score(self.context.splits[split]) if split in self.context.splits else {}

    @abstractmethod
    def score(self, data: Split) -> dict[str, float]:
        """Return the metrics on held-out examples."""


def other_variables(task: Task) -> dict[str, keras.Variable]:
    """Return what a task holds besides its roles' weights, such as seeds, by name."""
    known = {id(weight) for role in task.roles.values() for weight in role.weights.values()}
    networks = [network for role in task.roles.values() for network in role.networks]
    parts = [*networks, *([] if task.model is None else [task.model]), *task.untrained]
    each = (part.variables if isinstance(part, keras.Layer) else [part] for part in parts)
    others = by_path(v for variables in each for v in variables if id(v) not in known)
    return {f"other/{path}": variable for path, variable in others.items()}


def repeat(times: int, action: Callable[[tf.Tensor], None]) -> None:
    """Call `action` with each int64 from 0 up to `times`, in a loop that is compiled once."""

    def body(index: tf.Tensor) -> list[tf.Tensor]:
        action(index)
        return [index + 1]

    tf.while_loop(lambda i: i < times, body, [tf.zeros((), tf.int64)], parallel_iterations=1)
