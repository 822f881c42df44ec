"""Fixes every default that depends on the data or on the run's length as a number."""

import bisect
import copy
import logging
import math
from collections.abc import Iterator

from runner.config import Config, role_views
from runner.errors import ConfigError

log = logging.getLogger(__name__)

# By its target, and not its name, a user's choice that extends a built-in one counts as that.
_SCHEDULES = "runner.optim.schedules."


def planned(config: Config, steps_per_epoch: int | None) -> Config:
    """A copy with its open defaults filled in. A value stays, so a resumed run keeps its plan."""
    config = copy.deepcopy(config)
    train = config["train"]
    if train["epochs"] is None:
        # About 20 times, but a pass over large validation data must not outweigh the training.
        least = max(50, _round((steps_per_epoch or 0) / 2))
        eval_every = max(_round(train["steps"] / 20), min(least, _round(train["steps"] / 2)))
    elif steps_per_epoch is None:
        raise ConfigError(f"task={config['task']['kind']} has no epochs. Use train.steps.")
    else:
        if train["epochs"] == "auto":
            train["epochs"] = max(3, math.ceil(100 / steps_per_epoch))
        train["steps"] = math.ceil(train["epochs"] * steps_per_epoch)
        eval_every = steps_per_epoch * max(1, math.ceil(train["epochs"] / 20))
    steps = train["steps"]
    defaults = {
        "eval": eval_every,
        "log": max(_round(steps / 200), min(100, _round(steps / 40)), min(50, _round(steps / 10))),
        "checkpoint": max(_round(steps / 10), min(500, _round(steps / 2))),
    }
    for section, every in defaults.items():
        config[section]["every"] = config[section]["every"] or every
    for _, view in role_views(config):
        _plan_schedule(view["schedule"], steps)
    for warning in dict.fromkeys(w for _, view in role_views(config) for w in _idle(view)):
        log.warning("%s", warning)
    return config


def rate_is_spent(schedule: Config, step: int) -> bool:
    """Whether the learning rate is 0 from this step on."""
    name = str(schedule.get("_target_")).removeprefix(_SCHEDULES)
    if name == "piecewise":
        return schedule["factors"][-1] == 0 and step >= max(schedule["boundaries"], default=0)
    if name == "linear_cosine":
        ends_at_0 = schedule["alpha"] == schedule["beta"] == 0
    else:
        falls = name in ("cosine", "polynomial") and not schedule.get("cycle")
        ends_at_0 = falls and schedule["final"] == 0
    return ends_at_0 and step >= schedule["warmup"] + schedule["steps"]


def _idle(config: Config) -> Iterator[str]:
    """Settings that do less than they seem to. A sweep may include them, so none is refused."""
    schedule, steps = config["schedule"], config["train"]["steps"]
    if schedule["warmup"] > steps > 0:
        yield f"schedule.warmup is longer than the run's {steps:,} steps."
    if rate_is_spent(schedule, steps - 1):
        end = bisect.bisect(range(steps), False, key=lambda step: rate_is_spent(schedule, step))
        yield f"The schedule reaches 0 at step {end:,}, so the steps after that change no weight."
    if config["optimizer"].get("nesterov") and not config["optimizer"].get("momentum", True):
        yield "optimizer.nesterov has no effect while optimizer.momentum is 0."
    if config["early_stopping"]["min_delta"] and not config["early_stopping"]["patience"]:
        yield "early_stopping.min_delta has no effect without early_stopping.patience."


def _plan_schedule(schedule: Config, steps: int) -> None:
    if schedule.get("steps", 0) is None:
        schedule["steps"] = max(1, steps - schedule["warmup"])
    if schedule.get("_target_") == _SCHEDULES + "piecewise" and schedule["boundaries"] is None:
        drops = range(1, len(schedule["factors"]))
        schedule["boundaries"] = [int(steps * (1 - 0.5**drop)) for drop in drops]


def _round(steps: float) -> int:
    """The largest of 1, 2, 5, 10, 20, 50… that is at most `steps`."""
    decade = 10 ** int(math.log10(max(steps, 1)))
    return int(max(digit * decade for digit in (1, 2, 5) if digit * decade <= max(steps, 1)))
