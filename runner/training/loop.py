"""The inner loop: a task and its updaters, compiled to run many steps in one call."""

import contextlib
import hashlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal

import numpy as np
import tensorflow as tf

from runner.blas import one_blas_thread
from runner.errors import ConfigError, listed
from runner.gradients.random import key_for
from runner.gradients.replicas import Replicas
from runner.gradients.updater import Updater
from runner.gradients.variables import value_of
from runner.nn.graph import as_graph
from runner.tasks.task import Task, other_variables

MAX_CHUNK = 4096
HOST = "host/"  # Starts the names of the state that a task keeps outside variables.

Mode = Literal["xla", "graph", "eager"]
Rows = dict[str, np.ndarray]


class CompiledLoop:
    """`settings` are the config's numbers that can change without compiling again."""

    def __init__(
        self,
        task: Task,
        updaters: Mapping[str, Updater],
        settings: Mapping[str, tf.Variable],
        mode: Mode,
        replicas: Replicas,
    ) -> None:
        self.task = task
        self.updaters = updaters
        self.settings = settings
        self.replicas = replicas
        self.state = self._named_state()
        self._columns: list[str] = []
        self.compile(mode)

    def compile(self, mode: Mode) -> None:
        self.mode = mode
        self._traced_step = tf.function(self._step, autograph=False)
        self._chunk: Callable[..., Any] | None = None

    def suffix(self, role: str) -> str:
        """With several roles, the role's name ends each of its metrics."""
        return f"/{role}" if len(self.updaters) > 1 else ""

    def collect(self, step: int) -> tuple[Any, int]:
        return self.task.collect(step, int(self.settings["seed"]))

    def run(self, inputs: Any, start: int, count: int) -> tuple[Rows, bool]:
        """Up to `count` steps: each one's figures, and whether the last one diverged."""
        if self.mode == "eager":
            rows, diverged = self._eager_loop(inputs, start, count)
        else:
            arguments = [tf.constant([start, count], tf.int64), *tf.nest.flatten(inputs)]
            self._chunk = self._chunk or self._flat_loop(inputs)
            done, buffer, diverged = (result.numpy() for result in self._chunk(*arguments))
            rows = buffer[:done]
        columns = {name: rows[:, i].copy() for i, name in enumerate(self._columns)}
        return {"step": np.arange(start + 1, start + len(rows) + 1), **columns}, bool(diverged)

    def diverged(self) -> tf.Tensor:
        return tf.reduce_any([updater.guard.diverged() for updater in self.updaters.values()])

    def warm_up(self) -> None:
        """Trace and compile without changing anything, so that faults show before a run begins."""
        before = self.snapshot()
        inputs, _ = self.collect(0)
        self.run(inputs, 0, 1 if self.mode == "eager" else 0)
        self.restore(before)

    def snapshot(self) -> dict[str, np.ndarray]:
        host = {HOST + name: array for name, array in self.task.host_state().items()}
        return {name: value_of(variable) for name, variable in self.state.items()} | host

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        host = {k.removeprefix(HOST): v for k, v in state.items() if k.startswith(HOST)}
        state = {name: array for name, array in state.items() if not name.startswith(HOST)}
        wrong = [k for k, v in self.state.items() if k not in state or state[k].shape != v.shape]
        if wrong := wrong or [name for name in state if name not in self.state]:
            raise ConfigError(
                f"The checkpoint doesn't fit the model as it is built now, in: {listed(wrong, 4)}. "
                "Go back to the code and library versions that made the run."
            )
        for name, variable in self.state.items():
            variable.assign(state[name])
        self.task.restore_host_state(host)

    @contextlib.contextmanager
    def averaged(self) -> Iterator[None]:
        """Have the models use their weight averages, where they keep one."""
        with contextlib.ExitStack() as stack:
            for updater in self.updaters.values():
                if updater.optimizers.average:
                    stack.enter_context(updater.optimizers.average.in_place())
            yield

    def evaluate(self, split: str) -> dict[str, float]:
        with self.averaged(), one_blas_thread():
            return {f"{split}/{name}": value for name, value in self.task.evaluate(split).items()}

    def samples(self) -> Mapping[str, np.ndarray | str]:
        with self.averaged(), one_blas_thread():
            return self.task.samples()

    def weights_sha256(self) -> str:
        digest = hashlib.sha256()
        for updater in self.updaters.values():
            for weight in updater.role.weights.values():
                digest.update(weight.numpy().tobytes())
        return digest.hexdigest()

    def _step(self, inputs: Any, step: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        key = key_for(self.settings["seed"], step)
        figures = dict(self.task.step(inputs, step, key, self.updaters) or {})
        for role, updater in self.updaters.items():
            figures |= {
                name + self.suffix(role): v for name, v in updater.step_metrics.drain().items()
            }
        self._columns = sorted(figures)
        row = tf.stack([tf.cast(figures[name], tf.float32) for name in self._columns])
        return row, self.diverged()

    def _flat_loop(self, inputs: Any) -> Callable[..., Any]:
        """The loop on flat arguments, which are the cheapest to pass."""
        layout = tf.nest.map_structure(lambda _: 0, inputs)

        def chunk(span: tf.Tensor, *flat: tf.Tensor) -> Any:
            return self._loop(tf.nest.pack_sequence_as(layout, flat), span[0], span[1])

        return as_graph(chunk, jit_compile=self.mode == "xla")

    def _loop(self, inputs: Any, start: tf.Tensor, count: tf.Tensor) -> Any:
        def body(done: tf.Tensor, rows: tf.Tensor, _: tf.Tensor) -> tuple[tf.Tensor, ...]:
            row, diverged = self._traced_step(inputs, start + done)
            return done + 1, tf.tensor_scatter_nd_update(rows, [[done]], [row]), diverged

        self._traced_step.get_concrete_function(inputs, start)  # Now the columns are known.
        # Not a loop over tf.range(count), which XLA would compile anew for each count.
        return tf.while_loop(
            lambda done, _, diverged: (done < count) & ~diverged,
            body,
            (tf.zeros((), tf.int64), tf.zeros((MAX_CHUNK, len(self._columns))), False),
            parallel_iterations=1,
        )

    def _eager_loop(self, inputs: Any, start: int, count: int) -> tuple[np.ndarray, bool]:
        figures: list[np.ndarray] = []
        diverged = False
        while len(figures) < count and not diverged:
            row, diverged = self._step(inputs, tf.constant(start + len(figures), tf.int64))
            figures.append(row.numpy())
        return np.stack(figures), diverged

    def _named_state(self) -> dict[str, tf.Variable]:
        state = {
            f"{role}/{name}": variable
            for role, updater in self.updaters.items()
            for name, variable in (updater.learned | updater.progress).items()
        }
        return state | {name: other.value for name, other in other_variables(self.task).items()}
