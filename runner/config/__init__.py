"""From command-line overrides to a checked config. Nothing here imports TensorFlow.

A config is a plain nested dict. Where a group's choice stands, its node holds the choice's name
under `kind`, facts about the choice under names such as `_target_`, and then its options.
"""

from collections.abc import Collection, Iterable, Iterator
from typing import Any

from runner.redaction import FROM_ENV

Config = dict[str, Any]

# Beside FROM_ENV: a hash of each of those values that bears on training.
DIGESTS = "_digests_"
# In a user's choice: keys that only the task's file set, which its code gets if it takes them.
# In the default optimizer: keys that nobody set.
OFFERED = "_offered_"
# At the top of a config: the working directory that its paths and modules were named from.
PROJECT = "_project_"
# The one rate that may be `auto`.
AUTO_RATE = "optimizer.learning_rate"
# What one role may do differently from the others.
ROLE_KEYS = (
    "optimizer",
    "schedule",
    "clip",
    "transforms",
    "penalties",
    "constraints",
    "groups",
    "no_decay",
    "average",
)
# Sections that belong to a sweep as a whole, and so stand in no run's config.
SWEEP_SECTIONS = ("search", "sweep")
# Sections whose entries start as copies of top-level settings, and so are settled after them.
COPYING = ("networks", "roles")


def key_of(override: str) -> str:
    """The dotted key of a typed override."""
    return override.partition("=")[0].lstrip("+~")


def overridden(overrides: Iterable[str], changes: Collection[str]) -> list[str]:
    """Typed overrides without those that `changes` replace, followed by the changes."""
    keys = set(map(key_of, changes))
    keys |= {"train.epochs"} if "train.steps" in keys else set()
    return [*(text for text in overrides if key_of(text) not in keys), *changes]


def is_option(key: str) -> bool:
    """Whether a key is one that users set, rather than `kind` or a private `_fact_`."""
    return key != "kind" and not (str(key).startswith("_") and key.endswith("_"))


def options(node: Config, *, without: tuple[str, ...] = ()) -> Config:
    """The keys of a choice that a user sets."""
    return {key: value for key, value in node.items() if is_option(key) and key not in without}


def is_users(node: Config) -> bool:
    """Whether a choice points at code outside this package and Keras."""
    return not str(node.get("_target_") or "runner.").startswith(("runner.", "keras."))


def with_rate(config: Config, rate: float = 1e-3) -> Config:
    """The config with this number in the place of `auto`. The default serves to build with."""
    node = config["optimizer"]
    is_auto = node.get("learning_rate") == "auto"
    return config | {"optimizer": node | {"learning_rate": rate}} if is_auto else config


def is_alone(config: Config, roles: int) -> bool:
    """Whether a role learns by itself. An agent's or an adversary's target moves as it learns."""
    return roles == 1 and "env" not in config["task"]


def minimises(config: Config, roles: int, has_validation_loss: bool) -> bool:
    """Whether the training loss should fall. Of a user's own step, a validation loss says so."""
    is_own = is_users(config["task"]) or not config.get("fit", {}).get("loss", True)
    return is_alone(config, roles) and (has_validation_loss or not is_own)


def is_unused(config: Config, key: str) -> bool:
    """Whether the task lists this key, or its section, as one that it has no use for."""
    unused = (config.get("task") or {}).get("_unused_", ())
    return any(f"{key}.".startswith(f"{start}.") for start in unused)


def for_role(config: Config, role: str) -> Config:
    """The config as one role sees it: with that role's own sections."""
    return {**config, **config["roles"].get(role, {})}


def role_views(config: Config) -> Iterator[tuple[str, Config]]:
    """The config as each role sees it, with the prefix that its keys are typed with."""
    yield "", config
    for role in config["roles"]:
        yield f"roles.{role}.", for_role(config, role)


def loss_terms(config: Config) -> dict[str, Config]:
    """The losses of a sum by their names, or the one loss by its kind."""
    loss = config["loss"]
    return dict(loss["terms"]) if loss["kind"] == "sum" else {loss["kind"]: loss}


def flatten(config: Config, prefix: str = "") -> Config:
    """Dotted keys as a user would type them: `optimizer` is `adam`, not a node.

    A value from the environment is its interpolation, followed by `KEY.digest` if it has one.
    """
    flat: Config = {}
    is_named = "kind" in config and not is_users(config)  # Its kind says what its target is.
    for key, value in (config | config.get(FROM_ENV, {})).items():
        if key in (FROM_ENV, DIGESTS):
            continue
        if key == "kind" and prefix:
            flat[prefix[:-1]] = value
        elif isinstance(value, dict):
            flat |= flatten(value, f"{prefix}{key}.")
        elif is_option(key) or (key in ("_target_", "_args_") and not is_named):
            flat[f"{prefix}{key}"] = value
    return flat | {f"{prefix}{k}.digest": v for k, v in config.get(DIGESTS, {}).items()}
