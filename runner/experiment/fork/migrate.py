"""Moves a run's state into a program with other settings, and says what was kept and what reset.

State falls into parts, such as one optimizer's slots. A part is kept whole, where it still means
what it did, or else starts as it would in a new run.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from runner.config import Config, for_role
from runner.config.keys import declared
from runner.config.resume import differences
from runner.errors import ConfigError, listed
from runner.experiment.build import Experiment
from runner.store.checkpoints import Checkpoint
from runner.training.progress import Progress

State = Mapping[str, np.ndarray]

_WEIGHTS, _BAD, _PATIENCE = "weights", "count of bad updates", "early stopping's count"
_SCALE, _SCHEDULE, _AVERAGE = "loss scale", "schedule's state", "weight average"
# By the word after the role in a checkpoint's names.
_LABELS = {
    "weights": _WEIGHTS,
    "average": _AVERAGE,
    "averaged_updates": _AVERAGE,
    "bad_updates": _BAD,
    "loss_scale": _SCALE,
    "good_updates": _SCALE,
    "schedule": _SCHEDULE,
    "clip": "clip statistics",
}


@dataclass(frozen=True)
class Transplant:
    checkpoint: Checkpoint
    kept: list[str]
    reset: list[str]


@dataclass(frozen=True)
class _Part:
    """`owner` is the path of the choice that the part belongs to, in its role's config."""

    role: str
    label: str
    owner: tuple[str, ...] = ()


def check_fit(state: State, then: Config, experiment: Experiment) -> None:
    """Only a new loss may bring or take away weights."""
    old, new = (
        {name: tuple(array.shape) for name, array in each.items() if _is_weight(name)}
        for each in (state, experiment.program.state.variables)
    )
    changed = {key.partition(".")[0] for key in _changed(then, experiment)}
    new_loss = "loss" in changed and changed.isdisjoint(("model", "networks", "task"))
    names = old.keys() & new.keys() if new_loss else old.keys() | new.keys()
    if wrong := sorted(name.split("/", 2)[2] for name in names if old.get(name) != new.get(name)):
        raise ConfigError(
            f"The origin's weights don't fit the model as it is built now, in: {listed(wrong, 4)}. "
            "A fork keeps the model's layers and their sizes. To change those, start a new run."
        )


def transplant(checkpoint: Checkpoint, then: Config, experiment: Experiment) -> Transplant:
    """`then` is the config that made the checkpoint. `experiment` must be freshly prepared."""
    changed = _changed(then, experiment)
    other_training = any(key.compiled and not key.resumable for key in map(declared, changed))
    other_metric = "checkpoint.metric" in changed or any(k.startswith("loss") for k in changed)
    outdated = {
        _BAD: other_training,
        _SCALE: "precision.loss_scale" in changed,
        _SCHEDULE: other_metric,
    }
    old, fresh = checkpoint.state, experiment.program.state.snapshot()
    old_parts, new_parts = _parts(old), _parts(fresh)

    def lasts(part: _Part) -> bool:
        shapes = [
            {name: state[name].shape for name in parts.get(part, ())}
            for state, parts in ((old, old_parts), (fresh, new_parts))
        ]
        same_owner = _owner(then, part) == _owner(experiment.config, part)
        return shapes[0] == shapes[1] and same_owner and not outdated.get(part.label)

    parts = {part: part.label == _WEIGHTS or lasts(part) for part in old_parts | new_parts}
    if any(not keep and part.label != _BAD for part, keep in parts.items()):
        fresh = _built_on(old, experiment)
    state = {name: array for name, array in fresh.items() if not name.startswith("host/")}
    for name, array in old.items():
        part, fits = _part(name), name in state and state[name].shape == array.shape
        if name.startswith("host/") or (fits and (part is None or parts[part])):
            state[name] = array

    # A count of 0 is no news.
    told = {p: keep for p, keep in parts.items() if p.label != _BAD or old[f"{p.role}/bad_updates"]}
    said = _labelled(told, len(experiment.program.updaters))
    said |= (
        {"the task's own state": True}
        if len(state) > len(experiment.program.state.variables)
        else {}
    )
    said["step"] = True
    said["data order and noise"] = not any(declared(key).reorders for key in changed)
    patient = not other_training and not other_metric
    said |= {_PATIENCE: patient} if experiment.config["early_stopping"]["patience"] else {}
    said["best checkpoint"] = False
    return Transplant(
        Checkpoint(state, _progress(checkpoint.progress, patient)),
        [label for label, keep in said.items() if keep],
        [label for label, keep in said.items() if not keep],
    )


def _labelled(parts: Mapping[_Part, bool], roles: int) -> dict[str, bool]:
    """A role is named, unless the same holds for all."""
    alike = Counter((part.label, keep) for part, keep in parts.items())
    return {
        part.label + ("" if alike[part.label, keep] == roles else f" ({part.role})"): keep
        for part, keep in parts.items()
    }


def _changed(then: Config, experiment: Experiment) -> set[str]:
    """A fine-tuned model's job also holds a description of the network that it came from."""
    return {
        key for key in differences(then, experiment.config) if not key.startswith("model._origin_")
    }


def _progress(saved: Mapping[str, Any], unchanged: bool) -> dict[str, Any]:
    """The best is chosen among the fork's own steps, or forks of one run would tie on its best."""
    old = Progress.from_json(saved)
    new = Progress(old.step, window=old.window)
    if unchanged:
        new.metrics = old.metrics
        new.callbacks = {k: v for k, v in old.callbacks.items() if k == "EarlyStopping"}
    return new.to_json()


def _built_on(state: State, experiment: Experiment) -> dict[str, np.ndarray]:
    """A new run's state around these weights, which an average or an optimizer may copy."""
    import tensorflow as tf

    from runner.experiment.loop import build_program
    from runner.experiment.task import build_task

    with tf.device(experiment.runtime.device):
        task = build_task(experiment.config, experiment.data.spec, experiment.data.splits)
        for name, role in task.roles.items():
            for path, weight in role.weights.items():
                weight.assign(state.get(f"{name}/weights/{path}", weight.value))
        return build_program(experiment.config, task, experiment.runtime).state.snapshot()


def _parts(state: State) -> dict[_Part, list[str]]:
    parts: dict[_Part, list[str]] = {}
    for name in state:
        if part := _part(name):
            parts.setdefault(part, []).append(name)
    return parts


def _part(name: str) -> _Part | None:
    """None for what belongs to no role."""
    role, kind, *rest = name.split("/")
    if role in ("host", "other"):
        return None
    if kind == "transforms":
        return _Part(role, f"statistics of transforms.{rest[0]}", (kind, rest[0]))
    if kind == "optimizer" and rest[0] != "default":
        return _Part(role, f"optimizer state of {rest[0]}", (*rest[0].split(".", 1), kind))
    if kind == "optimizer":
        return _Part(role, "optimizer state", (kind,))
    return _Part(role, _LABELS.get(kind, kind), (kind,) if kind in ("clip", "schedule") else ())


def _is_weight(name: str) -> bool:
    return (part := _part(name)) is not None and part.label == _WEIGHTS


def _owner(config: Config, part: _Part) -> object:
    view = node = for_role(config, part.role)
    for key in part.owner:
        # A group without an optimizer of its own has the role's.
        node = node.get(key) or (view[key] if key == "optimizer" else {})
    return node.get("kind")
