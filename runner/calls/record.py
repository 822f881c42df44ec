"""What a fit's run says of it, in its config and its summary."""

import copy
import re
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf
from keras.src.callbacks.monitor_callback import MonitorCallback

from runner.calls import constants, describe
from runner.calls.call import Call
from runner.calls.session import ModelSession
from runner.config import Config, for_role
from runner.config.keys import declared
from runner.config.overrides import Override
from runner.errors import ConfigError
from runner.keras_fit.trainer import metric_name
from runner.nn.keras_metrics import direction
from runner.redaction import redact_override
from runner.runs.run import Run
from runner.training.callbacks.evaluation import Monitor

_HIGHER_IS_BETTER = re.compile("acc|auc|precision|recall|f1|f_?beta|iou|r2|dice|psnr|ssim|reward")
_PARTS = {
    "model": "another model, loss or optimizer",
    "data": "other data",
    "arguments": "other arguments or callbacks",
    "overrides": "other overrides",
    "seed": "another seed",
    "after": "other weights from the model's run before it",
}
# The fingerprint of a `PyDataset` that a fit has changed by reading it, and the one that it had.
_as_given: dict[str, str] = {}


def identity(
    call: Call, model: Any, overrides: Sequence[Override], seed: int | None, after: str | None
) -> dict[str, Any]:
    """Return what must be the same for a call to be the one that a named run has had.

    `after` is the hash of the weights with which the model's previous named run ended.
    """
    arguments = [describe.of_arguments(call), call.given.epochs, call.given.batch_size]
    typed = (one for one in overrides if declared(one.key).identifies and one.key != "name")
    return {
        "model": describe.digest(model),
        "data": {name: _as_given.get(one, one) for name, one in describe.of_data(call).items()},
        "arguments": describe.digest(arguments),
        "overrides": sorted(redact_override(one.text) for one in typed),
        "seed": seed,
        "after": after,
    }


def note_reading(call: Call, given: Mapping[str, str]) -> None:
    """Know data as it was `given`, whatever this fit made of it. A rerun may pass over the fit."""
    splits = {"train": call.given.x, "val": call.given.validation_data}
    streams = [
        k for k, v in splits.items() if isinstance(v, keras.utils.PyDataset | tf.data.Dataset)
    ]
    now = describe.of_data(call) if streams else {}
    _as_given.update({now[name]: given[name] for name in streams if now[name] != given[name]})


def check_same(run: Run, then: Mapping[str, Any], now: Mapping[str, Any]) -> None:
    """Refuse a call whose identity isn't that of the fit that the run has in its place."""
    for part, words in _PARTS.items():
        old, new = then.get(part, now[part]), now[part]  # A fork's first fit has only its data.
        words += f" ({' '.join(old) or 'none'})" if part == "overrides" else ""
        if old != new and None not in (old, new):
            raise ConfigError(
                f"{run.dir} was trained with {words}. Choose another name, or delete that folder."
            )
    if path := constants.first_change(then.get("constants", {}), now["constants"]):
        raise ConfigError(
            f"{run.dir} was trained with another value of {path}. Choose another name, or delete "
            "that folder."
        )


def config_of(
    call: Call, plan: Config, session: ModelSession, roles: Mapping[str, Any], size: int | None
) -> Config:
    """Return the config to store: the overrides' settings, and the call itself under `fit`.

    `roles` has the step's optimizers, and `size` is that of a batch, if it is known.
    """
    config = copy.deepcopy(plan) | {"fit": session.model | describe.of_arguments(call)}
    config["name"] = session.name
    config["train"] |= {"epochs": call.given.epochs} | ({"batch_size": size} if size else {})
    for name, optimizer in roles.items():
        role = name if len(roles) > 1 else "model"
        node = session.optimizers.get(name) or describe.of_optimizer(optimizer)
        node = node | {"lazy": for_role(plan, role)["optimizer"]["lazy"]}
        if name == next(iter(roles)):
            config["optimizer"] = node
        if len(roles) > 1 or "optimizer" in config["roles"].get(role, {}):
            config["roles"].setdefault(role, {})["optimizer"] = node
    return config


def monitor_of(model: keras.Model, hooks: Any, asked: str | None) -> Monitor:
    """Return the metric that picks the best checkpoint, and which way is better."""
    kinds = (keras.callbacks.EarlyStopping, keras.callbacks.ModelCheckpoint)
    watchers = [one for kind in kinds for one in hooks.callbacks if isinstance(one, kind)]
    metric = asked or (metric_name(watchers[0].monitor) if watchers else "val/loss")
    for one in hooks.callbacks:
        watches = isinstance(one, MonitorCallback) and metric_name(one.monitor) == metric
        if watches and one.mode != "auto":
            return Monitor(metric, one.mode == "max")
    name = metric.partition("/")[2]
    metrics = (part for one in model.metrics for part in getattr(one, "metrics", [one]))
    said = next(filter(None, (direction(one) for one in metrics if one.name == name)), None)
    is_score = bool(_HIGHER_IS_BETTER.search(name)) and "loss" not in name  # Such as dice_loss.
    return Monitor(metric, said == "max" if said else is_score)
