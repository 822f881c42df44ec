"""What may change when a run is continued."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from runner.config import Config, flatten, key_of
from runner.config.compose import SWEEP_SECTIONS, RunConfig, edited
from runner.config.keys import declarations, declared
from runner.config.overrides import Override
from runner.config.stored import with_older_defaults, without_older
from runner.errors import ConfigError, listed
from runner.redaction import HIDDEN, redact, redact_override

LENGTHS = ("train.steps", "train.epochs")


def continued(stored: Config, overrides: Sequence[Override]) -> Config:
    """The stored config with overrides applied, unless they would rewrite its past."""
    config = edited(stored, overrides)
    if fixed := [key for key in differences(stored, config) if not declared(key).resumable]:
        sweeps = tuple(f"{section}." for section in SWEEP_SECTIONS)
        names = [
            n for n, key in declarations().items() if key.resumable and not n.startswith(sweeps)
        ]
        raise ConfigError(
            f"{fixed[0]} can't change on resume: the steps so far used the old value. "
            f"Start a new run, or change only: {listed(names, len(names))}."
        )
    for key in hidden_keys(config):
        raise ConfigError(f"{key} holds a secret, so it was not stored. Give it again: {key}=…")
    return config


def hidden_keys(config: Config) -> list[str]:
    """Those that training needs, and whose secrets have been hidden."""
    flat = flatten(config)
    return [key for key in flat if HIDDEN in str(flat[key]) and not key.startswith("tracking")]


def differences(old: Config, new: Config) -> dict[str, tuple[object, object]]:
    before, after = flatten(redact(old)), flatten(redact(new))
    pairs = {key: (before.get(key), after.get(key)) for key in before | after}
    return {key: pair for key, pair in pairs.items() if pair[0] != pair[1]}


def identity(config: Config) -> str:
    """Equal for two commands that ask for the same run, in this release and in later ones."""
    flat = flatten(redact(without_older(config)))
    asked = [item for item in flat.items() if declared(item[0]).identifies]
    return hashlib.sha256(json.dumps(asked).encode()).hexdigest()[:16]


def as_meant(request: RunConfig, stored_format: int) -> RunConfig:
    """What the same command asked for when a folder of that format was made."""
    if stored_format > 1:
        return request
    typed = {key_of(text) for text in request.overrides}
    return replace(request, config=with_older_defaults(request.config, typed))


def what_differs(stored: Config, asked: Config) -> str:
    """In words. `stored` is planned, so what `asked` leaves open is no difference."""
    if asked["loss"]["kind"] == "auto":
        asked = asked | {"loss": stored["loss"]}
    changed = {k: pair for k, pair in differences(stored, asked).items() if declared(k).identifies}
    shown = [f"{key} was {old}" for key, (old, new) in changed.items() if new is not None]
    return listed(shown or changed, 4)


def with_changes(overrides: list[str], changes: Sequence[Override], planned: Config) -> list[str]:
    """The overrides that give a resumed run in one go. `planned` is its config."""
    texts = {change.key: redact_override(change.text) for change in changes}
    if texts.keys() & LENGTHS:  # A new run would plan these from its new length.
        flat = flatten(planned)
        fixed = [key for key in flat if declared(key).planned and key != "checkpoint.metric"]
        texts = {key: f"{key}={flat[key]}".replace(" ", "") for key in fixed} | texts
    changed = {*texts, *(["train.epochs"] if "train.steps" in texts else [])}
    kept = [text for text in overrides if text.partition("=")[0].lstrip("+") not in changed]
    return [*kept, *texts.values()]


def with_secrets(stored: Any, asked: Any) -> Any:
    """`stored`, with the values that were hidden in it taken from `asked`."""
    if isinstance(stored, dict) and isinstance(asked, dict):
        return {key: with_secrets(value, asked.get(key)) for key, value in stored.items()}
    return asked if HIDDEN in str(stored) and asked is not None else stored
