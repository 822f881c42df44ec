"""A model's own `train_step` and `test_step`, with clipping, the guard and repeatable draws."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import keras
import tensorflow as tf
from tensorflow.python.autograph.core import ag_ctx
from tensorflow.python.framework.auto_control_deps_utils import get_read_write_resource_inputs

from runner.gradients.guard import finite_or
from runner.gradients.keyed import keyed
from runner.gradients.random import Key, fold, key_for
from runner.keras_fit.function import FunctionModel
from runner.keras_fit.optimizers import Update, held_optimizers, intercepted, value_variable
from runner.keras_fit.updater import KerasUpdater

_SEED = "seed_generator_state"


class Result(NamedTuple):
    """What a step returned, its row of the trace, and whether the run has now diverged."""

    logs: Any
    row: tf.Tensor
    diverged: tf.Tensor


class Trace(NamedTuple):
    """A step to call in a graph, and the concrete function within it."""

    step: Callable[[Any, tf.Tensor], Result]
    function: Any


class Step:
    """A model's `test_step`. Random operations that no checkpoint holds draw from `seed`."""

    def __init__(self, model: keras.Model, seed: tf.Variable) -> None:
        self.model, self.seed = model, seed
        self.columns = ["kept"]  # The names of a row's values.
        self.traces: dict[str, Trace] = {}

    def __call__(self, batch: Any, step: tf.Tensor, *, eager: bool) -> Result:
        """Take the step on one batch."""
        return (self.eagerly if eager else self.traced(spec_of(batch)).step)(batch, step)

    def traced(self, spec: Any) -> Trace:
        """Return the trace for batches like `spec`, which is made once."""
        if repr(spec) not in self.traces:
            self.traces[repr(spec)] = self._trace(spec)
        return self.traces[repr(spec)]

    def eagerly(self, batch: Any, step: tf.Tensor) -> Result:
        """Run the step without a graph."""
        return self._run(batch, step)

    def _trace(self, spec: Any) -> Trace:
        step = tf.TensorSpec((), tf.int64)
        function = tf.function(self._run, autograph=False).get_concrete_function(spec, step)
        return Trace(function, function)

    def _run(self, batch: Any, step: tf.Tensor) -> Result:
        logs = self._call(self.model.test_step, batch, fold(key_for(self.seed, step), "test"))
        return Result(logs, tf.ones([1]), tf.constant(False))

    def _call(self, method: Callable[[Any], Any], batch: Any, key: Key) -> Any:
        if not tf.executing_eagerly():
            converting = ag_ctx.ControlStatusCtx(ag_ctx.Status.ENABLED)
            method = tf.__internal__.autograph.tf_convert(method, converting)
        with keyed(key, stateful=self.seeds()):
            return method(batch)

    def seeds(self) -> list[keras.Variable]:
        """Return the states of the model's seed generators."""
        return [variable for variable in self.model.variables if variable.name == _SEED]


class TrainStep(Step):
    """A model's `train_step`. Each optimizer that it applies is a role, with an `Updater`.

    A step may change anything before it applies an update, so one that the guard refuses is undone
    whole. Only seeds and the guard's counts move on. A row's first value says whether it was kept.

    `make_updater` takes the name of the attribute that holds an optimizer, and that optimizer.
    """

    def __init__(
        self,
        model: keras.Model,
        seed: tf.Variable,
        make_updater: Callable[[str, keras.Optimizer], KerasUpdater],
    ) -> None:
        super().__init__(model, seed)
        self.updaters: dict[str, KerasUpdater] = {}
        self.captured: list[tf.Variable] = []  # Those that its first trace reads or writes.
        self.on_new_role: Callable[[], None] = lambda: None
        self._make_updater = make_updater
        self._kept = tf.Variable(True, trainable=False)
        self._without_loss: set[str] = set()
        self._is_whole = True
        self._last_update: list[tf.Operation] = []

    def suffix(self, role: str) -> str:
        """Return what ends the names of a role's metrics: nothing if it is the only role."""
        # An eager step may come to another of its optimizers at any time.
        held = held_optimizers(self.model) if not self.captured else {}
        return f"/{role}" if len({role, *self.updaters, *held.keys() - {"optimizer"}}) > 1 else ""

    def _trace(self, spec: Any) -> Trace:
        self._is_whole = False
        while not self._is_whole:
            function = super()._trace(spec).function
        # In the order of their first use, which is the same in every process.
        by_handle = {id(variable.handle): variable for variable in function.variables}
        captures = [(by_handle.get(id(handle)), inner) for handle, inner in function.graph.captures]
        own = {id(v) for v in (None, self.seed, *self._bookkeeping())}
        self.captured = self.captured or [v for v, _ in captures if id(v) not in own]
        self._name_columns()

        # The last update is withheld if the step is bad, so what only it writes needs no copy.
        others = set(function.graph.get_operations()) - set(self._last_update)
        writes = {id(w) for op in others for w in get_read_write_resource_inputs(op)[1]}
        written = [v for v, inner in captures if v is not None and id(inner) in writes]

        def step(batch: Any, step: tf.Tensor) -> Result:
            with self._undone_if_bad(written):
                return function(batch, step)

        return Trace(step, function)

    def eagerly(self, batch: Any, step: tf.Tensor) -> Result:
        metrics = self.model.metrics_variables
        variables = [value_variable(v) for v in (*self.model.variables, *metrics)]
        held = (value for layer in self.model._flatten_layers() for value in vars(layer).values())
        variables += [value for value in held if isinstance(value, tf.Variable)]
        variables += [v for updater in self.updaters.values() for v in updater.learned.values()]
        with self._undone_if_bad(variables):
            result = super().eagerly(batch, step)
            if not self._kept:  # Also the metrics that this step has only just made.
                self.model.reset_metrics()
        self._name_columns()
        return result

    def _run(self, batch: Any, step: tf.Tensor) -> Result:
        key, self._is_whole = key_for(self.seed, step), True
        self._kept.assign(True)
        with intercepted(lambda update: self._update(update, step, key)):
            logs = self._call(self.model.train_step, batch, fold(key, "step"))
        kept = self._kept.read_value()
        row: dict[tuple[str, str], tf.Tensor] = {}
        for role, updater in self.updaters.items():
            metrics = updater.step_metrics.drain()
            if "grad/skipped" in metrics:
                updates = metrics["grad/updates"]
                metrics["grad/skipped"] = tf.where(kept, metrics["grad/skipped"], updates)
                if role in self._without_loss:
                    metrics["train/loss"] = tf.reduce_mean((logs or {}).get("loss", 0.0))
            row |= {(role, name): value for name, value in metrics.items()}
        if isinstance(self.model, FunctionModel):  # Its logs are this step's, not running means.
            row |= {("", f"train/{name}"): value for name, value in logs.items()}
        self._row_keys = list(row)
        values = tf.stack([tf.cast(value, tf.float32) for value in (kept, *row.values())])
        diverged = [updater.guard.diverged() for updater in self.updaters.values()]
        return Result(logs, values, tf.reduce_any([False, *diverged]))

    def _name_columns(self) -> None:
        suffixes = {"": ""} | {role: self.suffix(role) for role in self.updaters}
        self.columns = ["kept", *(name + suffixes[role] for role, name in self._row_keys)]

    def _update(self, update: Update, step: tf.Tensor, key: Key) -> None:
        updater = self._updater_of(update.optimizer)
        if not (self._is_whole or tf.executing_eagerly()):
            return  # Variables were made, so this trace will be replaced.
        if update.loss is None:
            self._without_loss.add(updater.name)
        move = updater.prepare(
            update, step, fold(key, updater.name, updater.step_metrics.updates())
        )
        # An overflow under a loss scale is no fault of the step, which goes on without its update.
        kept = self._kept.assign(self._kept & (move.go | updater.guard.overflow))
        graph = tf.compat.v1.get_default_graph()
        start = len(graph.get_operations())
        tf.cond(kept & move.go, move.apply, lambda: None)
        self._last_update = graph.get_operations()[start:]

    def _updater_of(self, optimizer: keras.Optimizer) -> KerasUpdater:
        for updater in self.updaters.values():
            if updater.optimizer is optimizer:
                return updater
        held = (name for name, one in held_optimizers(self.model).items() if one is optimizer)
        name = next(held, f"optimizer_{len(self.updaters)}")
        with tf.init_scope():
            self.updaters[name] = self._make_updater(name, optimizer)
            self.on_new_role()
        self._is_whole = False
        return self.updaters[name]

    def _bookkeeping(self) -> list[tf.Variable]:
        return [self._kept, *(v for one in self.updaters.values() for v in one.bookkeeping)]

    @contextlib.contextmanager
    def _undone_if_bad(self, variables: list[tf.Variable]) -> Iterator[None]:
        moving_on = {id(v) for v in (*self._bookkeeping(), *map(value_variable, self.seeds()))}
        before = [(v, v.read_value()) for v in variables if id(v) not in moving_on]
        yield
        kept = self._kept.read_value()
        zeroes = any(updater.guard.zeroes for updater in self.updaters.values())
        if tf.executing_eagerly() and kept and not zeroes:
            return
        for variable, old in before:
            new = finite_or(variable, old) if zeroes else variable
            variable.assign(_chosen(kept, tf.convert_to_tensor(new), old))


def spec_of(batch: Any) -> Any:
    """Return the types and shapes of a batch's parts."""
    return tf.nest.map_structure(lambda x: x if x is None else tf.type_spec_from_value(x), batch)


def _chosen(kept: tf.Tensor, new: tf.Tensor, old: tf.Tensor) -> tf.Tensor:
    if new.shape.is_fully_defined() and new.shape == old.shape:
        return tf.where(kept, new, old)
    return tf.cond(kept, lambda: new, lambda: old)  # A variable may grow, as a metric's list does.
