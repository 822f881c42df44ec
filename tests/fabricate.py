"""Run folders with chosen results, written by the real store but without training."""

import copy
import functools
import secrets
from pathlib import Path

import numpy as np

from runner.runs.run import Run, Sweep, to_yaml
from runner.store.checkpoints import Checkpoint
from support import request

DIGITS = {"x_train": "1797 examples, sha256 9076"}


@functools.cache
def _request(folder, *overrides):
    """A config holds paths, so it is shared only within one test's folder."""
    return request(*overrides)


def make_run(*overrides, score=0.9, seed=0, inside="outputs", points=(), **summary):
    """`score` is the best `val/accuracy`. `points` are (step, name, value)."""
    asked = _request(Path.cwd(), *overrides)
    config = copy.deepcopy(asked.config) | {"seed": seed, "output_dir": str(Path.cwd() / "outputs")}
    metrics = {"val/accuracy": score, "val/loss": 1 - score}
    record = {
        "status": "finished",
        "name": config["name"],
        "overrides": [*asked.overrides, f"seed={seed}"],
        "step": 100,
        "steps": 100,
        "metrics": {name: value - 0.01 for name, value in metrics.items()},
        "best": {"step": 50, "metrics": metrics},
        "metric": "val/accuracy",
        "maximize": True,
        "seconds": 1.0,
        "data": DIGITS,
    }
    folder = Path(getattr(inside, "dir", inside), secrets.token_hex(6))
    run = Run.create(folder, record | summary, {"config.yaml": to_yaml(config)})
    log(run, points)
    return run


def make_seeds(*overrides, scores, **keywords):
    return [make_run(*overrides, score=s, seed=i, **keywords) for i, s in enumerate(scores)]


def make_sweep(*overrides, **record):
    start = {"status": "finished", "name": None, "overrides": list(overrides)}
    return Sweep.create(Path("outputs", f"sweep-{secrets.token_hex(4)}"), start | record, {})


def log(run, points, keep=None):
    """Add points after the first `keep` rows, as a resumed run does, or after all of them."""
    table = run.table("metrics")
    table.truncate(len(table.read() or ()) if keep is None else keep)
    if points:
        steps, names, values = zip(*points, strict=True)
        times = 1.7e9 + np.random.default_rng().random(len(steps))
        table.append(
            {"step": steps, "time": times, "name": names, "value": np.array(values, float)}
        )
        table.flush()


def save_checkpoints(run, best, last):
    for step in (best, last):
        progress = {"step": step, "best": {"step": best}}
        run.checkpoints.save(Checkpoint({"weight": np.array([step])}, progress))
