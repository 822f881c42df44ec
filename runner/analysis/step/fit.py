"""Reports on one step of a model's own `train_step`, from the metrics that its updaters keep."""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from runner.analysis.step.examples import ExampleReport, worst_first
from runner.analysis.step.nonfinite import NonFinite, in_inputs, watched
from runner.analysis.step.probes import norm_of, severity
from runner.analysis.step.report import StepReport
from runner.analysis.step.roles import RoleReport
from runner.experiment.replay.reproduction import Reproduction
from runner.gradients.variables import value_of
from runner.keras_fit.loop import next_batch
from runner.keras_fit.step import spec_of
from runner.keras_fit.trainer import KerasTrainer
from runner.training.callback import Rows

Row = dict[str, float]

_LAST_ONLY = "The layers are those of its last update in this step."
_ALONE = "Each example was measured among copies of itself, which batch norm treats otherwise."


class FitStep:
    """Made just before a trainer takes a step, and asked for its `report` just after."""

    def __init__(self, trainer: KerasTrainer) -> None:
        self._program, data = trainer.loop, trainer.call.data
        self._step, self._before = (
            tf.constant(trainer.step, tf.int64),
            trainer.loop.state.snapshot(),
        )
        self._batch = next_batch(data)
        self._size = data.block.size
        places = range(self._size)
        if data.source.examples is None:
            where = f"of batch {data.batch + 1:,} in epoch {trainer.epoch + 1}"
            self._sources = [(data.examples + i, f"index {i} {where}") for i in places]
        else:
            rows = data.block.batches[data.offset][0].tolist()
            self._sources = [(row, f"row {row} of the arrays that fit was given") for row in rows]

    def report(self, rows: Rows, reproduction: Reproduction) -> StepReport:
        """`rows` is what the trainer recorded of the step."""
        program, row = self._program, {name: float(values[-1]) for name, values in rows.items()}
        norms = {r: np.sqrt(value_of(one.squared_norms)) for r, one in program.updaters.items()}
        ruined = program.state.not_finite(program.state.snapshot())
        each, notes = self._by_example()
        roles: dict[str, RoleReport | str] = dict.fromkeys(program.updaters, "It made no update.")
        for role in [name for name in roles if row.get(f"grad/updates{program.suffix(name)}")]:
            by_path = dict(zip(program.updaters[role].params, norms[role].tolist(), strict=True))
            roles[role] = self._of_role(role, row, by_path, each, notes)
        return StepReport(
            int(row["step"]), reproduction, roles, {}, row, [ruined] if ruined else []
        )

    def _of_role(
        self, role: str, row: Row, norms: Row, each: list[Row], notes: list[str]
    ) -> RoleReport:
        self._program.state.restore(self._before)
        suffix, params = self._program.suffix(role), self._program.updaters[role].params
        loss, norm, updates = f"train/loss{suffix}", f"grad/norm{suffix}", f"grad/updates{suffix}"
        layers = [
            {"path": path, "grad_norm": size, "weight_norm": float(norm_of({path: params[path]}))}
            for path, size in norms.items()
        ]
        examples, more = worst_first(
            [
                ExampleReport(number, own[norm], own[loss], source)
                for (number, source), own in zip(self._sources, each, strict=False)
                if own.get(updates)
            ]
        )
        more += [_LAST_ONLY] * (row[updates] > 1)
        terms = [{"name": "loss", "value": row[loss], "grad_norm": row[norm]}]
        cause = None if math.isfinite(row[loss] + row[norm]) else self._cause(row[loss], norms)
        return RoleReport(1, 1, row[loss], row[norm], layers, terms, cause, examples, notes + more)

    def _cause(self, loss: float, norms: Row) -> NonFinite:
        model = self._program.model
        if found := in_inputs({weight.path: weight for weight in model.weights}, self._batch):
            return found
        # A step that is written for a graph may fail without one, after the layers have run.
        with watched([model]) as outputs, contextlib.suppress(Exception):
            self._program.train_step.eagerly(self._batch, self._step)
        if outputs:
            return outputs[0]
        if not math.isfinite(loss):
            return NonFinite("loss", "loss", "the loss, from finite layers")
        path = max(reversed(norms), key=lambda path: severity(norms[path]))
        return NonFinite("backward", path, f"the gradient of {path}, in the backward pass")

    def _by_example(self) -> tuple[list[Row], list[str]]:
        """Each example's metrics, from the step on a batch of nothing but copies of it."""
        layers, reason = self._program.model._flatten_layers(), "its batch is not made of arrays"
        mixes = any(isinstance(layer, keras.layers.BatchNormalization) for layer in layers)
        # Two copies cost far less than a whole batch, but a step may rely on the batch's size.
        for copies in (2, self._size) if self._size else ():
            try:
                return list(self._measured(copies)), [_ALONE] * mixes
            except Exception as error:  # The step is the user's own code.
                reason = f"the step fails on copies of one, with {type(error).__name__}"
        return [], [f"There are no examples to name: {reason}."]

    def _measured(self, copies: int) -> Iterator[Row]:
        program, train_step = self._program, self._program.train_step
        run: Callable[..., Any] = train_step.eagerly
        if program.mode != "eager":
            run = train_step.traced(spec_of(self._taken([0] * copies)))[1]
        for place in range(self._size):
            program.state.restore(self._before)
            row = run(self._taken([place] * copies), self._step).row.numpy()
            yield dict(zip(train_step.columns, row.tolist(), strict=True))

    def _taken(self, places: list[int]) -> Any:
        def take(part: Any) -> Any:
            if part is None or part.shape[:1] != [self._size]:
                return part
            if isinstance(part, tf.SparseTensor):
                return tf.sparse.from_dense(take(tf.sparse.to_dense(tf.sparse.reorder(part))))
            return tf.gather(part, places)

        return tf.nest.map_structure(take, self._batch)
