"""Brings configs that earlier versions stored up to date, with the meaning that they had."""

import copy
import functools
from collections.abc import Collection
from typing import Any

from runner.config import Config, is_option
from runner.config.catalog import built_in, built_in_defaults, moved
from runner.config.keys import KEYS, nodes
from runner.config.keys.key import UNSET

# What every run's config has, whichever version stored it.
REQUIRED = [name for name, key in KEYS[""].items() if key.older is UNSET and name != "fork"]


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
