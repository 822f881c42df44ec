"""Sets keys in a config, refusing any that the chosen options lack."""

import copy
import difflib
from collections.abc import Iterable
from typing import Any

from runner.config import (
    COPYING,
    DIGESTS,
    OFFERED,
    ROLE_KEYS,
    Config,
    flatten,
    is_unused,
    is_users,
    options,
)
from runner.config.catalog import NEW_GROUP, Catalog
from runner.config.overrides import Override
from runner.errors import ConfigError, listed
from runner.redaction import FROM_ENV

Keys = tuple[str, ...]
KIND_IS_TAKEN = "The key kind names a choice, so an argument of yours needs another name."

# Keys that hold named entries, in order, and the group that each entry is chosen from.
LISTS = {
    ("transforms",): "transforms",
    ("penalties",): "penalties",
    ("constraints",): "constraints",
    ("loss", "terms"): "loss",
}
# Those whose named entries are no choices, or start as copies of one.
_NAMED = (("groups",), ("roles",), ("networks",))
# Names from other tools, and Keras's own switches, which would bypass the gradient chain.
_ELSEWHERE = {
    "lr": "optimizer.learning_rate",
    "clipnorm": "clip=norm clip.threshold=…",
    "clipvalue": "clip=value clip.threshold=…",
    "global_clipnorm": "clip=global_norm clip.threshold=…",
    "use_ema": "average.decay",
    "ema_momentum": "average.decay",
    "ema_overwrite_frequency": "average.decay",
    "loss_scale_factor": "precision=mixed_float16 precision.loss_scale=…",
    "gradient_accumulation_steps": "train.accumulate",
    "warmup_steps": "schedule.warmup",
}


class UnknownKey(ConfigError):
    """A key that the config lacks. `fits_another_choice` if another choice of its group has it."""

    def __init__(self, message: str, fits_another_choice: bool = False) -> None:
        super().__init__(message)
        self.fits_another_choice = fits_another_choice


class Editor:
    """Applies overrides to `config` in place."""

    def __init__(self, config: Config, catalog: Catalog) -> None:
        self.config = config
        self._catalog = catalog
        self._groups = {name for name in catalog.groups() if (name,) not in LISTS} - {"experiment"}

    def apply(self, overrides: Iterable[Override], *, drop: bool = False) -> list[Override]:
        """Apply overrides, choices before their keys. Returns those that `drop` left out."""
        dropped, overrides = [], list(overrides)
        if any(override.key == "train.steps" for override in overrides):
            self.config["train"]["epochs"] = None  # Or a preset's epochs would silently win.
        for override in sorted(overrides, key=lambda o: (o.path[0] in COPYING, len(o.path))):
            try:
                self.check_used(override)
                if override.prefix == "~":
                    self._remove(override.path)
                else:
                    self.set(override.path, override.value, add=bool(override.prefix))
            except UnknownKey as error:
                if not (drop and error.fits_another_choice):
                    raise
                dropped.append(override)
        return dropped

    def check_used(self, override: Override) -> None:
        """Refuse an override of a key that the task has no use for."""
        if is_unused(self.config, override.key):
            kind = self.config["task"]["kind"]
            raise UnknownKey(f"task={kind} has no use for {override.key}. Remove it.", True)

    def set(self, path: Keys, value: Any, *, add: bool = False) -> None:
        """Set one key. With `add`, a new one is accepted where a user's own code receives it."""
        parent, key, local = self.node(path[:-1], path), path[-1], _local(path)
        for marks in (FROM_ENV, DIGESTS):
            parent.get(marks, {}).pop(key, None)
        if key in parent.get(OFFERED, ()):
            parent[OFFERED].remove(key)
        if group := self.group_at(path):
            self._choose(parent, path, group, value, add)
        elif local in LISTS and (key in parent or len(local) == 1):
            self._set_entries(parent, path, value, add)
        elif local in _NAMED and not value:
            parent[key] = {}
        elif key == "kind" and self.group_at(path[:-1]):
            if add and is_users(parent):
                raise ConfigError(f"Can't add {_dotted(path)}. {KIND_IS_TAKEN}")
            self.set(path[:-1], value)
        elif (add and self._is_in_users(path)) or _is_free(path):
            parent[key] = value
        elif isinstance(self._child(parent, path, path), dict) and not self._is_in_users(path):
            if not isinstance(value, dict):
                example = next(iter(parent[key]), "NAME")
                raise ConfigError(
                    f"{_dotted(path)} is a section. Set a key in it, such as "
                    f"{_dotted(path)}.{example}=…"
                )
            for name, item in value.items():
                self.set((*path, str(name)), item, add=add)
        else:
            parent[key] = value

    def group_at(self, path: Keys) -> str | None:
        """The config group whose choice stands at `path`, if one does."""
        local = _local(path)
        if len(local) == 1 and local[0] in self._groups:
            return local[0] if local == path or local[0] in ROLE_KEYS else None
        if len(local) == 3 and (local[0], local[2]) == ("groups", "optimizer"):
            return "optimizer"
        return "model" if path[:-1] == ("networks",) else LISTS.get(local[:-1])

    def _is_in_users(self, path: Keys) -> bool:
        """Whether the key at `path` goes to a user's own code, however deep in its options."""
        return any(is_users(self.node(path[:depth], path)) for depth in range(1, len(path)))

    def _choose(self, parent: Config, path: Keys, group: str, value: Any, add: bool) -> None:
        key, is_entry = path[-1], _local(path)[:-1] in LISTS
        if path == ("loss",) and isinstance(value, list):
            value = {"kind": "sum", "terms": value}
        if value is None and _local(path)[0] == "groups":
            parent[key] = None
            return
        if not isinstance(value, dict):
            value = {"kind": key if value is None and is_entry else value}
        if "kind" in value or (is_entry and key not in parent):
            parent[key] = self._option(group, value.get("kind", key))
        for name, item in value.items():
            if name != "kind":
                self.set((*path, str(name)), item, add=add)

    def _option(self, group: str, kind: object) -> Config:
        is_clip = group == "transforms" and str(kind) in self._catalog.files("clip")
        self._catalog.refuse_hidden(group := "clip" if is_clip else group, kind)
        node = self._catalog.option(group, kind) | ({"_clip_": True} if is_clip else {})
        if group == "loss" and "terms" in node:
            node["terms"] = {}
        return node

    def _set_entries(self, parent: Config, path: Keys, value: Any, add: bool) -> None:
        if not isinstance(value, dict):
            kinds = [] if value is None else value if isinstance(value, list) else [value]
            value = dict.fromkeys(map(str, kinds))
            if len(value) < len(kinds) or not all(isinstance(kind, str) for kind in kinds):
                raise ConfigError(
                    f"{_dotted(path)} takes a list of different names. To use one kind twice, name "
                    f"the entries: {_dotted(path)}.first=KIND {_dotted(path)}.second=KIND"
                )
        parent[path[-1]] = {}
        for name, entry in value.items():
            self.set((*path, str(name)), entry, add=add)

    def _remove(self, path: Keys) -> None:
        parent, above = self.node(path[:-1], path), _local(path)[:-1]
        if above not in (*LISTS, *_NAMED, ("callbacks",), ("tracking", "tags")):
            raise ConfigError(f"{_dotted(path)} can't be removed. Give it another value instead.")
        self._child(parent, path, path)
        del parent[path[-1]]
        parent.get(FROM_ENV, {}).pop(path[-1], None)

    def node(self, path: Keys, whole: Keys) -> Config:
        """The section at `path`. `whole` is the key that was typed, for the error."""
        node = self.config
        for depth in range(1, len(path) + 1):
            node = self._child(node, path[:depth], whole)
            if not isinstance(node, dict):
                where = _dotted(path[:depth])
                fix = f" Choose one first: {where}=…" if self.group_at(path[:depth]) else ""
                fix = f" Give the whole list: '{where}=[…]'" if isinstance(node, list) else fix
                raise UnknownKey(f"There is no key {_dotted(whole)}: {where} has no keys.{fix}")
        return node

    def _child(self, parent: Config, path: Keys, whole: Keys) -> Any:
        """`parent`'s value at the end of `path`. Named entries appear on first use."""
        key, above = path[-1], path[:-1]
        if key not in parent:
            if above == ("roles",):
                parent[key] = {}
            elif len(above) == 2 and above[0] == "roles" and key in ROLE_KEYS:
                parent[key] = copy.deepcopy(self.config[key])
            elif above == ("networks",):
                parent[key] = copy.deepcopy(self.config["model"])
            elif _local(above) == ("groups",):
                parent[key] = dict(NEW_GROUP)
            elif path[0] == "callbacks" and above:
                parent[key] = {}
            elif above in (("tracking", "tags"), ("args",)):
                parent[key] = None
            else:
                raise self._unknown(parent, path, whole)
        return parent[key]

    def _unknown(self, parent: Config, path: Keys, whole: Keys) -> UnknownKey:
        key, above, typed = path[-1], path[:-1], _dotted(whole)
        if len(above) == 2 and above[0] == "roles":
            return UnknownKey(f"There is no key {typed}. A role can set: {listed(ROLE_KEYS)}.")
        if group := LISTS.get(_local(above)):
            real = key in self._catalog.files(group) or key in self._catalog.files("clip")
            fix = f"'{_dotted(above)}=[{key if real else 'KIND'}]'"
            return UnknownKey(f"{typed} names no entry of {_dotted(above)}. Add {fix}.", real)
        if key in _ELSEWHERE:
            return UnknownKey(f"There is no key {typed}. Use {_ELSEWHERE[key]}")
        if group := self.group_at(above):
            choices = self._catalog.files(group)
            if others := [kind for kind in choices if key in self._catalog.option(group, kind)]:
                return UnknownKey(
                    f"{_dotted(above)}={parent['kind']} has no key {key}. Remove {typed}, or "
                    f"choose one that has it: {listed(others)}.",
                    fits_another_choice=True,
                )
        return UnknownKey(f"There is no key {typed}. {self._advice(parent, path, whole)}")

    def _advice(self, parent: Config, path: Keys, whole: Keys) -> str:
        siblings = [*options(parent), *(["experiment"] if len(path) == 1 else [])]
        if close := difflib.get_close_matches(path[-1], siblings, n=1, cutoff=0.7):
            return f"Did you mean {_dotted((*path[:-1], close[0], *whole[len(path) :]))}?"
        by_ending = {key.rpartition(".")[2]: key for key in reversed(flatten(self.config))}
        if close := difflib.get_close_matches(whole[-1], by_ending, n=1, cutoff=0.7):
            return f"Did you mean {by_ending[close[0]]}?"
        if is_users(parent):
            return f"To pass it to {parent['_target_']}, write +{_dotted(whole)}=…"
        return f"The keys there are: {listed(siblings, limit=30)}." if siblings else "Remove it."


def _is_free(path: Keys) -> bool:
    """Whether the key takes any value, with no choice's file to say which keys are in it."""
    return path == ("data", "class_weight") or (path[0] == "callbacks" and len(path) > 1)


def _local(path: Keys) -> Keys:
    """`path` without a leading `roles.<name>`."""
    return path[2:] if path[:1] == ("roles",) and len(path) > 2 else path


def _dotted(path: Keys) -> str:
    return ".".join(path)
