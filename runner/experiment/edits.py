"""Notices when a user's code no longer computes what it did when a checkpoint was saved.

The check goes by results and never by text, so an edit that changes no result is accepted.
"""

import sys
import sysconfig
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from runner.config import Config, flatten
from runner.errors import ConfigError, listed
from runner.experiment.build import Experiment
from runner.experiment.provenance import compute_setup
from runner.nn.fingerprint import Fingerprint, agree, fingerprint
from runner.runs.run import Run
from runner.store.checkpoints import Checkpoint
from runner.tasks.task import Task
from runner.training.callback import Callback
from runner.training.trainer import Trainer

# Another processor or version changes the last bits, of which half precision has few.
_TOLERANCE, _HALF_TOLERANCE = 2e-3, 5e-2
_REPLAYED_STEPS = 2


def has_own_code(config: Config) -> bool:
    """Return whether the run is built by any code of the user's."""
    flat = flatten(config)
    return any(key.endswith("._target_") or ".py" in str(flat[key]) for key in flat)


class CodeRecord(Callback):
    """Saves in each checkpoint what its models compute, and which code and set-up trained them."""

    state: dict[str, Any]

    def __init__(self, experiment: Experiment) -> None:
        self._constant = {"sources": _sources(), "setup": compute_setup(experiment)}
        self.state = {}

    def on_checkpoint(self, trainer: Trainer) -> None:
        with trainer.loop.averaged():
            self.state = {"outputs": _fingerprints(trainer.loop.task), **self._constant}


def check_models(task: Task, checkpoint: Checkpoint, run: Run) -> None:
    """Refuse models that hold this checkpoint's weights, and give other outputs than they did."""
    if not (record := _record(checkpoint)):
        return
    then, now, tolerance = record["outputs"], _fingerprints(task), _tolerance(run)
    if not all(agree(then[name], now[name], tolerance) for name in then.keys() & now.keys()):
        raise _refusal("The model no longer computes what it did", record, run)


def check_training(experiment: Experiment, run: Run) -> None:
    """Refuse a resume after an edit to the model, or to anything else that a step computes."""
    loop, newest = experiment.loop, run.checkpoints.latest()
    if not newest or not (record := _record(newest)):
        return
    loop.state.restore(newest.state)
    with loop.averaged():
        check_models(loop.task, newest, run)

    earlier = run.checkpoints.nearest(newest.step - 1) if _edited(record) else None
    # Under another set-up, such as another `compile`, random draws may differ for that reason.
    if not earlier or not _record(earlier).get("setup") == record["setup"] == compute_setup(
        experiment
    ):
        return
    loop.state.restore(earlier.state)
    trace = run.table("trace").read(earlier.step)
    assert trace
    for i, step in enumerate(range(earlier.step, newest.step)[:_REPLAYED_STEPS]):
        row, _ = loop.run(loop.collect(step)[0], step, 1)
        for name in (name for name in row if name.startswith(("train/loss", "grad/norm"))):
            then = trace[name][i].as_py() if name in trace.column_names else np.nan
            if not np.isclose(row[name][0], then, rtol=_tolerance(run), equal_nan=True):
                told = f"Step {step + 1:,} now gives {name} {row[name][0]:.4g}, and gave {then:.4g}"
                raise _refusal(told, record, run)


def _record(checkpoint: Checkpoint) -> dict[str, Any]:
    return checkpoint.progress.get("callbacks", {}).get(CodeRecord.__name__, {})


def _fingerprints(task: Task) -> dict[str, Fingerprint]:
    models = {
        f"{name}/{i}": net
        for name, role in task.roles.items()
        for i, net in enumerate(role.networks)
    }
    models |= {} if task.model is None else {"model": task.model}
    return {name: fingerprint(model) for name, model in models.items()}


def _tolerance(run: Run) -> float:
    return _TOLERANCE if run.config["precision"]["kind"] == "float32" else _HALF_TOLERANCE


def _sources() -> dict[str, int]:
    """A checksum for each imported module that belongs to neither Python, a library nor us."""
    installed = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
    files = {
        name: getattr(module, "__dict__", {}).get("__file__")
        for name, module in list(sys.modules.items())
    }
    return {
        "/".join(Path(file).parts[-name.count(".") - 1 :]): zlib.crc32(Path(file).read_bytes())
        for name, file in files.items()
        if isinstance(file, str)
        and not file.startswith(installed)
        and name.partition(".")[0] != "runner"
        and Path(file).is_file()
    }


def _edited(record: dict[str, Any]) -> list[str]:
    now = _sources()
    return [
        name for name, checksum in record["sources"].items() if now.get(name, checksum) != checksum
    ]


def _refusal(what: str, record: dict[str, Any], run: Run) -> ConfigError:
    edited = f" Edited since: {listed(files)}." if (files := _edited(record)) else ""
    return ConfigError(
        f"{what} when {run.dir.name} was trained.{edited} Go back to the code that made the run, "
        "or train the new code as a new run."
    )
