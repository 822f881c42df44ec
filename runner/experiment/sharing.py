"""Which jobs can share a compiled program, and which also start from the same state."""

import json

from runner.config import Config, flatten
from runner.config.keys import declared


def program_key(config: Config) -> str:
    """Text that is equal for configs that can share one compiled program."""
    flat = flatten(config)
    # A user's own code may work out constants from the seed or from its own settings, and those
    # would be compiled in.
    users = {key.removesuffix("._target_") for key in flat if key.endswith("._target_")}
    users |= {""} if users else set()

    def is_compiled(name: str) -> bool:
        key = declared(name)
        return key.compiled and (not key.variable or name.rpartition(".")[0] in users)

    return json.dumps({name: value for name, value in flat.items() if is_compiled(name)})


def start_key(config: Config) -> str:
    """Text that is equal for configs that share a program, a seed and a length."""
    train = config["train"]
    return f"{config['seed']} {train['steps']} {train['epochs']} {program_key(config)}"


def builds_alike(config: Config) -> bool:
    """Whether the first state follows from the config alone: from no user's code, file or run."""
    named = (k for k in flatten(config) if k.endswith(("._target_", ".path")) and k != "data.path")
    return not any(named) and "_run_" not in config["model"]
