"""What earlier versions stored, and what their commands meant. Each key's `older` says how."""

import copy
import functools
import json
from collections.abc import Collection, Iterator
from typing import Any

from runner.config import Config, flatten, is_option, is_unused, is_users, key_of
from runner.config.catalog import built_in, built_in_defaults, moved
from runner.config.keys import KEYS, nodes
from runner.config.keys.key import UNSET


def upgraded(stored: Config, section: str = "") -> Config:
    """A copy of a stored config, or of one section, as this version would have written it.

    Built-in choices get today's private facts, such as `_target_`, and keys that were added since
    get their `older` values.
    """
    config = copy.deepcopy(stored)
    for inner, prefix, node in nodes(config, section):
        if not inner and (prefix or "train" not in node):
            continue  # A role, or a sweep's settings, which have only some top-level keys.
        today = _update_facts(node, inner) if "kind" in node else KEYS[inner]
        for name, key in KEYS[inner].items():
            if key.older is not UNSET and name in today:
                node.setdefault(name, copy.deepcopy(key.older))
    return config


def without_older(config: Config, section: str = "") -> Config:
    """A copy without the added keys that are at their `older` values, as format 1 stored it."""
    config = copy.deepcopy(config)
    for inner, node, name, _, _ in _changed_keys(config, section):
        if node[name] == KEYS[inner][name].older:
            del node[name]
    return config


def with_older_defaults(config: Config, overrides: Collection[str], section: str = "") -> Config:
    """A copy in which keys that `overrides` left at today's default have format 1's instead."""
    config, typed = copy.deepcopy(config), set(map(key_of, overrides))
    for inner, node, name, dotted, older in _changed_keys(config, section):
        if dotted not in typed and node[name] in built_in_defaults(inner, name).values():
            node[name] = copy.deepcopy(older)
    return config


def older_overrides(config: Config, overrides: Collection[str]) -> list[str]:
    """What a command must now add to `overrides` to get the values that were defaults then."""
    typed = set(map(key_of, overrides))
    return [
        f"{dotted}={older if isinstance(older, str) else json.dumps(older)}"
        for inner, node, name, dotted, older in _changed_keys(config)
        if node[name] == older and dotted not in typed and not is_unused(config, dotted)
        if KEYS[inner][name].identifies
        if older not in built_in_defaults(inner, name).values()
    ]


def with_todays_defaults(config: Config, overrides: Collection[str]) -> Config:
    """A copy with today's defaults for older ones, if those can't have changed its training.

    So it is with built-in code, no weights of examples, and data that is built in or a table. What
    the defaults did to such data shows in the run's fingerprint of it.
    """
    flat, config, typed = flatten(config), copy.deepcopy(config), set(map(key_of, overrides))
    own = [key for key in flat if key.endswith(("._target_", ".path", ".weight_key")) and flat[key]]
    if own == (["data.path"] if flat.get("data") == "csv" and not flat.get("data.weight") else []):
        for inner, node, name, dotted, older in _changed_keys(config):
            defaults = built_in_defaults(inner, name)
            if node[name] == older and dotted not in typed:
                node[name] = defaults.get(node.get("kind", ""), older)
    return config


def _changed_keys(config: Config, section: str = "") -> Iterator[tuple[str, Config, str, str, Any]]:
    """The section, node, name, dotted key and older value of each key that has such a value."""
    for inner, prefix, node in nodes(config, section):
        for name, key in KEYS[inner].items():
            if key.added_to not in (None, node.get("kind")):
                continue
            older = key.older_default if key.older is UNSET else key.older
            if older is not UNSET and name in node and (key.always or not is_users(node)):
                yield inner, node, name, prefix + name, older


def _update_facts(node: Config, section: str) -> Config:
    """Bring a choice's private facts up to date in place, and return its node of today."""
    if node.get("_target_"):
        node["_target_"] = moved(node["_target_"])
    today = _choice("clip" if node.get("_clip_") else section, node["kind"], node.get("_target_"))
    if today.get("kind") == node["kind"]:
        node |= copy.deepcopy({name: fact for name, fact in today.items() if not is_option(name)})
    return today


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
