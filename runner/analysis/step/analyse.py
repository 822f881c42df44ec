"""Replays a run to a step, and reports on that step."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from runner.config.overrides import Override
from runner.experiment.build import ProgramCache
from runner.experiment.replay import rewind
from runner.runs.run import Run

if TYPE_CHECKING:
    from runner.analysis.step.report import StepReport


def analyse_step(
    run: Run, step: int, overrides: Sequence[Override] = (), cache: ProgramCache | None = None
) -> "StepReport":
    """`step` is as in the trace. `overrides` are for data that has moved, and the like."""
    rewind.check_step(run, step, before=1)
    experiment = rewind.prepare(cache or ProgramCache(), run, rewind.config_here(run, overrides))
    reproduction = rewind.rewind(experiment, run, step - 1)[1]

    # Only now, so that bad input is refused at once and the run's own kernels are used.
    import tensorflow as tf

    from runner.analysis.step.noise import noise_scales
    from runner.analysis.step.report import StepReport
    from runner.analysis.step.roles import role_reports
    from runner.keras_fit.task import OwnStepLoop

    loop = experiment.loop
    with tf.device(experiment.runtime.device):
        inputs, _ = loop.collect(step - 1)
        before = loop.state.snapshot()
        rows, _ = loop.run(inputs, step - 1, 1)
        reproduction = reproduction.after(rows, run.table("trace").arrays(reproduction.first))
        ruined = [
            name
            for name, array in loop.state.snapshot().items()
            if not np.isfinite(array).all() and np.isfinite(before[name]).all()
        ]
        loop.state.restore(before)
        row = {name: float(values[0]) for name, values in rows.items()}
        if isinstance(loop, OwnStepLoop):
            why = "The model takes its own step, which can't be taken apart."
            return StepReport(
                step, reproduction, dict.fromkeys(loop.updaters, why), {}, row, ruined
            )
        roles = role_reports(experiment, inputs, step - 1)
        noise = noise_scales(experiment, step - 1)
    return StepReport(step, reproduction, roles, noise, row, ruined)
