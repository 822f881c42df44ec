import json

import numpy as np
import pytest
from fabricate import make_run

from support import cli


@pytest.fixture
def diagnose():
    def diagnose(run, *words):
        result = cli("diagnose", run.dir, "--json", *words)
        assert result.code == 0, result.err
        return json.loads(result.out)

    return diagnose


@pytest.fixture
def recorded():
    """A run folder with a made-up trace: a falling loss and a steady norm, but for `changes`.

    `changes` maps a column to its values, or to a function that edits them in place.
    """

    def recorded(*overrides, steps=1000, roles=("",), changes=(), **summary):
        run = make_run("tracking=none", *overrides, **{"step": steps, "steps": steps} | summary)
        random, trace = np.random.default_rng(0), {"step": np.arange(1, steps + 1)}
        for role in roles:
            norm = np.exp(0.2 * random.normal(size=steps))
            columns = {
                "train/loss": (0.1 + 2 * np.exp(-trace["step"] / 100)) * norm**0.2,
                "grad/norm": norm,
                "grad/norm_clipped": norm,
                "grad/updates": 1,
                "grad/clipped": 0,
                "grad/skipped": 0,
                "lr": 1e-3,
            }
            trace |= {k + role: np.full(steps, v, np.float32) for k, v in columns.items()}
        for name, change in dict(changes).items():
            if callable(change):
                change(trace[name])
            else:
                trace[name] = np.full(steps, change, np.float32)
        table = run.table("trace")
        table.append(trace)
        table.flush()
        return run

    return recorded
