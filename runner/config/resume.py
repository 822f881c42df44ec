"""What may change when a run is continued."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from runner.config import OFFERED, PROJECT, SWEEP_SECTIONS, Config, flatten, is_users, overridden
from runner.config.compose import RunConfig, edited
from runner.config.interpolation import check_environment, unmarked
from runner.config.keys import declarations, declared
from runner.config.older import with_older_defaults, without_older
from runner.config.overrides import Override
from runner.config.stored import relocated
from runner.errors import ConfigError, listed
from runner.redaction import is_hidden, redact, redact_override

LENGTHS = ("train.steps", "train.epochs")


def continued(stored: Config, overrides: Sequence[Override]) -> Config:
    """The stored config with overrides applied, unless they would rewrite its past."""
    config = edited(stored, overrides)
    if fixed := [key for key, pair in differences(stored, config).items() if _is_fixed(key, *pair)]:
        names = [name for name, key in declarations().items() if key.resumable]
        names = [name for name in names if not name.startswith((*SWEEP_SECTIONS, "tracking."))]
        raise ConfigError(
            f"{fixed[0]} can't change on resume: the steps so far used the old value. "
            "Use `runner fork RUN --step N` for that. "
            f"A resume may change only: {listed(names, len(names))}."
        )
    ask_for_secrets(config)
    check_environment(config)
    return config


def ask_for_secrets(config: Config) -> None:
    """Refuse a config that still lacks a secret."""
    for key in hidden_keys(config):
        raise ConfigError(f"{key} holds a secret, so it was not stored. Give it again: {key}=…")


def _is_fixed(key: str, old: object, new: object) -> bool:
    """A secret may be given anew from the environment, whose values are checked on their own."""
    is_given_again = is_hidden(old, key) and "${" in str(new)
    return not (declared(key).resumable or key.endswith(".digest") or is_given_again)


def hidden_keys(config: Config) -> list[str]:
    """The keys that training needs, and whose secrets have been hidden."""
    flat = flatten(config)
    return [key for key in flat if is_hidden(flat[key], key) and not declared(key).incidental]


def differences(old: Config, new: Config) -> dict[str, tuple[object, object]]:
    """Each dotted key whose value differs, with both values. Secrets are no difference."""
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
    return replace(request, config=with_older_defaults(request.config, request.overrides))


def as_recorded(request: RunConfig, record: Config, project: Path) -> RunConfig:
    """The request as it was when it made a folder with this record, which is now in `project`."""
    config = as_meant(request, record["format"]).config
    config = relocated(config, project, Path(record.get("project_dir", project)))
    return replace(request, config=config if record["format"] > 1 else unmarked(config))


def is_same_run(request: RunConfig, stored: Config, summary: Config) -> bool:
    """Whether a request is the one that began the run with this config and summary."""
    asked = request.config["optimizer"]  # A typed `adam` beats `compile`, and the default doesn't.
    if (
        is_users(stored["model"])
        and OFFERED not in asked
        and asked["kind"] != stored["optimizer"]["kind"]
    ):
        return False
    recorded = as_recorded(request, summary, Path(stored[PROJECT])).config
    if summary["identity"] in (identity(request.config), identity(recorded)):
        return True
    # Format 1 hid less, so the identity of a config with secrets can't be worked out again.
    if summary["format"] > 1 or not hidden_keys(redact(stored)):
        return False
    return not _changed(stored, unmarked(as_meant(request, 1).config))


def what_differs(request: RunConfig, stored: Config, summary: Config) -> str:
    """In words, how a request differs from the run with this config and summary."""
    asked = as_meant(request, summary["format"]).config
    changed = _changed(stored, asked) or differences(stored, asked)
    return listed((f"{key} was {old}" for key, (old, _) in changed.items()), 4)


def _changed(stored: Config, asked: Config) -> dict[str, tuple[object, object]]:
    """`stored` is planned, so what `asked` leaves open is no difference."""
    if asked["loss"]["kind"] == "auto":
        asked = asked | {"loss": stored["loss"]}
    if asked["train"]["epochs"] is not None:
        asked = asked | {"train": asked["train"] | {"steps": stored["train"]["steps"]}}
    return {
        name: (old, new)
        for name, (old, new) in differences(stored, asked).items()
        if (key := declared(name)).identifies
        and not (new is None and (key.planned or key.incidental))
    }


def with_changes(overrides: list[str], changes: Sequence[Override], planned: Config) -> list[str]:
    """The overrides that give a resumed run in one go. `planned` is its config."""
    texts = {change.key: redact_override(change.text) for change in changes}
    if texts.keys() & LENGTHS:  # A new run would plan these from its new length.
        flat = flatten(planned)
        fixed = [key for key in flat if declared(key).planned and key != "checkpoint.metric"]
        texts = {key: f"{key}={flat[key]}".replace(" ", "") for key in fixed} | texts
    return overridden(overrides, texts.values())


def with_secrets(stored: Any, asked: Any, key: str = "") -> Any:
    """`stored`, with the values that were hidden in it taken from `asked`."""
    if isinstance(stored, dict) and isinstance(asked, dict):
        return {k: with_secrets(value, asked.get(k), str(k)) for k, value in stored.items()}
    return asked if is_hidden(stored, key) and asked is not None else stored
