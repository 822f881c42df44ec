"""The inner loop: a task and its updaters, compiled to run many steps in one call."""

import contextlib
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import tensorflow as tf

from runner.blas import one_blas_thread
from runner.errors import ConfigError
from runner.gradients.device import in_xla
from runner.gradients.keyed import keyed
from runner.gradients.random import fold, key_for
from runner.gradients.replicas import Replicas
from runner.gradients.updater import Updater
from runner.nn.graph import as_graph
from runner.tasks.task import Task
from runner.training.callback import Rows
from runner.training.state import State

MAX_CHUNK = 4096

Mode = Literal["xla", "graph", "eager"]


class CompiledLoop:
    """Runs a task's steps, many to a call, and returns a row of metrics for each.

    `settings` are variables that the updaters read, such as learning rates, by name.
    """

    def __init__(
        self,
        task: Task,
        updaters: Mapping[str, Updater],
        seed: int = 0,
        mode: Mode = "xla",
        replicas: Replicas | None = None,
        settings: Mapping[str, tf.Variable] | None = None,
    ) -> None:
        self.task = task
        self.updaters = updaters
        self.replicas = replicas or Replicas()
        self.seed = tf.Variable(seed, dtype=tf.int64, trainable=False)
        self.state = State(task, updaters, {"seed": self.seed, **(settings or {})})
        self.columns: list[str] = []  # The names of a step's metrics, once it is traced.
        self.compile(mode)

    def compile(self, mode: Mode) -> None:
        """Choose how the steps run. They are traced when they first do."""
        self.mode = mode
        self._traced_step = tf.function(self._step, autograph=False)
        self._chunk: Callable[..., Any] | None = None

    def limit(self, limits: Mapping[str, Mapping[str, float]]) -> None:
        """Give each role these limits on its updates, and no others."""
        changed = [one.limit(limits.get(role, {})) for role, one in self.updaters.items()]
        if any(changed):
            self.retrace()

    def retrace(self) -> None:
        """Have the steps traced anew, in the same mode."""
        self.compile(self.mode)

    def suffix(self, role: str) -> str:
        """Return what ends the names of a role's metrics: nothing if it is the only role."""
        return f"/{role}" if len(self.updaters) > 1 else ""

    def collect(self, step: int) -> tuple[Any, int]:
        """Return the inputs for the steps from `step` on, and the step that they last until."""
        return self.task.collect(step, int(self.seed))

    def run(self, inputs: Any, start: int, count: int) -> tuple[Rows, bool]:
        """Take up to `count` steps. Return their metrics, and whether the last one diverged."""
        if self.mode == "eager":
            rows, diverged = self._eager_loop(inputs, start, count)
        else:
            arguments = [tf.constant([start, count], tf.int64), *tf.nest.flatten(inputs)]
            self._chunk = self._chunk or self._flat_loop(inputs)
            try:
                done, buffer, diverged = (result.numpy() for result in self._chunk(*arguments))
            except tf.errors.UnimplementedError as error:
                if "determinis" in error.message.lower():
                    error.add_note("To allow this operation, train with deterministic=false.")
                raise
            rows = buffer[:done]
        columns = {name: rows[:, i].copy() for i, name in enumerate(self.columns)}
        return {"step": np.arange(start + 1, start + len(rows) + 1), **columns}, bool(diverged)

    def run_span(self, first: int, last: int) -> tuple[Rows, bool]:
        """The same for the steps after `first` up to `last`, with inputs that it collects."""
        parts, diverged = [], False
        while first < last and not diverged:
            inputs, until = self.collect(first)
            rows, diverged = self.run(inputs, first, min(last, until, first + MAX_CHUNK) - first)
            parts.append(rows)
            first += len(rows["step"])
        return joined(parts), diverged

    def diverged(self) -> tf.Tensor:
        """Return whether some role has had too many bad updates in a row."""
        return tf.reduce_any([updater.guard.diverged() for updater in self.updaters.values()])

    def why_diverged(self, rows: Rows) -> str:
        """Return the cause of the divergence with which these rows end."""
        role = next(name for name, updater in self.updaters.items() if updater.guard.diverged())
        for name in (f"train/loss{self.suffix(role)}", f"grad/norm{self.suffix(role)}"):
            if not np.isfinite(rows[name][-1]):
                return f"{name} was not finite"
        return f"a transform kept vetoing the updates of {role}"

    def warm_up(self) -> None:
        """Trace and compile without changing anything, so that faults show before a run begins."""
        before = self.state.snapshot()
        try:
            inputs, _ = self.collect(0)
            self.run(inputs, 0, 1 if self.mode == "eager" else 0)
        except BaseException:
            self.task.stop_workers()
            raise
        finally:
            self.state.restore(before)

    @contextlib.contextmanager
    def averaged(self) -> Iterator[None]:
        """Have the models use their weight averages, where they keep one."""
        with contextlib.ExitStack() as stack:
            for updater in self.updaters.values():
                if updater.optimizers.average:
                    stack.enter_context(updater.optimizers.average.in_place())
            yield

    def evaluate(self, split: str) -> dict[str, float]:
        """Return the scores on `val` or `test`, named as in `val/loss`."""
        with self.averaged(), one_blas_thread():
            return {f"{split}/{name}": value for name, value in self.task.evaluate(split).items()}

    def samples(self) -> Mapping[str, np.ndarray | str]:
        """Return the images and texts that show how far the task has come."""
        with self.averaged(), one_blas_thread():
            return self.task.samples()

    def step(self, inputs: Any, step: tf.Tensor, updaters: Mapping[str, Updater]) -> dict[str, Any]:
        """Run the task's step with these updaters, and return its metrics and theirs."""
        key = key_for(self.seed, step)
        with keyed(fold(key, "step")):
            metrics = dict(self.task.step(inputs, step, key, updaters) or {})
        for role, updater in updaters.items():
            metrics |= {
                name + self.suffix(role): v for name, v in updater.step_metrics.drain().items()
            }
        return metrics

    def _step(self, inputs: Any, step: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        metrics = self.step(inputs, step, self.updaters)
        self.columns = sorted(metrics)
        row = tf.stack([tf.cast(metrics[name], tf.float32) for name in self.columns])
        return row, self.diverged()

    def _flat_loop(self, inputs: Any) -> Callable[..., Any]:
        """The loop on flat arguments, which are the cheapest to pass."""
        layout = tf.nest.map_structure(lambda _: 0, inputs)

        def chunk(span: tf.Tensor, *flat: tf.Tensor) -> Any:
            return self._loop(tf.nest.pack_sequence_as(layout, flat), span[0], span[1])

        return as_graph(chunk, jit_compile=self.mode == "xla")

    def _loop(self, inputs: Any, start: tf.Tensor, count: tf.Tensor) -> Any:
        step = self._traced_step
        outputs = step.get_concrete_function(inputs, start).structured_outputs
        return run_steps(lambda done: step(inputs, start + done), count, outputs)

    def _eager_loop(self, inputs: Any, start: int, count: int) -> tuple[np.ndarray, bool]:
        metrics: list[np.ndarray] = []
        diverged = False
        while len(metrics) < count and not diverged:
            row, diverged = self._step(inputs, tf.constant(start + len(metrics), tf.int64))
            metrics.append(row.numpy())
        return np.stack(metrics), diverged


def run_steps(
    step: Callable[[tf.Tensor], Any], count: tf.Tensor, like: Sequence[Any], most: int = MAX_CHUNK
) -> Any:
    """Compiled: call `step` with 0, 1, … until it has run `count` times, or has diverged.

    It returns a row, whether it diverged, and any more tensors, all shaped `like` these. This
    returns how many ran, a buffer that starts with their rows, and the last step's other results.
    Under XLA the buffer has a fixed length, `most`.
    """

    def body(done: tf.Tensor, rows: tf.TensorArray, *_: tf.Tensor) -> tuple[Any, ...]:
        row, *others = step(done)
        # Not a scatter, which a deterministic GPU does on the host.
        return done + 1, rows.write(tf.cast(done, tf.int32), row), *others

    size = most if in_xla() else tf.cast(count, tf.int32)
    rows = tf.TensorArray(tf.float32, size, element_shape=like[0].shape)
    # Not a loop over tf.range(count), which XLA would compile anew for each count.
    done, rows, *others = tf.while_loop(
        lambda done, _, diverged, *__: (done < count) & ~diverged,
        body,
        (tf.zeros((), tf.int64), rows, *(tf.zeros(x.shape, x.dtype) for x in like[1:])),
        parallel_iterations=1,
    )
    return done, rows.stack(), *others


def joined(parts: Sequence[Rows]) -> Rows:
    """Return the rows of several chunks as those of one."""
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def xla_refusal(error: tf.errors.OpError) -> ConfigError:
    """Return the error for a step that XLA was asked for, and can't compile."""
    said = " ".join(error.message.split())
    lacking = re.search(r"No registered '(\w+)' OpKernel", said)
    reason = f"it lacks the operation {lacking[1]}" if lacking else said[:300]
    return ConfigError(f"XLA can't compile this step: {reason}. Use compile=auto or compile=graph.")
