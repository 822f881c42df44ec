"""`runner diagnose RUN --step N`: replays a step, and takes it apart."""

from collections.abc import Sequence

import numpy as np

from runner.build.workshop import Workshop
from runner.config.overrides import Override
from runner.replay import rewind
from runner.replay.dissection import Dissection
from runner.store.run import Run

_FIGURES = ("grad/norm_clipped", "grad/clipped", "grad/skipped")


def dissect(
    run: Run, step: int, overrides: Sequence[Override] = (), workshop: Workshop | None = None
) -> Dissection:
    """`step` is as in the trace. `overrides` are for data that has moved, and the like."""
    rewind.check_step(run, step, before=1)
    job = rewind.prepare(workshop or Workshop(), run, rewind.config_here(run, overrides))
    moment = rewind.rewind(job, run, step - 1)

    import tensorflow as tf

    from runner.replay.anatomy import take_apart
    from runner.replay.noise import noise_scales

    program = job.program
    with tf.device(job.runtime.device):
        inputs, _ = program.collect(step - 1)
        before = program.snapshot()
        rows, _ = program.run(inputs, step - 1, 1)
        reproduction = moment.reproduction.after(
            rows, rewind.recorded(run, moment.reproduction.first)
        )
        ruined = [
            name
            for name, array in program.snapshot().items()
            if not np.isfinite(array).all() and np.isfinite(before[name]).all()
        ]
        program.restore(before)
        roles = take_apart(job, inputs, step - 1)
        updated = [role for role, anatomy in roles.items() if not isinstance(anatomy, str)]
        noise = noise_scales(job, updated, step - 1)
    figures = {
        role: {name: float(rows[name + program.suffix(role)][0]) for name in _FIGURES}
        for role in updated
        if _FIGURES[0] + program.suffix(role) in rows
    }
    return Dissection(step, reproduction, roles, noise, figures, ruined)
