"""Which jobs can share a compiled program, and which also start from the same state."""

import json
import re

from runner.config import Config, flatten

# Sections that only the outer loop reads, and keys that the program holds in variables.
_OUTSIDE = (
    "name",
    "output_dir",
    "threads",
    "tracking",
    "eval",
    "checkpoint",
    "early_stopping",
    "fork",
)
_OUTSIDE_KEYS = ("train.steps", "train.epochs", "train.max_time", "log.every", "log.layers")
_SETTING = re.compile(
    r"(roles\.[^.]+\.)?(clip\.threshold|(groups\.[^.]+\.)?optimizer\.learning_rate)"
)


def program_key(config: Config) -> str:
    """Equal for configs that can share one compiled program."""
    flat = flatten(config)
    # A user's own code may work out constants from the seed or from its own settings, and those
    # would be compiled in.
    users = {key.removesuffix("._target_") for key in flat if key.endswith("._target_")}
    held = {k for k in flat if _SETTING.fullmatch(k) and k.rpartition(".")[0] not in users}
    held |= set() if users else {"seed"}
    compiled = {
        key: value
        for key, value in flat.items()
        if key.split(".")[0] not in _OUTSIDE and key not in _OUTSIDE_KEYS and key not in held
    }
    return json.dumps(compiled)


def start_key(config: Config) -> str:
    """Equal for configs that also have one seed, and one length for their schedules to follow."""
    train = config["train"]
    return f"{config['seed']} {train['steps']} {train['epochs']} {program_key(config)}"


def builds_alike(config: Config) -> bool:
    """Whether the first state follows from the config alone: from no user's code, file or run."""
    named = (k for k in flatten(config) if k.endswith(("._target_", ".path")) and k != "data.path")
    return not any(named) and "_run_" not in config["model"]
