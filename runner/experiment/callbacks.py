"""The callbacks that a config asks for."""

import functools
import math

import keras
from keras.src.callbacks.monitor_callback import MonitorCallback

from runner.config import Config, is_users, minimises
from runner.errors import ConfigError, suggest
from runner.experiment import components
from runner.experiment.build import Experiment
from runner.experiment.edits import CodeRecord, has_own_code
from runner.experiment.streams import StreamRecord
from runner.keras_fit.callbacks import KerasCallbacks, log_name
from runner.training.callback import Callback
from runner.training.callbacks.divergence import DivergenceCheck
from runner.training.callbacks.evaluation import (
    BestCheckpoint,
    EarlyStopping,
    FinalTest,
    Monitor,
    ScheduleFeedback,
    Validation,
)
from runner.training.callbacks.logging import LayerMetrics, Logging
from runner.training.callbacks.timing import Checkpointing, TimeLimit
from runner.training.rescue import Rescue

# These only report or write files, which a replay or a further worker must not do again.
_WRITERS = tuple(
    getattr(keras.callbacks, name)
    for name in ("CSVLogger", "ModelCheckpoint", "ProgbarLogger", "RemoteMonitor", "TensorBoard")
)


def for_training(experiment: Experiment) -> list[Callback]:
    """Return every callback of a run."""
    config = experiment.config
    return [
        DivergenceCheck(minimises=_minimises(experiment)),
        *_built_in(experiment, config["early_stopping"]["patience"]),
        *configured(experiment, writes=experiment.runtime.replicas.is_chief),
        *for_saving(config),
        *([CodeRecord(experiment)] if has_own_code(config) else []),
        FinalTest(),
    ]


def for_replay(experiment: Experiment) -> list[Callback]:
    """Return the callbacks whose work a checkpoint holds."""
    return [*_built_in(experiment, None), *configured(experiment, writes=False)]


def for_scores(
    config: Config, monitor: Monitor, patience: int | None, warmup: int
) -> list[Callback]:
    """Return the callbacks that act on each validation's scores."""
    stopping = EarlyStopping(monitor, patience, config["early_stopping"]["min_delta"], warmup)
    return [BestCheckpoint(monitor), stopping, ScheduleFeedback(monitor)]


def for_saving(config: Config) -> list[Callback]:
    """Return the callbacks that record layers, ask for checkpoints and keep to a time limit."""
    saving, max_time = config["checkpoint"], config["train"]["max_time"]
    return [
        *([LayerMetrics(config["log"]["every"])] if config["log"]["layers"] else []),
        Checkpointing(saving["every"], 60 * (saving["minutes"] or math.inf)),
        *([TimeLimit(max_time)] if max_time else []),
    ]


def configured(experiment: Experiment, *, writes: bool) -> list[Callback]:
    """Return those of the key `callbacks`, with all of Keras's kind behind one of ours."""
    ours, theirs = [], {}
    for name, entry in experiment.config["callbacks"].items():
        where = f"callbacks.{name}"
        callback = components.callable_of({"kind": name, **entry}, where)
        if isinstance(callback, functools.partial):  # A function that makes one.
            callback = components.call({"kind": name, **entry}, where)
        if isinstance(callback, Callback):
            ours.append(callback)
        elif isinstance(callback, keras.callbacks.BackupAndRestore):
            raise ConfigError(f"Remove {where}: a run with a name resumes from its checkpoints.")
        elif not isinstance(callback, keras.callbacks.Callback):
            raise ConfigError(f"{where} must give a keras.callbacks.Callback or a runner.Callback.")
        elif writes or not isinstance(callback, _WRITERS):
            theirs[name] = callback
    for name, callback in theirs.items():
        if isinstance(callback, MonitorCallback):
            _set_monitor(callback, f"callbacks.{name}", experiment)
    epoch = experiment.loop.task.steps_per_epoch or experiment.config["eval"]["every"]
    return [*ours, KerasCallbacks(theirs, experiment.loop, epoch)] if theirs else ours


def _set_monitor(callback: MonitorCallback, where: str, experiment: Experiment) -> None:
    """Keras only warns of a metric that is missing, and can't see which way ours are better."""
    metrics, callback.monitor = experiment.loop.task.metrics, log_name(callback.monitor)
    known = {log_name(f"val/{name}"): way for name, way in metrics.items()}
    direction = known.get(f"val_{callback.monitor.removeprefix('val_')}")
    callback.mode = direction if callback.mode == "auto" and direction else callback.mode
    adds_logs = any(map(is_users, experiment.config["callbacks"].values()))
    if adds_logs or not getattr(callback, "save_best_only", True):
        return
    if experiment.data.splits and "val" not in experiment.data.splits:
        known = {}
    trained = {log_name(name) for name in experiment.loop.columns if name.startswith("train/")}
    if callback.monitor not in (names := [*known, *sorted(trained)]):
        raise ConfigError(
            f"{where} monitors {callback.monitor}, which this run lacks. "
            + suggest(callback.monitor, names)
        )


def _built_in(experiment: Experiment, patience: int | None) -> list[Callback]:
    config, monitor = experiment.config, experiment.monitor
    warmups = [updater.warmup for updater in experiment.loop.updaters.values()]
    if config["task"]["kind"] == "vae":
        warmups.append(config["task"]["warmup"])
    rescue = Rescue(minimises=_minimises(experiment), repeats=not experiment.data.stream)
    return [
        *([rescue] if config["rescue"] == "auto" else []),
        Logging(config["log"]["every"]),
        Validation(config["eval"]["every"]),
        *for_scores(config, monitor, patience, max(warmups)),
        *([StreamRecord(experiment.data.stream)] if experiment.data.stream else []),
    ]


def _minimises(experiment: Experiment) -> bool:
    loop = experiment.loop
    return minimises(experiment.config, len(loop.updaters), "loss" in loop.task.metrics)
