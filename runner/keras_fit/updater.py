"""Measures, guards and clips what a user's step hands to one of its optimizers."""

import contextlib
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import keras
import tensorflow as tf
from keras.optimizers import LossScaleOptimizer

from runner.gradients import sparse
from runner.gradients.chain import Grads
from runner.gradients.differentiate import Gradients
from runner.gradients.guard import LossScale
from runner.gradients.optimizers import OptimizerGroups
from runner.gradients.random import Key
from runner.gradients.role import Role
from runner.gradients.updater import Updater
from runner.keras_fit.optimizers import Update, set_rate, value_variable, with_rates


class Move(NamedTuple):
    """Whether the guard allows an update, and the function that makes it."""

    go: tf.Tensor
    apply: Callable[[], None]


class KerasUpdater(Updater):
    """An `Updater` around an optimizer that stays the user's.

    That optimizer's own schedule, clipping, average, accumulation and loss scale act as in Keras,
    after `chain`. Without a chain, it gets the very gradients that the step gave it. With `lazy`,
    it sees only those rows of an embedding that have a gradient. `parts` are an `Updater`'s.
    """

    def __init__(
        self, name: str, role: Role, optimizer: keras.Optimizer, *, lazy: bool = False, **parts: Any
    ) -> None:
        if lazy:
            sparse.check_can_be_lazy(optimizer)
        self.optimizer, self._pending = optimizer, _Pending(optimizer)
        super().__init__(name, role, self._pending, **parts)
        self._has_schedule, self._lazy = parts.get("schedule") is not None, lazy
        if isinstance(optimizer, LossScaleOptimizer):
            self.guard.scale = _KerasLossScale(optimizer)

    @property
    def bookkeeping(self) -> list[tf.Variable]:
        """The variables that record an update, whether or not it is kept."""
        records = (self.step_metrics.totals, self.squared_norms, *self.last_grads.values())
        return [*self.progress.values(), *records, *([self.limits.values] if self.limits else [])]

    @property
    def learned(self) -> dict[str, tf.Variable]:
        """Under the names that a configured optimizer has, by which a fork knows what to keep."""
        rate = getattr(with_rates(self.optimizer)[0]._learning_rate, "value", None)
        return {
            "learning_rate" if v is rate else re.sub("^optimizer/", "optimizer/default/", name): v
            for name, v in super().learned.items()
        }

    def set_rate(self, rate: float) -> None:
        set_rate(self.optimizer, rate)

    def prepare(self, update: Update, step: tf.Tensor, key: Key) -> Move:
        """Do all that `apply` does but move the weights."""
        known = {id(param.value): path for path, param in self.params.items()}
        paths = [known.get(id(value_variable(variable)), "") for variable in update.variables]
        scale = self.optimizer.scale_loss(1.0)
        changes = self.guard.zeroes or not self.chain.is_empty or self.limits
        grads = {
            path: _unscaled(grad, scale)
            for path, grad in zip(paths, update.grads, strict=True)
            if path and grad is not None
        }
        loss = tf.zeros(()) if update.loss is None else update.loss
        self.apply(Gradients(grads, {"loss": loss}, weight=1.0), step, key)
        chained, factor, go = self._pending.update
        # Keras's Adagrad and its clips take duplicate rows one by one, as an unchanged step must.
        own = self.optimizer
        is_plain = not (own.clipnorm or own.global_clipnorm or own.clipvalue)
        merges = changes or self._lazy or (is_plain and isinstance(own, keras.optimizers.SGD))
        tables = {
            path: table
            for path, table in zip(paths, update.variables, strict=True)
            if merges and path in chained and isinstance(table, keras.Variable)
            if sparse.takes_rows(self.optimizer, table, chained[path], self._lazy)
        }

        scales_rate = self._has_schedule or self.limits

        def apply() -> None:
            new = {p: _times(g, scale) for p, g in chained.items() if changes or tables}
            with contextlib.ExitStack() as stack:
                for path, grad in new.items():
                    if path in tables:
                        grad = stack.enter_context(
                            sparse.on_rows(self.optimizer, tables[path], grad)
                        )
                    new[path] = tf.convert_to_tensor(grad)
                for optimizer in with_rates(self.optimizer) if scales_rate else ():
                    stack.enter_context(_rate_times(optimizer, factor))
                update.apply([new.get(p, g) for p, g in zip(paths, update.grads, strict=True)])

        return Move(go, apply)


@contextlib.contextmanager
def _rate_times(optimizer: keras.Optimizer, factor: tf.Tensor) -> Iterator[None]:
    attributes, rate = vars(optimizer), tf.cast(optimizer.learning_rate, tf.float32) * factor
    own, attributes["_learning_rate"] = attributes["_learning_rate"], lambda: rate
    try:
        yield
    finally:
        attributes["_learning_rate"] = own


def role_of(optimizer: keras.Optimizer) -> Role:
    """Return the variables that a built optimizer trains."""

    def as_keras(variable: Any) -> keras.Variable:
        if isinstance(variable, keras.Variable):
            return variable
        name = variable.name.removesuffix(":0").replace("/", "_")
        return keras.Variable(variable, dtype=variable.dtype.name, name=name)

    return Role(*map(as_keras, optimizer._trainable_variables))


class _Pending(OptimizerGroups):
    """Holds what it is asked to apply."""

    def __init__(self, optimizer: keras.Optimizer) -> None:
        super().__init__(None, {})
        self._optimizer = optimizer

    @property
    def state(self) -> dict[str, tf.Variable]:
        return {f"optimizer/{i}": v.value for i, v in enumerate(self._optimizer.variables)}

    def next_rate(self) -> tf.Tensor:
        return tf.cast(with_rates(self._optimizer)[0].learning_rate, tf.float32) + 0.0

    def apply(self, grads: Grads, factor: tf.Tensor, go: tf.Tensor) -> None:
        self.rate = self.next_rate()
        self.update = grads, factor, go


class _KerasLossScale(LossScale):
    """A `LossScaleOptimizer`'s scale. That raises it itself, but never sees a skipped update."""

    def __init__(self, optimizer: LossScaleOptimizer) -> None:
        self._optimizer, self.value, self._dynamic = optimizer, optimizer.dynamic_scale.value, True

    @property
    def progress(self) -> dict[str, tf.Variable]:
        return {}

    def adjust(self, finite: tf.Tensor) -> None:
        tf.cond(finite, lambda: None, self._optimizer._stateful_handle_non_finite_grads)


def _times(grad: Any, factor: tf.Tensor) -> Any:
    return sparse.with_values(grad, sparse.values_of(grad) * tf.cast(factor, grad.dtype))


def _unscaled(grad: Any, scale: tf.Tensor) -> Any:
    """Without its loss scale, and with its duplicate rows added up."""
    grad = sparse.merged(grad) if isinstance(grad, tf.IndexedSlices) else tf.convert_to_tensor(grad)
    return sparse.with_values(grad, sparse.values_of(grad) / tf.cast(scale, grad.dtype))
