"""Notices when a user's code no longer computes what it did when a checkpoint was saved.

The check goes by results and never by text, so an edit that changes no result is accepted.
"""

import logging
import sys
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import keras
import numpy as np

from runner.config import Config, flatten
from runner.errors import ConfigError, listed
from runner.experiment import origin
from runner.experiment.provenance import compute_setup
from runner.experiment.streams import StreamRecord
from runner.gradients.role import Role
from runner.nn.fingerprint import Fingerprint, agree, fingerprint
from runner.nn.network import Network
from runner.own_code import is_installed
from runner.runs.run import Run
from runner.store.checkpoints import Checkpoint
from runner.tasks.task import Task
from runner.training.callback import Callback
from runner.training.trainer import Trainer

if TYPE_CHECKING:
    from runner.experiment.build import Experiment

log = logging.getLogger(__name__)

# Another processor or version changes the last bits, of which half precision has few.
_TOLERANCE, _HALF_TOLERANCE = 2e-3, 5e-2
_REPLAYED_STEPS = 2


def has_own_code(config: Config) -> bool:
    """Return whether the run is built by any code of the user's, its origin's included."""
    flat = flatten(config)
    if config["model"].get("_pretrained_"):
        flat |= flatten(origin.find(config).record.get("model", {}), "origin.")
    return any(key.endswith("._target_") or ".py" in str(flat[key]) for key in flat)


class CodeRecord(Callback):
    """Saves in each checkpoint what its models compute, and which code and set-up trained them."""

    state: dict[str, Any]

    def __init__(self, experiment: "Experiment") -> None:
        self._constant = {"sources": _sources(), "setup": compute_setup(experiment)}
        self.state = {}

    def on_checkpoint(self, trainer: Trainer) -> None:
        task = trainer.loop.task
        with trainer.loop.averaged():
            self.state = {"outputs": _fingerprints(task.roles, task.model), **self._constant}


def check_models(task: Task, checkpoint: Checkpoint, run: Run) -> None:
    """Refuse models that hold this checkpoint's weights, and give other outputs than they did."""
    if record := _record(checkpoint):
        _compare(_fingerprints(task.roles, task.model), record, run, _tolerance(run.config))


def was_edited(checkpoint: Checkpoint) -> bool:
    """Return whether a file of the user's, among those imported, has changed since it was saved."""
    return bool((record := _record(checkpoint)) and _edited(record))


def check_origin(network: Network, checkpoint: Checkpoint, run: Run, config: Config) -> None:
    """The same for the network of a run that `config` fine-tunes, perhaps in another precision."""
    if was_edited(checkpoint):
        now = _fingerprints({"model": Role(network.core)}, network.model)
        _compare(now, _record(checkpoint), run, max(_tolerance(run.config), _tolerance(config)))


def check_training(experiment: "Experiment", trainer: Trainer, run: Run) -> None:
    """Refuse a resume after an edit to the model, or to anything else that a step computes.

    The trainer is at the newest checkpoint, and is left there.
    """
    loop = trainer.loop
    if not (record := trainer.progress.callbacks.get(CodeRecord.__name__)):
        return
    with loop.averaged():
        now = _fingerprints(loop.task.roles, loop.task.model)
    _compare(now, record, run, _tolerance(run.config))

    if not (edited := _edited(record)):
        return
    earlier, summary = run.checkpoints.nearest(trainer.step - 1), run.summary
    varies = summary.get("exact_reason") and not summary.get("rounding_only")
    # Under another set-up, such as another `compile`, random draws may differ for that reason.
    if (
        not earlier
        or varies
        or loop.task.exact_reason
        or earlier.progress.get("limits", {}) != trainer.progress.limits
        or not _record(earlier).get("setup") == record["setup"] == compute_setup(experiment)
    ):
        log.warning("Edited since: %s. No step can be repeated to check that.", listed(edited))
        return
    if stream := experiment.data.stream:
        stream.expected = trainer.progress.callbacks[StreamRecord.__name__]["mark"]
    if told := _other_result(trainer, earlier, run):
        if stream:  # Only there does it show whether it gave the same examples.
            loop.collect(trainer.step - 1)
        if not stream or stream.repeats:
            raise _refusal(told, record, run)


def _other_result(trainer: Trainer, earlier: Checkpoint, run: Run) -> str | None:
    """How the steps after a checkpoint now differ from the trace, if they do."""
    loop, trace, told = trainer.loop, run.table("trace").read(earlier.step), []
    assert trace
    newest = loop.state.snapshot()
    loop.state.restore(earlier.state)
    for i, step in enumerate(range(earlier.step, trainer.step)[:_REPLAYED_STEPS]):
        row, _ = loop.run(loop.collect(step)[0], step, 1)
        for name in (name for name in row if name.startswith(("train/loss", "grad/norm"))):
            now = row[name][0]
            then = trace[name][i].as_py() if name in trace.column_names else np.nan
            if not np.isclose(now, then, rtol=_tolerance(run.config), equal_nan=True):
                told.append(f"Step {step + 1:,} now gives {name} {now:.4g}, and gave {then:.4g}")
    loop.state.restore(newest)
    return next(iter(told), None)


def _record(checkpoint: Checkpoint) -> dict[str, Any]:
    return checkpoint.progress.get("callbacks", {}).get(CodeRecord.__name__, {})


def _fingerprints(roles: Mapping[str, Role], model: keras.Model | None) -> dict[str, Fingerprint]:
    models = {
        f"{name}/{i}": net for name, role in roles.items() for i, net in enumerate(role.networks)
    }
    models |= {} if model is None else {"model": model}
    return {name: fingerprint(each) for name, each in models.items()}


def _compare(now: dict[str, Fingerprint], record: dict[str, Any], run: Run, limit: float) -> None:
    then = record["outputs"]
    if not all(agree(then[name], now[name], limit) for name in then.keys() & now.keys()):
        raise _refusal("The model no longer computes what it did", record, run)


def _tolerance(config: Config) -> float:
    return _TOLERANCE if config["precision"]["kind"] == "float32" else _HALF_TOLERANCE


def _sources() -> dict[str, int]:
    """A checksum for each imported module that belongs to neither Python, a library nor us."""
    files = {
        name: getattr(module, "__dict__", {}).get("__file__")
        for name, module in list(sys.modules.items())
    }
    return {
        "/".join(Path(file).parts[-name.count(".") - 1 :]): zlib.crc32(Path(file).read_bytes())
        for name, file in files.items()
        if isinstance(file, str)
        and not is_installed(file)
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
