"""Gets a config ready to run, reusing the data and the compiled program of earlier jobs."""

import json
import math
import re
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeVar

from runner.build import data as data_builder
from runner.build import environment, origin
from runner.build import runtime as runtime_builder
from runner.build.quiet import without_notices
from runner.build.runtime import Runtime
from runner.config import Config, flatten, role_views
from runner.config.plan import planned
from runner.data.dataset import Dataset
from runner.errors import ConfigError, suggest

if TYPE_CHECKING:
    from runner.loop.controller import Plan
    from runner.loop.program import Program
    from runner.tasks.task import Task

T = TypeVar("T")

# Sections that only the outer loop reads, and keys that the program holds in variables.
_OUTSIDE = (
    "name",
    "output_dir",
    "threads",
    "tracking",
    "eval",
    "checkpoint",
    "early_stopping",
    "fork",
)
_OUTSIDE_KEYS = ("train.steps", "train.epochs", "train.max_time", "log.every", "log.layers")
_SETTING = re.compile(
    r"(roles\.[^.]+\.)?(clip\.threshold|(groups\.[^.]+\.)?optimizer\.learning_rate)"
)


@dataclass(frozen=True)
class Job:
    """Everything a run needs. `config` is planned: no default is left open."""

    config: Config
    data: Dataset
    runtime: Runtime
    program: "Program"
    plan: "Plan"


class Workshop:
    """Keeps the last `programs` compiled programs, and the last data set.

    A job is valid until the next is prepared, which may load new state into the same program.
    """

    def __init__(self, programs: int = 4) -> None:
        self._capacity = programs
        self._data: OrderedDict[str, Dataset] = OrderedDict()
        self._programs: OrderedDict[str, Program] = OrderedDict()

    def data(self, config: Config) -> Dataset:
        """Needs no TensorFlow, so bad data is refused quickly."""
        columns = data_builder.inherited_columns(config)
        read = [config["data"], environment.settings(config)]
        key = json.dumps([*read, data_builder.predicts(config), columns])
        return _cached(self._data, key, 1, lambda: data_builder.load(config))

    def assemble(self, config: Config) -> Job:
        """Build everything, and compile nothing. That is enough to check a config."""
        config = environment.pinned(origin.pinned(config))
        data = self.data(config)
        config = data_builder.with_loss_chosen(config, data.spec)
        _check_validation(config, data)
        runtime = runtime_builder.start(config)
        import tensorflow as tf

        from runner.build.program import build_program, build_task

        with tf.device(runtime.device):
            task = build_task(config, data.spec, data.splits)
            config = planned(config, task.steps_per_epoch)
            plan = _plan(config, task)
            return Job(config, data, runtime, build_program(config, task, runtime), plan)

    def prepare(self, config: Config) -> Job:
        fresh = self.assemble(config)
        import tensorflow as tf

        from runner.build.program import rehearse

        def compiled() -> "Program":
            with without_notices():
                rehearse(fresh.program, fresh.config)
            return fresh.program

        # A program holds its data, which a file may no longer match.
        key = program_key(fresh.config) + json.dumps(fresh.data.fingerprint)
        with tf.device(fresh.runtime.device):
            program = _cached(self._programs, key, self._capacity, compiled)
            if program is not fresh.program:
                program.adopt(fresh.program)
        return replace(fresh, program=program)


def program_key(config: Config) -> str:
    """Equal for configs that can share one compiled program."""
    flat = flatten(config)
    # A user's own code may work out constants from the seed or from its own settings, and those
    # would be compiled in.
    users = {key.removesuffix("._target_") for key in flat if key.endswith("._target_")}
    held = {k for k in flat if _SETTING.fullmatch(k) and k.rpartition(".")[0] not in users}
    held |= set() if users else {"seed"}
    compiled = {
        key: value
        for key, value in flat.items()
        if key.split(".")[0] not in _OUTSIDE and key not in _OUTSIDE_KEYS and key not in held
    }
    return json.dumps(compiled)


def _plan(config: Config, task: "Task") -> "Plan":
    from runner.loop.controller import Plan

    known = {f"val/{name}": direction for name, direction in task.metrics.items()}
    metric = config["checkpoint"]["metric"] = config["checkpoint"]["metric"] or next(iter(known))
    if metric not in known:
        raise ConfigError(
            f"checkpoint.metric={metric} is not a validation metric here. {suggest(metric, known)}"
        )
    return Plan(
        steps=config["train"]["steps"],
        log_every=config["log"]["every"],
        eval_every=config["eval"]["every"],
        checkpoint_every=config["checkpoint"]["every"],
        metric=metric,
        sign=1 if known[metric] == "max" else -1,
        checkpoint_seconds=60 * (config["checkpoint"]["minutes"] or math.inf),
        max_seconds=config["train"]["max_time"] or math.inf,
        patience=config["early_stopping"]["patience"] or math.inf,
        min_delta=config["early_stopping"]["min_delta"],
        log_layers=config["log"]["layers"],
    )


def _check_validation(config: Config, data: Dataset) -> None:
    plateau = any(view["schedule"]["kind"] == "plateau" for _, view in role_views(config))
    if (
        "train" in data.splits
        and not environment.is_needed(config)
        and "val" not in data.splits
        and (plateau or config["early_stopping"]["patience"])
    ):
        needy = "schedule=plateau" if plateau else "early_stopping.patience"
        raise ConfigError(f"{needy} needs validation data. Set data.val_fraction above 0.")


def _cached(cache: "OrderedDict[str, Any]", key: str, capacity: int, make: Callable[[], T]) -> T:
    if key not in cache:
        while len(cache) >= capacity:
            cache.popitem(last=False)
        cache[key] = make()
    cache.move_to_end(key)
    return cache[key]
