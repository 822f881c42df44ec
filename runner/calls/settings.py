"""What overrides do to a call of `fit`: to its arguments, its optimizers and its updates."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras

from runner.calls.call import Call
from runner.config import Config, for_role, with_rate
from runner.config.fits import edits_own_optimizer, split_role
from runner.config.keys import convert, declared
from runner.config.overrides import Override
from runner.errors import ConfigError, suggest
from runner.experiment import components
from runner.experiment.updater import UpdaterBuilder
from runner.keras_fit.optimizers import become, held_optimizers, inner_of, options_of, with_options
from runner.keras_fit.program import KerasProgram
from runner.keras_fit.updater import KerasUpdater, role_of


def override_arguments(call: Call, config: Config, overrides: Sequence[Override]) -> None:
    """Put the epochs and the batch size that were typed in the place of the call's."""
    typed, train = {override.key for override in overrides}, config["train"]
    if "train.epochs" in typed:
        if train["epochs"] in (None, "auto") or train["epochs"] % 1:
            raise ConfigError(f"A fit takes whole epochs, not train.epochs={train['epochs']}.")
        call.given.epochs = int(train["epochs"])
    if "train.batch_size" in typed:
        if not all(hasattr(part, "shape") for part in keras.tree.flatten(call.given.x)):
            raise ConfigError(
                "train.batch_size can't act on data that comes in batches. Change it where they "
                "are made."
            )
        call.given.batch_size = train["batch_size"]


def override_optimizers(
    optimizers: Mapping[str, keras.Optimizer], config: Config, overrides: Sequence[Override]
) -> None:
    """Replace or change optimizers, by the names of their roles. Each stays the same object."""
    typed = [one for one in overrides if split_role(one)[1].split(".")[0] == "optimizer"]
    unused = {one.key: "" for one in typed if edits_own_optimizer(one, overrides)}
    changed = []
    for name, outer in optimizers.items():
        optimizer, new = inner_of(outer), None
        own = reaching(name, typed)
        if "optimizer" in dict(own):
            node = _view(with_rate(config), name)["optimizer"]
            new = components.call(node, "optimizer", without=("lazy",))
        elif own:
            known, changes = options_of(optimizer), {}
            for key, one in own:
                if (option := key.removeprefix("optimizer.")) in known:
                    changes[option] = convert(declared(key), one.key, one.value)
                    unused.pop(one.key, None)
                elif one.key in unused:
                    close = ["learning_rate"] if option == "lr" else known.keys() - {"name"}
                    hint = suggest(option, close)
                    unused[one.key] = f"{type(optimizer).__name__} has no {option}. {hint}"
            changes = {k: v for k, v in changes.items() if v != "auto"}  # A search sets it later.
            new = with_options(optimizer, changes) if changes else None
        changed += [(outer, new)] if new else []
    for key, why in unused.items():
        raise ConfigError(f"{key} can't act. {why or _no_role(key.split('.')[1], optimizers)}")
    for outer, new in changed:
        become(outer, new)


def reaching(role: str, overrides: Sequence[Override]) -> list[tuple[str, Override]]:
    """Return the overrides that act on a role, its own last, each after its key within the role."""
    ordered = sorted(overrides, key=lambda one: split_role(one)[0])
    return [
        (split_role(one)[1], one) for one in ordered if split_role(one)[0] in ("", role, "model")
    ]


def roles_of(program: KerasProgram, config: Config) -> dict[str, keras.Optimizer]:
    """Return a step's optimizers by role. A config with settings for another role is refused."""
    held = held_optimizers(program.model)  # An eager step has yet to show which it applies.
    applied = {name: updater.optimizer for name, updater in program.train_step.updaters.items()}
    roles = applied or {k: v for k, v in held.items() if k != "optimizer"} or held
    for name in config["roles"].keys() - roles.keys() - ({"model"} if len(roles) == 1 else set()):
        raise ConfigError(_no_role(name, roles))
    return roles


def _no_role(name: str, roles: Mapping[str, Any]) -> str:
    return f"The step has no role {name}. {suggest(name, roles if len(roles) > 1 else ['model'])}"


def updater_for(config: Config, name: str, optimizer: keras.Optimizer) -> KerasUpdater:
    """Return the updater that a planned config asks for around a user's optimizer."""
    return UpdaterBuilder(name, role_of(optimizer), _view(config, name)).around(optimizer)


def _view(config: Config, name: str) -> Config:
    """A step's only role is `model`. Whether it is the only one shows once the step has run."""
    return for_role(config, name if name in config["roles"] else "model")
