"""The callbacks that a config asks for."""

import math

from runner.experiment.build import Experiment
from runner.experiment.edits import CodeRecord, has_own_code
from runner.training.callback import Callback
from runner.training.callbacks.evaluation import (
    BestCheckpoint,
    EarlyStopping,
    FinalTest,
    ScheduleFeedback,
    Validation,
)
from runner.training.callbacks.logging import LayerMetrics, Logging
from runner.training.callbacks.timing import Checkpointing, TimeLimit


def for_training(experiment: Experiment) -> list[Callback]:
    """Return every callback of a run."""
    config = experiment.config
    saving, max_time = config["checkpoint"], config["train"]["max_time"]
    return [
        *for_replay(experiment, config["early_stopping"]["patience"]),
        *([LayerMetrics(config["log"]["every"])] if config["log"]["layers"] else []),
        Checkpointing(saving["every"], 60 * (saving["minutes"] or math.inf)),
        *([TimeLimit(max_time)] if max_time else []),
        *([CodeRecord(experiment)] if has_own_code(config) else []),
        FinalTest(),
    ]


def for_replay(experiment: Experiment, patience: int | None = None) -> list[Callback]:
    """Return the callbacks whose work a checkpoint holds. Without a patience, none ends the run."""
    config, monitor = experiment.config, experiment.monitor
    warmups = [updater.warmup for updater in experiment.loop.updaters.values()]
    if config["task"]["kind"] == "vae":
        warmups.append(config["task"]["warmup"])
    return [
        Logging(config["log"]["every"]),
        Validation(config["eval"]["every"]),
        BestCheckpoint(monitor),
        EarlyStopping(monitor, patience, config["early_stopping"]["min_delta"], max(warmups)),
        ScheduleFeedback(monitor),
    ]
