"""Builds live objects from a config, reusing the data and compiled loops of earlier runs."""

import json
import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeVar

from runner.config import OFFERED, Config, flatten, for_role, is_users, role_views, with_rate
from runner.config.plan import planned
from runner.data.dataset import Dataset
from runner.errors import ConfigError, suggest
from runner.experiment import data as data_builder
from runner.experiment import environment, hub, origin
from runner.experiment import runtime as runtime_builder
from runner.experiment.quiet import without_notices
from runner.experiment.runtime import Runtime
from runner.experiment.sharing import builds_alike, program_key, start_key

if TYPE_CHECKING:
    from runner.tasks.task import Task
    from runner.training.callbacks.evaluation import Monitor
    from runner.training.loop import CompiledLoop
    from runner.training.state import Arrays

T = TypeVar("T")

_PROGRAMS = 4
# Building a small model takes as long as a thousand of its steps, so its first state is kept.
_SMALL_BYTES, _STARTS = 2**21, 16


@dataclass(frozen=True)
class Experiment:
    """The live objects of a run. `config` is planned: no default is left open."""

    config: Config
    data: Dataset
    runtime: Runtime
    loop: "CompiledLoop"
    monitor: "Monitor"

    @property
    def steps(self) -> int:
        """The step at which the run ends."""
        return self.config["train"]["steps"]

    def on_device(self) -> AbstractContextManager[object]:
        """The scope in which its operations run on its device."""
        import tensorflow as tf

        return tf.device(self.runtime.device)


class ProgramCache:
    """Keeps the last data set, the last few compiled programs, and how small ones start.

    An experiment is valid until the next is prepared, which may load new state into the same
    program. `before_build` hears of each config whose data is good, before TensorFlow loads.
    """

    def __init__(self, before_build: Callable[[Config], None] = lambda _: None) -> None:
        self._before_build = before_build
        self._data: dict[str, Dataset] = {}
        self._programs: dict[str, CompiledLoop] = {}
        self._starts: dict[str, tuple[str, Arrays]] = {}
        self._first_weights: dict[int, Any] = {}

    def data(self, config: Config) -> Dataset:
        """Return the config's data. This needs no TensorFlow, so bad data is refused quickly."""
        read = [config["data"], environment.settings(config), config["train"]["keras_semantics"]]
        read += [hub.for_source(config), data_builder.inherited_columns(config)]
        key = json.dumps([*read, data_builder.predicts(config), data_builder.for_loss(config)])
        if key in self._data and (stream := self._data[key].stream) and stream.started:
            del self._data[key]  # A stream serves one run.
        return _cached(self._data, key, 1, lambda: data_builder.load(config))

    def assemble(self, config: Config) -> Experiment:
        """Build everything, and compile nothing. That is enough to check a config."""
        return _assembled(*self._materials(config), self._first_weights)

    def prepare(self, config: Config) -> Experiment:
        """Return the experiment, compiled and at its first state."""
        config, data, runtime = self._materials(config)
        # A program holds its data, which a file may no longer match.
        content = json.dumps(data.fingerprint)
        start = f"{start_key(config)} {content}"
        key, state = self._starts.get(start, ("", {}))
        if key in self._programs:
            loop = self._programs[key] = self._programs.pop(key)  # It is now the newest.
            config = planned(config, _steps_per_epoch(config, loop.task, data))
            experiment = Experiment(config, data, runtime, loop, _monitor(config, loop.task))
            return _restarted(experiment, state)

        fresh = _assembled(config, data, runtime, self._first_weights)
        if stream := fresh.data.stream:  # Its program is bound to it, so isn't kept.
            from runner.experiment.streams import id_counts

            _compiled(fresh)
            stream.started, stream.id_counts = True, id_counts(fresh.loop.task)
            return fresh
        key, state = program_key(fresh.config) + content, fresh.loop.state.snapshot()
        loop = _cached(self._programs, key, _PROGRAMS, lambda: _compiled(fresh))
        if builds_alike(config) and sum(array.nbytes for array in state.values()) < _SMALL_BYTES:
            self._starts.pop(start, None)
            _cached(self._starts, start, _STARTS, lambda: (key, state))
        if loop is fresh.loop:
            return fresh
        return _restarted(replace(fresh, loop=loop), state)

    def _materials(self, config: Config) -> tuple[Config, Dataset, Runtime]:
        if config["task"]["kind"] == "fit":
            raise ConfigError("task=fit trains what a program gives runner.fit. Run that program.")
        config = environment.pinned(origin.pinned(with_rate(config)))
        data = self.data(config)
        config = data_builder.with_loss_chosen(config, data.spec)
        _check_validation(config, data)
        self._before_build(config)
        return config, data, runtime_builder.start(config)


def _assembled(
    config: Config, data: Dataset, runtime: Runtime, first: dict[int, Any]
) -> Experiment:
    import tensorflow as tf

    from runner.experiment.frozen_body import on_features
    from runner.experiment.loop import build_loop
    from runner.experiment.model import restore_first_weights
    from runner.experiment.own_step import OtherTargets
    from runner.experiment.task import build_task
    from runner.keras_fit.task import OwnStep
    from runner.nn.network import NeedsClasses

    def again(config: Config, **changes: Any) -> Experiment:
        """The model has shown that the data must be read otherwise."""
        config = config | {"data": config["data"] | changes}
        return _assembled(config, data_builder.load(config), runtime, first)

    config = dict(config)  # Building the task may settle some of it.
    with tf.device(runtime.device):
        if stream := data.stream:
            stream.fed = False
            if config["train"]["epochs"]:
                stream.count()
        try:
            task = build_task(config, data.spec, data.splits)
        except OtherTargets:
            return again(config)
        except NeedsClasses as error:
            if not (other := data_builder.with_classes(config, error.head)):
                raise
            return again(other)
        if stream and not stream.fed:  # The task reads the examples itself, so needs them all.
            return again(config, read_ahead="all")
        is_table = (data.spec.encoding or {}).get("kind") == "table"
        is_scaled = is_table and config["data"]["normalize"] and "_raw_" not in config["data"]
        if is_scaled and "inputs" in task.notes:
            # The model expects raw values, and a table's features are scaled as it is read.
            return again(config, _raw_=True)
        if isinstance(task, OwnStep):  # Its targets are not scaled.
            data = replace(data, spec=task.context.spec)
        if not builds_alike(config):
            restore_first_weights(task.roles, first)
        task = on_features(task, config, data)
        config = planned(_unmarked(config), _steps_per_epoch(config, task, data))
        monitor = _monitor(config, task)
        loop = build_loop(config, task, runtime)
        if data.spec.varies and loop.mode == "xla":
            if config["compile"] == "xla":
                raise ConfigError("XLA can't take data whose shapes vary. Use compile=auto.")
            loop.compile("graph")
        return Experiment(config, data, runtime, loop, monitor)


def _unmarked(node: Config) -> Config:
    """A copy that no longer says which loss and optimizer were mere defaults."""
    marks = ("_guessed_",) if is_users(node) else ("_guessed_", OFFERED)
    return {
        k: _unmarked(v) if isinstance(v, dict) else v for k, v in node.items() if k not in marks
    }


def _compiled(experiment: Experiment) -> "CompiledLoop":
    from runner.experiment.loop import warm_up

    with experiment.on_device(), without_notices():
        warm_up(experiment.loop, experiment.config)
    return experiment.loop


def _restarted(experiment: Experiment, state: "Arrays") -> Experiment:
    """Load a first state and the config's settings into the loop that an earlier run left."""
    values = {"seed": experiment.config["seed"]}
    for role in experiment.loop.updaters:
        values |= flatten(for_role(experiment.config, role), f"{role}/")
    with experiment.on_device():
        experiment.loop.state.restore(state)
        experiment.loop.limit({})
        for name, setting in experiment.loop.state.settings.items():
            setting.assign(values[name])
    return experiment


def _steps_per_epoch(config: Config, task: "Task", data: Dataset) -> int | None:
    """A user's task that doesn't say is taken to read one batch of its data in a step."""
    train = config["train"]
    if task.steps_per_epoch or not (train["epochs"] and is_users(config["task"])):
        return task.steps_per_epoch
    size = train["batch_size"] * train["accumulate"]
    if data.stream:
        return data.stream.batches_per_epoch(size)
    return math.ceil(len(data.splits.get("train", ())) / size) or None


def _monitor(config: Config, task: "Task") -> "Monitor":
    from runner.training.callbacks.evaluation import Monitor

    known = {f"val/{name}": direction for name, direction in task.metrics.items()}
    metric = config["checkpoint"]["metric"] = config["checkpoint"]["metric"] or next(iter(known))
    if metric not in known:
        raise ConfigError(
            f"checkpoint.metric={metric} is not a validation metric here. {suggest(metric, known)}"
        )
    if known[metric] is None:
        raise ConfigError(
            f"Is a higher {metric} better? Give that metric a `direction`, max or min."
        )
    return Monitor(metric, maximize=known[metric] == "max")


def _check_validation(config: Config, data: Dataset) -> None:
    plateau = any(view["schedule"]["kind"] == "plateau" for _, view in role_views(config))
    is_unvalidated = data.splits.keys() & {"train", "val"} == {"train"}
    needs_it = plateau or config["early_stopping"]["patience"]
    if needs_it and is_unvalidated and not environment.is_needed(config):
        needy = "schedule=plateau" if plateau else "early_stopping.patience"
        raise ConfigError(f"{needy} needs validation data. Set data.val_fraction above 0.")


def _cached(cache: dict[str, T], key: str, capacity: int, make: Callable[[], T]) -> T:
    """The least recently used entry goes before a new one is made, as it may be large."""
    if key not in cache and len(cache) >= capacity:
        del cache[next(iter(cache))]
    cache[key] = cache.pop(key) if key in cache else make()
    return cache[key]
