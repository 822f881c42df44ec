"""Runs a Keras step over the batches of a block, many to a call where it can."""

import contextlib
import copy
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from runner.errors import ConfigError
from runner.gradients.device import in_xla, on_gpu
from runner.keras_fit.data import Epochs
from runner.keras_fit.sources import Source
from runner.keras_fit.step import Result, Step, Trace, spec_of
from runner.nn.graph import as_graph, call_options, nodes_of
from runner.training.loop import MAX_CHUNK, Mode, run_steps, xla_refusal

# XLA would drop these checks, and would answer an id that is out of range with some other row.
_CHECKS = {"Assert", "CheckNumerics", "CheckNumericsV2", "ResourceGather"}
_FEWEST_XLA_STEPS = 1_000


class Outcome(NamedTuple):
    """A row for each step that was taken, the last one's logs, and whether it diverged."""

    rows: np.ndarray
    logs: Any
    diverged: bool


class StepLoop:
    """Compiles a step for each kind of batch that it meets.

    Batches like the first run in a loop, which is what `mode` applies to. Others run one to a call,
    as a graph. Left open, the mode follows from the traced step and from the `steps` to
    come. No choice depends on timing, since each changes the last bits.
    """

    def __init__(self, step: Step, mode: Mode | None, steps: int = 0) -> None:
        self.step, self.mode, self._asked, self._steps = step, mode or "graph", mode, steps
        self.before_trace: Callable[[Any], None] = lambda spec: None
        self._was_checked = False
        self.clear()

    def clear(self) -> None:
        """Have the step traced anew."""
        self._first: Any = None
        self._source: Any = None
        self._in_loop: bool | None = None
        self.retrace()

    def retrace(self) -> None:
        """The same, but keep the choice of which batches run in a loop."""
        self._by_form: dict[Any, Callable[..., Outcome]] = {}
        self.step.traces.clear()
        self._functions: dict[Any, Callable[..., Outcome]] = {}

    def run(self, data: Epochs, step: int, count: int) -> Outcome:
        """Take up to `count` steps on the next batches of the block. `step` counts from 0."""
        if self.mode == "eager":
            return self._once(data, step, self.step.eagerly)
        return self.function_for(data)(data, step, count)

    def function_for(self, data: Epochs) -> Callable[..., Outcome]:
        """Return what runs the block's batches, traced and compiled. This changes no variable."""
        if data.source is not self._source:  # That of a later fit.
            self._source, self._by_form = data.source, {}
        if (form := data.block.form) not in self._by_form:
            spec = spec_of(next_batch(data))
            trace = self.trace_for(spec, data.source)
            looped = spec == self._first and data.block.stacked is not None and self._loops(trace)
            kind = (id(trace), looped, type(data.source), bool(data.source.arrays))
            if kind not in self._functions:
                self._functions[kind] = self._looped(trace, data) if looped else self._single(trace)
            self._by_form[form] = self._functions[kind]
        return self._by_form[form]

    def _once(self, data: Epochs, step: int, call: Callable[..., Result]) -> Outcome:
        logs, row, diverged = call(next_batch(data), tf.constant(step, tf.int64))
        return Outcome(row.numpy()[None], logs, bool(diverged))

    def trace_for(self, spec: Any, source: Source) -> Trace:
        """Like Keras's, it leaves open the sizes in which this batch differs from the first.

        With `steps_per_execution`, so are those that the dataset leaves open. The loss of each
        output shows this, as Keras weighs a batch by its size only if that is fixed.
        """
        self._first = spec if self._first is None else self._first
        shared, is_grouped = spec, self.step.model.steps_per_execution > 1
        for other in (self._first, *([source.declared()] if is_grouped else [])):
            with contextlib.suppress(ValueError, TypeError):  # It has another structure.
                shared = tf.nest.map_structure(_common, shared, other)
        if repr(shared) not in self.step.traces:
            self.before_trace(spec)
        try:
            return self.step.traced(shared)
        except (TypeError, AttributeError, NotImplementedError, RecursionError) as error:
            error.add_note("If the step can't be traced, add compile=eager to the overrides.")
            raise

    def _loops(self, trace: Trace) -> bool:
        """Choose the mode, and return whether to run in a loop."""
        if self._in_loop is not None:
            return self._in_loop
        operations = {node.op for nodes in nodes_of(trace.function) for node in nodes}
        layers = self.step.model._flatten_layers()
        logs = tf.nest.flatten(trace.function.structured_outputs.logs)
        fixed = all(isinstance(x, tf.Tensor) and x.shape.is_fully_defined() for x in logs)
        # On a CPU, convolutions are slower in any loop, and many times slower under XLA.
        slow = not on_gpu() and any("Conv" in name for name in operations)
        loops = self._in_loop = fixed and (self._asked == "xla" or not slow)
        if not self._asked:
            fits = all(x.supports_jit and not isinstance(x, keras.layers.Embedding) for x in layers)
            suits = self._repays_xla() and fits and not operations & _CHECKS
            self.mode = "xla" if loops and (suits or self.step.model.jit_compile) else "graph"
        elif self._asked == "xla" and not loops:
            raise ConfigError("XLA needs logs of fixed shapes. Use compile=auto.")
        return loops

    def _repays_xla(self) -> bool:
        """Compiling takes about 0.4 s for each weight. A step saves 0.1 ms, and 8 ns a value."""
        sizes = [math.prod(weight.shape) for weight in self.step.model.trainable_weights]
        saved = sum(1e-4 + 8e-9 * size for size in sizes)
        return self._steps >= _FEWEST_XLA_STEPS and self._steps * saved >= 0.4 * len(sizes)

    def _single(self, trace: Trace) -> Callable[..., Outcome]:
        specs, _ = trace.function.structured_input_signature
        function = tf.function(trace.step, autograph=False).get_concrete_function(*specs)
        options = call_options(function)

        def run(data: Epochs, step: int, _: int) -> Outcome:
            with options():
                return self._once(data, step, function)

        return run

    def _looped(self, trace: Trace, data: Epochs) -> Callable[..., Outcome]:
        present = [leaf is not None for leaf in data.block.batches[0]]
        make_batch = data.source.batch_maker(data.block.layout)
        outputs = trace.function.structured_outputs

        def chunk(span: tf.Tensor, *tensors: tf.Tensor) -> Any:
            stacked, arrays = tensors[: sum(present)], list(tensors[sum(present) :])
            offset, count, start = tf.unstack(span)

            def step(done: tf.Tensor) -> tuple[Any, ...]:
                # XLA would compile anew for each place of a slice, and a GPU can't gather bytes.
                at = offset + done
                parts = (tf.gather(part, at) if in_xla() else part[at] for part in stacked)
                batch = make_batch([next(parts) if there else None for there in present], arrays)
                logs, row, diverged = trace.step(batch, start + done)
                return row, diverged, *tf.nest.flatten(logs)

            like = outputs.row, outputs.diverged, *tf.nest.flatten(outputs.logs)
            return run_steps(step, count, like, stacked[0].shape[0] if stacked else MAX_CHUNK)

        def run(data: Epochs, step: int, count: int) -> Outcome:
            span = tf.constant([data.offset, count, step], tf.int64)
            tensors = [*(data.block.stacked or ()), *data.source.arrays]
            done, rows, diverged, *logs = compiled(span, *tensors)
            rows = rows.numpy()[: done.numpy()]
            if self.mode == "xla" and not (self._was_checked or rows[:, 0].all()):
                self._check(trace, data, step, int(rows[:, 0].argmin()))
            return Outcome(rows, tf.nest.pack_sequence_as(outputs.logs, logs), bool(diverged))

        compiled = as_graph(chunk, jit_compile=self.mode == "xla")
        if self.mode == "xla":
            try:
                run(data, 0, 0)
            except (tf.errors.InvalidArgumentError, tf.errors.UnimplementedError) as error:
                if self._asked:
                    raise xla_refusal(error) from None
                self.mode, compiled = "graph", as_graph(chunk)
        return run

    def _check(self, trace: Trace, data: Epochs, step: int, index: int) -> None:
        """Take the first bad step again as a graph, which raises where XLA only makes a NaN."""
        self._was_checked, there = True, copy.copy(data)
        there.offset += index
        before = [(variable, variable.read_value()) for variable in trace.function.variables]
        self._single(trace)(there, step + index, 1)
        for variable, value in before:
            variable.assign(value)


def next_batch(data: Epochs) -> Any:
    """Return the block's next batch, as a step gets it."""
    leaves = data.block.batches[data.offset]
    leaves = [tf.constant(leaf) if isinstance(leaf, np.ndarray) else leaf for leaf in leaves]
    return data.source.batch_maker(data.block.layout)(leaves, data.source.arrays)


def _common(spec: Any, first: Any) -> Any:
    return spec and (spec.most_specific_common_supertype([first]) or spec)
