"""Moves a run's state into an experiment with other settings, and says what was kept.

State falls into parts, such as one optimizer's slots. A part is kept whole, where it still means
what it did, or else starts as it would in a new run.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from runner.config import Config, for_role
from runner.config.keys import declared
from runner.config.resume import differences
from runner.errors import ConfigError, listed
from runner.experiment.build import Experiment
from runner.store.checkpoints import Checkpoint
from runner.training.progress import Progress

LIMITS = "rescues' limits"
_WEIGHTS, _BAD, _RATE = "weights", "count of bad updates", "current learning rate"
_SCALE, _SCHEDULE, _AVERAGE = "loss scale", "schedule's state", "weight average"
# By the word after the role in a checkpoint's names.
_LABELS = {
    "average": _AVERAGE,
    "averaged_updates": _AVERAGE,
    "bad_updates": _BAD,
    "loss_scale": _SCALE,
    "good_updates": _SCALE,
    "schedule": _SCHEDULE,
    "clip": "clip statistics",
    "learning_rate": _RATE,
}


class _Part(NamedTuple):
    """`owner` is the path of the choice that the part belongs to, in its role's config."""

    role: str
    label: str
    owner: tuple[str, ...] = ()


def check_fit(state: Mapping[str, np.ndarray], then: Config, experiment: Experiment) -> None:
    """Refuse weights that don't fit the experiment. Only a new loss may bring or take away some."""
    old, new = (
        {name: tuple(each[name].shape) for name in each if _part(name).label == _WEIGHTS}
        for each in (state, experiment.loop.state.variables)
    )
    changed = {key.partition(".")[0] for key in _changed(then, experiment)}
    new_loss = "loss" in changed and changed.isdisjoint(("model", "networks", "task"))
    names = old.keys() & new.keys() if new_loss else old.keys() | new.keys()
    if wrong := sorted(name.split("/", 2)[2] for name in names if old.get(name) != new.get(name)):
        raise ConfigError(
            f"The origin's weights don't fit the model as it is built now, in: {listed(wrong, 4)}. "
            "A fork keeps the model's layers and their sizes. To change those, start a new run."
        )


def migrate_state(
    checkpoint: Checkpoint, then: Config, experiment: Experiment
) -> tuple[Checkpoint, dict[str, bool]]:
    """A checkpoint for a freshly prepared experiment, and for each part whether it was kept.

    `then` is the config that made the given checkpoint.
    """
    from runner.training.state import CALLBACKS, host_part

    old, fresh = checkpoint.state, experiment.loop.state.snapshot()
    check_fit(old, then, experiment)
    changed = _changed(then, experiment)
    other_training = trains_otherwise(changed)
    other_metric = "checkpoint.metric" in changed or any(k.startswith("loss") for k in changed)
    other_scale = "precision.loss_scale" in changed
    outdated = {_BAD: other_training, _SCALE: other_scale, _SCHEDULE: other_metric}
    outdated[_RATE] = any("optimizer" in key or key.startswith("callbacks") for key in changed)
    was, now = _shapes_by_part(old), _shapes_by_part(fresh)

    def lasts(part: _Part) -> bool:
        same_owner = _owner(then, part) == _owner(experiment.config, part)
        return was.get(part) == now.get(part) and same_owner and not outdated.get(part.label)

    parts = {part: part.label == _WEIGHTS or lasts(part) for part in was | now if part.role}
    if any(not keep and part.label != _BAD for part, keep in parts.items()):
        fresh = _built_on(old, experiment)
    state = {name: fresh[name] for name in experiment.loop.state.variables} | host_part(old)
    for name in state.keys() & old.keys():
        if state[name].shape == old[name].shape and parts.get(_part(name), True):
            state[name] = old[name]

    # A count of 0 is no news. A role is named, unless the same holds for all.
    told = [(p, k) for p, k in parts.items() if p.label != _BAD or old[f"{p.role}/bad_updates"]]
    alike, roles = Counter((p.label, keep) for p, keep in told), len(experiment.loop.updaters)
    kept = {p.label + f" ({p.role})" * (alike[p.label, keep] < roles): keep for p, keep in told}
    kept |= {"the task's own state": True} if host_part(old) else {}
    kept |= {"step": True, "data order and noise": not any(declared(k).reorders for k in changed)}
    same_goal = not other_training and not other_metric
    if experiment.config["early_stopping"]["patience"]:
        kept["early stopping's count"] = same_goal
    if experiment.config["callbacks"]:
        kept["callbacks' state"] = same_goal
        state |= {name: old[name] for name in old if name.startswith(CALLBACKS) and same_goal}
    progress = _progress(checkpoint.progress, same_goal)
    if limits := checkpoint.progress.get("limits"):
        kept[LIMITS] = keeps_limits(changed)
        progress["limits"] = limits if kept[LIMITS] else {}
    if not other_training and (rescue := checkpoint.progress.get("callbacks", {}).get("Rescue")):
        progress["callbacks"]["Rescue"] = rescue
        state |= {name: old[name] for name in old if name.startswith(f"{CALLBACKS}Rescue/")}
    frozen = list(experiment.loop.state.frozen)
    return Checkpoint(state, progress, frozen), kept | {"best checkpoint": False}


def trains_otherwise(changed: Iterable[str]) -> bool:
    """Whether these keys change a fork's steps, which outdates what callbacks have seen of them."""
    return any(key.compiled and not key.resumable for key in map(declared, changed))


def keeps_limits(changed: Iterable[str]) -> bool:
    """Whether a rescue's limits last in a fork, as they do unless it sets its updates itself."""
    own = {"optimizer", "schedule", "clip", "transforms", "groups", "precision"}
    return all(own.isdisjoint(key.split(".")) for key in changed)


def _changed(then: Config, experiment: Experiment) -> set[str]:
    """A fine-tuned model's config also holds a description of the network that it came from."""
    return {k for k in differences(then, experiment.config) if not k.startswith("model._origin_")}


def _progress(saved: Mapping[str, Any], unchanged: bool) -> dict[str, Any]:
    """The best is chosen among the fork's own steps, or forks of one run would tie on its best."""
    old = Progress.from_json(saved)
    new = Progress(old.step, rescues=old.rescues, window=old.window)
    new.callbacks = {k: v for k, v in old.callbacks.items() if k == "StreamRecord"}
    if unchanged:
        new.metrics = {k: v for k, v in old.metrics.items() if not k.startswith("test/")}
        lasting = old.callbacks.keys() & {"EarlyStopping", "KerasCallbacks"}
        new.callbacks |= {name: old.callbacks[name] for name in sorted(lasting)}
    return new.to_json()


def _built_on(state: Mapping[str, np.ndarray], experiment: Experiment) -> dict[str, np.ndarray]:
    """A new run's state around these weights, which an average or an optimizer may copy."""
    from runner.experiment.loop import build_loop
    from runner.experiment.task import build_task

    with experiment.on_device():
        task = build_task(experiment.config, experiment.data.spec, experiment.data.splits)
        for name, role in task.roles.items():
            for path, weight in role.weights.items():
                weight.assign(state.get(f"{name}/weights/{path}", weight.value))
        return build_loop(experiment.config, task, experiment.runtime).state.snapshot()


def _shapes_by_part(state: Mapping[str, np.ndarray]) -> dict[_Part, dict[str, tuple[int, ...]]]:
    parts: dict[_Part, dict[str, tuple[int, ...]]] = defaultdict(dict)
    for name, array in state.items():
        parts[_part(name)][name] = array.shape
    return parts


def _part(name: str) -> _Part:
    """What belongs to no role is one part, whose role is empty."""
    role, kind, *rest = name.split("/")
    if role in ("host", "other"):
        return _Part("", "")
    if kind == "transforms":
        return _Part(role, f"statistics of transforms.{rest[0]}", (kind, rest[0]))
    if kind == "optimizer" and rest[0] != "default":
        return _Part(role, f"optimizer state of {rest[0]}", (*rest[0].split(".", 1), kind))
    if kind == "optimizer":
        return _Part(role, "optimizer state", (kind,))
    return _Part(role, _LABELS.get(kind, kind), (kind,) if kind in ("clip", "schedule") else ())


def _owner(config: Config, part: _Part) -> object:
    view = node = for_role(config, part.role)
    for key in part.owner:
        # A group without an optimizer of its own has the role's.
        node = node.get(key) or (view[key] if key == "optimizer" else {})
    return node.get("kind")
