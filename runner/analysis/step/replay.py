"""`runner diagnose RUN --step N`: replays a step, and takes it apart."""

from collections.abc import Sequence

import numpy as np

from runner.analysis.step.report import Dissection
from runner.config.overrides import Override
from runner.experiment.build import ProgramCache
from runner.experiment.replay import rewind
from runner.runs.run import Run

_FIGURES = ("grad/norm_clipped", "grad/clipped", "grad/skipped")


def dissect(
    run: Run, step: int, overrides: Sequence[Override] = (), cache: ProgramCache | None = None
) -> Dissection:
    """`step` is as in the trace. `overrides` are for data that has moved, and the like."""
    rewind.check_step(run, step, before=1)
    experiment = rewind.prepare(cache or ProgramCache(), run, rewind.config_here(run, overrides))
    moment = rewind.rewind(experiment, run, step - 1)

    import tensorflow as tf

    from runner.analysis.step.noise import noise_scales
    from runner.analysis.step.roles import take_apart

    program = experiment.program
    with tf.device(experiment.runtime.device):
        inputs, _ = program.collect(step - 1)
        before = program.state.snapshot()
        rows, _ = program.run(inputs, step - 1, 1)
        reproduction = moment.reproduction.after(
            rows, rewind.recorded(run, moment.reproduction.first)
        )
        ruined = [
            name
            for name, array in program.state.snapshot().items()
            if not np.isfinite(array).all() and np.isfinite(before[name]).all()
        ]
        program.state.restore(before)
        roles = take_apart(experiment, inputs, step - 1)
        updated = [role for role, anatomy in roles.items() if not isinstance(anatomy, str)]
        noise = noise_scales(experiment, updated, step - 1)
    figures = {
        role: {name: float(rows[name + program.suffix(role)][0]) for name in _FIGURES}
        for role in updated
        if _FIGURES[0] + program.suffix(role) in rows
    }
    return Dissection(step, reproduction, roles, noise, figures, ruined)
