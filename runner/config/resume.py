"""What may change when a run is continued."""

import hashlib
import json
from collections.abc import Sequence
from typing import Any

from runner.config import Config, flatten
from runner.config.added import without_added
from runner.config.compose import edited
from runner.config.overrides import Override
from runner.config.plan import PLANNED
from runner.errors import ConfigError, listed
from runner.redaction import HIDDEN, redact, redact_override

# Keys, and starts of keys, that leave the steps already taken as they were.
CHANGEABLE = (
    "train.steps",
    "train.epochs",
    "train.max_time",
    "eval.every",
    "log.",
    "checkpoint.every",
    "checkpoint.minutes",
    "checkpoint.keep",
    "early_stopping.patience",
    "tracking",
    "data.path",
    "data.val_path",
    "data.test_path",
    "data.max_megabytes",
    "device",
    "threads",
    "compile",
)
LENGTHS = ("train.steps", "train.epochs")
# How one sitting is run, as opposed to what is trained.
SITTING = ("output_dir", "tracking", "train.max_time")


def continued(stored: Config, overrides: Sequence[Override]) -> Config:
    """The stored config with overrides applied, unless they would rewrite its past."""
    config = edited(stored, overrides)
    if fixed := [
        key
        for key in differences(stored, config)
        if not key.startswith((*CHANGEABLE, "output_dir"))
    ]:
        names = [f"{key}*" if key.endswith(".") else key for key in CHANGEABLE]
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
    flat = flatten(redact(without_added(config)))
    asked = [item for item in flat.items() if not item[0].startswith(SITTING)]
    return hashlib.sha256(json.dumps(asked).encode()).hexdigest()[:16]


def what_differs(stored: Config, asked: Config) -> str:
    """In words. `stored` is planned, so what `asked` leaves open is no difference."""
    ignored = (*SITTING, "loss") if asked["loss"]["kind"] == "auto" else SITTING
    found = differences(without_added(stored), without_added(asked))
    changed = {key: pair for key, pair in found.items() if not key.startswith(ignored)}
    shown = [f"{key} was {old}" for key, (old, new) in changed.items() if new is not None]
    return listed(shown or changed, 4)


def with_changes(overrides: list[str], changes: Sequence[Override], planned: Config) -> list[str]:
    """The overrides that give a resumed run in one go. `planned` is its config."""
    texts = {change.key: redact_override(change.text) for change in changes}
    if texts.keys() & LENGTHS:  # A new run would plan these from its new length.
        flat = flatten(planned)
        fixed = [key for key in flat if PLANNED.fullmatch(key) and key != "checkpoint.metric"]
        texts = {key: f"{key}={flat[key]}".replace(" ", "") for key in fixed} | texts
    changed = {*texts, *(["train.epochs"] if "train.steps" in texts else [])}
    kept = [text for text in overrides if text.partition("=")[0].lstrip("+") not in changed]
    return [*kept, *texts.values()]


def with_secrets(stored: Any, asked: Any) -> Any:
    """`stored`, with the values that were hidden in it taken from `asked`."""
    if isinstance(stored, dict) and isinstance(asked, dict):
        return {key: with_secrets(value, asked.get(key)) for key, value in stored.items()}
    return asked if HIDDEN in str(stored) and asked is not None else stored
