"""Which overrides can act on a call of `fit`, whose model, data and step are the caller's."""

from collections.abc import Sequence

from runner.config.overrides import Override
from runner.errors import ConfigError, listed

# These act before a script starts.
OF_A_SCRIPT = ("script", "args", "argv", "precision", "threads", "device")
_OF_A_ROLE = ("optimizer", "schedule", "clip", "transforms")
# The call, or the process that makes it, has decided everything else.
_ACTING = (
    *_OF_A_ROLE,
    *("name", "seed", "output_dir", "tracking", "compile", "nonfinite", "early_stopping", "log"),
    *("checkpoint", "train.epochs", "train.batch_size", "train.max_time", "rescue"),
)
_INSTEAD = {
    "train.steps": "Use train.epochs, or the argument steps_per_epoch.",
    "train.accumulate": "Use optimizer.gradient_accumulation_steps.",
    "average": "Use optimizer.use_ema=true.",
    "eval": "Use the argument validation_freq.",
    "deterministic": "For that, call tf.config.experimental.enable_op_determinism() first.",
    "experiment": "Type the preset's keys.",
    "precision": "Call keras.mixed_precision.set_global_policy before the model is built.",
}


def idle_error(override: Override, also: Sequence[str]) -> ConfigError | None:
    """Return the error for an override that can't act on a fit. `also` names keys that do."""
    role, key = split_role(override)
    starts = _OF_A_ROLE if role else (*_ACTING, *also)
    if any(f"{key}.".startswith(f"{start}.") for start in starts):
        return None
    fix = _INSTEAD.get(key, _INSTEAD.get(key.partition(".")[0]))
    return ConfigError(
        f"{override.key} can't act on a fit, whose model, data and step are the caller's. "
        + (fix or f"These can: {listed(starts, len(starts))}.")
    )


def split_role(override: Override) -> tuple[str, str]:
    """Return its role, if it has one, and the rest of its key."""
    first, *rest = override.path
    return (rest[0], ".".join(rest[1:])) if first == "roles" and rest else ("", override.key)


def edits_own_optimizer(override: Override, overrides: Sequence[Override]) -> bool:
    """Return whether it sets an option of the caller's optimizer, which only the fit knows."""
    role, key = split_role(override)
    chosen = {("", "optimizer"), (role, "optimizer")} & set(map(split_role, overrides))
    return key.startswith("optimizer.") and key != "optimizer.lazy" and not chosen
