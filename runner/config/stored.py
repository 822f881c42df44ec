"""Opens stored configs, which may come from an earlier version or from a project that has moved."""

import copy
import functools
import json
import os
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from runner.config import (
    PROJECT,
    Config,
    interpolation,
    is_option,
    is_unused,
    is_users,
    key_of,
    options,
)
from runner.config.catalog import built_in, built_in_defaults, moved
from runner.config.keys import KEYS, nodes
from runner.config.keys.key import UNSET

# What every run's config has, whichever version stored it.
REQUIRED = [
    name
    for name, key in KEYS[""].items()
    if key.older is UNSET and name not in ("fork", "search", "sweep")
]


def opened(stored: Config, project: Path, output_dir: Path) -> Config:
    """A stored config, ready to use. Every stored config of a run or a job is opened here.

    `project` is the one that its folder records, and `output_dir` is where that folder is now.
    """
    config = upgraded(stored)
    if PROJECT not in stored:  # Format 1 passed nested targets on as dictionaries.
        for _, _, node in nodes(config):
            if is_users(node) and "'_target_'" in repr(options(node)):
                node["_recursive_"] = False
    then = Path(stored.get(PROJECT, project))
    now = located(then, Path(stored["output_dir"]), output_dir)
    config = relocated(config, then, now, if_exists=True)
    config |= {"output_dir": str(output_dir), PROJECT: str(now)}
    interpolation.reopen(config)
    return config


def located(project: Path, output_dir: Path, found_in: Path) -> Path:
    """Where a project is now, given that what it put in `output_dir` is in `found_in`."""
    if found_in != output_dir and output_dir.is_relative_to(project):
        inside = output_dir.relative_to(project).parts
        here = Path(*found_in.parts[: len(found_in.parts) - len(inside)])
        if here.joinpath(*inside) == found_in:
            # A copy has more of the project than its outputs.
            others = [] if not project.is_dir() else [file.name for file in project.iterdir()]
            others = [name for name in others if (name,) != inside[:1]]
            if not others or any((here / name).exists() for name in others):
                return here
    return project if project.is_dir() else Path.cwd()


def relocated(value: Any, then: Path, now: Path, *, if_exists: bool = False) -> Any:
    """A config, or a part of one, with its paths inside `then` pointing inside `now`."""
    if then == now:
        return value
    if isinstance(value, dict):
        return {k: relocated(v, then, now, if_exists=if_exists) for k, v in value.items()}
    if isinstance(value, list):
        return [relocated(item, then, now, if_exists=if_exists) for item in value]
    if isinstance(value, str) and Path(value).is_relative_to(then):
        path = str(now / Path(value).relative_to(then))
        if not if_exists or os.path.exists(re.sub(r"(?<=\.py):\w+$", "", path)):  # noqa: PTH110
            return path
    return value


def upgraded(stored: Config, section: str = "") -> Config:
    """A copy of a stored config, or of one section, as this version would have written it.

    Built-in choices get today's private facts, such as `_target_`, and keys that were added since
    get their `older` values.
    """
    config = copy.deepcopy(stored)
    for inner, prefix, node in nodes(config, section):
        if node.get("_target_"):
            node["_target_"] = moved(node["_target_"])
        today = KEYS[inner]
        if "kind" in node:
            today = _choice(
                "clip" if node.get("_clip_") else inner, node["kind"], node.get("_target_")
            )
        if today.get("kind", UNSET) == node.get("kind"):
            node |= {
                name: copy.deepcopy(fact) for name, fact in today.items() if not is_option(name)
            }
        is_partial = not inner and (prefix or "train" not in node)  # A role, or a sweep's settings.
        for name, key in {} if is_partial else KEYS[inner].items():
            if key.older is not UNSET and name in today:
                node.setdefault(name, copy.deepcopy(key.older))
    return config


def without_older(config: Config, section: str = "") -> Config:
    """A copy without the added keys that are at their `older` values, as format 1 stored it."""
    config = copy.deepcopy(config)
    for inner, _, node in nodes(config, section):
        for name, key in KEYS[inner].items():
            if name in node and node[name] == key.older:
                del node[name]
    return config


def with_older_defaults(config: Config, typed: Collection[str], section: str = "") -> Config:
    """A copy in which keys that were left at today's default have format 1's instead."""
    config = copy.deepcopy(config)
    for inner, prefix, node in nodes(config, section):
        for name, (older, defaults) in _changed_defaults(inner).items():
            if name in node and node[name] in defaults and prefix + name not in typed:
                node[name] = copy.deepcopy(older)
    return config


def older_overrides(config: Config, overrides: Collection[str]) -> list[str]:
    """What a command must now add to `overrides` to get the values that were defaults then."""
    typed = set(map(key_of, overrides))
    return [
        f"{prefix}{name}={older if isinstance(older, str) else json.dumps(older)}"
        for section, prefix, node in nodes(config)
        for name, (older, defaults) in _changed_defaults(section).items()
        if node.get(name, UNSET) == older and older not in defaults
        if prefix + name not in typed and not is_unused(config, prefix + name)
    ]


@functools.cache
def _changed_defaults(section: str) -> dict[str, tuple[Any, list[Any]]]:
    """For each key that has one, its value in format 1 and its defaults today."""
    older = {n: k.older_default if k.older is UNSET else k.older for n, k in KEYS[section].items()}
    return {
        name: (value, list(built_in_defaults(section, name).values()))
        for name, value in older.items()
        if value is not UNSET
    }


@functools.cache
def _choice(group: str, kind: str, target: str | None) -> Config:
    """The built-in choice that a stored one is or extends, or else the keys that all share."""
    catalog = built_in()
    if kind in catalog.files(group):
        choice = catalog.option(group, kind)
        if target == choice.get("_target_") or str(target).startswith("runner."):
            return choice
    extended = (node for node in catalog.options(group).values() if node.get("_target_") == target)
    return next(extended, catalog.shared(group))
