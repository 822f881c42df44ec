"""Moves the weights: Keras optimizers by parameter group, then constraints, then the average."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import keras
import tensorflow as tf

from runner.gradients.average import Average
from runner.gradients.chain import Grads


@dataclass(frozen=True)
class Group:
    """Variables that share an optimizer. The schedule multiplies `rate` times `multiplier`."""

    optimizer: keras.Optimizer
    params: Mapping[str, keras.Variable]
    rate: tf.Variable
    multiplier: float = 1.0

    def apply(self, grads: Grads, factor: tf.Tensor) -> None:
        paths = [path for path in self.params if path in grads]
        if paths and self.multiplier:
            self.optimizer.learning_rate = self.rate * self.multiplier * factor
            self.optimizer.apply(
                [grads[path] for path in paths], [self.params[path] for path in paths]
            )

    @property
    def state(self) -> dict[str, tf.Variable]:
        # By position as well as name, which two slots may share. The rate is set for each update.
        return {
            f"{index}:{variable.name}": variable.value
            for index, variable in enumerate(self.optimizer.variables)
            if variable.name != "learning_rate"
        }


@dataclass(frozen=True)
class Constraint:
    function: Callable[[tf.Tensor], tf.Tensor]
    params: Mapping[str, keras.Variable]


@dataclass(frozen=True)
class OptimizerGroups:
    """`rate` is the role's own learning rate, which the `lr` metric follows."""

    rate: tf.Variable
    groups: Mapping[str, Group]
    constraints: Sequence[Constraint] = ()
    average: Average | None = None

    @property
    def state(self) -> dict[str, tf.Variable]:
        slots = {
            f"optimizer/{name}/{slot}": variable
            for name, group in self.groups.items()
            for slot, variable in group.state.items()
        }
        return slots | (self.average.state if self.average else {})

    def apply(self, grads: Grads, factor: tf.Tensor, go: tf.Tensor) -> None:
        """Does nothing unless `go`. A rate of 0 applies nothing, not even to optimizer state."""
        moving = [go & (group.rate * factor > 0) for group in self.groups.values()]
        for group, moves in zip(self.groups.values(), moving, strict=True):
            _when(moves, group.apply, grads, factor)
        if self.constraints or self.average:
            _when(tf.reduce_any(moving), self._settle, grads)

    def _settle(self, grads: Grads) -> None:
        for constraint in self.constraints:
            for path, param in constraint.params.items():
                if path in grads:
                    param.assign(constraint.function(param.value))
        if self.average:
            self.average.update()


class CustomUpdate(OptimizerGroups):
    """For a role without an optimizer, which its task moves by a rule of its own.

    The rule is given the guarded and clipped gradients. It returns the step size that it took,
    which the `lr` metric then follows.
    """

    def __init__(self, average: Average | None) -> None:
        super().__init__(tf.Variable(0.0, trainable=False), {}, average=average)
        self._rules: list[Callable[[Grads], tf.Tensor]] = []

    @contextlib.contextmanager
    def by(self, rule: Callable[[Grads], tf.Tensor]) -> Iterator[None]:
        """The updates made within follow this rule."""
        self._rules.append(rule)
        try:
            yield
        finally:
            self._rules.pop()

    def apply(self, grads: Grads, factor: tf.Tensor, go: tf.Tensor) -> None:
        self.rate.assign(tf.cond(go, lambda: self._rules[-1](grads), lambda: tf.zeros(())))
        if self.average:
            _when(self.rate > 0, self.average.update)


def _when(condition: tf.Tensor, action: Callable[..., None], *arguments: object) -> None:
    tf.cond(condition, lambda: action(*arguments), lambda: None)
