"""Moves the weights: Keras optimizers by parameter group, then constraints, then the average."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import keras
import tensorflow as tf

from runner.gradients import sparse
from runner.gradients.average import Average
from runner.gradients.chain import Grads

Params = Mapping[str, keras.Variable]


class Group:
    """Variables that share an optimizer, at `rate` times `multiplier` times the schedule's factor.

    If the optimizer has a `LearningRateSchedule` of its own, that sets `rate` for each update.
    With `lazy`, the rows of an embedding that have no gradient are left alone, with their slots.
    """

    def __init__(
        self,
        optimizer: keras.Optimizer,
        params: Params,
        rate: tf.Variable,
        multiplier: float = 1.0,
        lazy: bool = False,
    ) -> None:
        self.optimizer, self.params, self.rate = optimizer, params, rate
        self._multiplier, self.lazy = multiplier, lazy
        self.updated_by_rows: set[str] = set()
        if lazy:
            sparse.check_can_be_lazy(optimizer)
        self.scheduled = callable(optimizer._learning_rate)
        self.warmup: int = getattr(optimizer._learning_rate, "warmup_steps", 0)
        if not optimizer.built:
            optimizer.build(list(params.values()))

    def apply(self, grads: Grads, factor: tf.Tensor, go: tf.Tensor) -> tf.Tensor:
        """Update the variables if `go` and the rate is above 0. Returns whether both hold."""
        # Keras's schedules count updates, so one that starts at 0 must still get them.
        moves = go & ((factor if self.scheduled else self.rate * factor) > 0)
        if (paths := [path for path in self.params if path in grads]) and self._multiplier:
            if self.scheduled:
                self.rate.assign(tf.cast(self.optimizer.learning_rate, tf.float32))
            _when(moves, self._update, paths, grads, factor)
        return moves

    def takes_rows(self, path: str, grad: Any) -> bool:
        """Whether it updates just the rows of this variable that have a gradient."""
        return sparse.takes_rows(self.optimizer, self.params[path], grad, self.lazy)

    @property
    def state(self) -> dict[str, tf.Variable]:
        """The optimizer's variables, by position as well as name, which two slots may share."""
        return {
            f"{index}:{variable.name}": variable.value
            for index, variable in enumerate(self.optimizer.variables)
            if variable.name != "learning_rate"
        }

    def _update(self, paths: list[str], grads: Grads, factor: tf.Tensor) -> None:
        rate, own = self.rate * self._multiplier * factor, self.optimizer._learning_rate
        self.optimizer.learning_rate = (lambda: rate) if self.scheduled else rate
        with contextlib.ExitStack() as stack:
            given = [self._to_apply(path, grads[path], stack) for path in paths]
            self.optimizer.apply(given, [self.params[path] for path in paths])
        if self.scheduled:
            self.optimizer.learning_rate = own

    def _to_apply(self, path: str, grad: Any, stack: contextlib.ExitStack) -> tf.Tensor:
        if not self.takes_rows(path, grad):
            # Keras needs all gradients to be from one graph, and this is inside a condition.
            return tf.identity(tf.convert_to_tensor(grad))
        self.updated_by_rows.add(path)
        return stack.enter_context(sparse.on_rows(self.optimizer, self.params[path], grad))


@dataclass(frozen=True)
class Constraint:
    """A function that each of `params` goes through after an update."""

    function: Callable[[tf.Tensor], tf.Tensor]
    params: Params


@dataclass
class OptimizerGroups:
    """A role's parameter groups. `rate` is its own learning rate, which the `lr` metric follows."""

    rate: tf.Variable
    groups: Mapping[str, Group]
    constraints: Sequence[Constraint] = ()
    average: Average | None = None

    @classmethod
    def of(cls, optimizer: keras.Optimizer, params: Params) -> "OptimizerGroups":
        """One group, which holds all of `params`."""
        rate = tf.Variable(float(optimizer.learning_rate), trainable=False)
        return cls(rate, {"default": Group(optimizer, params, rate)})

    @property
    def state(self) -> dict[str, tf.Variable]:
        """The optimizers' variables and the weight average, by their names in a checkpoint."""
        slots = {
            f"optimizer/{name}/{slot}": variable
            for name, group in self.groups.items()
            for slot, variable in group.state.items()
        }
        return slots | (self.average.state if self.average else {})

    def next_rate(self) -> tf.Tensor:
        """The `rate` of the coming update, which an optimizer's own schedule may set."""
        own = [g.optimizer for g in self.groups.values() if g.scheduled and g.rate is self.rate]
        return tf.cast(own[0].learning_rate if own else self.rate, tf.float32)

    def takes_rows(self, path: str, grad: tf.IndexedSlices) -> bool:
        """Whether this gradient is worth keeping sparse."""
        return any(path in g.params and g.takes_rows(path, grad) for g in self.groups.values())

    def apply(self, grads: Grads, factor: tf.Tensor, go: tf.Tensor) -> None:
        """Update the weights if `go`. A rate of 0 changes nothing, not even optimizer state."""
        moved = [group.apply(grads, factor, go) for group in self.groups.values()]
        if self.constraints or self.average:
            _when(tf.reduce_any(moved), self._constrain_and_average, grads)

    def _constrain_and_average(self, grads: Grads) -> None:
        for constraint in self.constraints:
            for path, param in constraint.params.items():
                if path in grads:
                    param.assign(constraint.function(param.value))
        if self.average:
            self.average.update()


class CustomUpdate(OptimizerGroups):
    """Stands in for the optimizer of a role whose task moves the weights by a rule of its own.

    The task sets `rule` before each update. It is given the guarded and clipped gradients, and
    returns the step size that it took, which the `lr` metric then follows.
    """

    rule: Callable[[Grads], tf.Tensor]

    def __init__(self, average: Average | None) -> None:
        super().__init__(tf.Variable(0.0, trainable=False), {}, average=average)

    def apply(self, grads: Grads, factor: tf.Tensor, go: tf.Tensor) -> None:
        """Call the rule if `go`."""
        self.rate.assign(tf.cond(go, lambda: self.rule(grads), lambda: tf.zeros(())))
        if self.average:
            _when(self.rate > 0, self.average.update)


def _when(condition: tf.Tensor, action: Callable[..., None], *arguments: Any) -> None:
    tf.cond(condition, lambda: action(*arguments), lambda: None)
