"""Overrides to try. Each list is valid after the run's own overrides, and for a fork of it."""

from runner.analysis.diagnose.history import RoleHistory
from runner.config import is_users
from runner.config.catalog import built_in_defaults
from runner.training.series import round_number


def setting(key: str, value: float) -> str:
    """An override with two significant digits."""
    return f"{key}={float(f'{value:.2g}'):g}"


def rate(role: RoleHistory) -> float:
    """The role's configured learning rate, or the highest of a program's own schedule."""
    if role.schedules_itself:
        return float(role.trace["lr"].max())
    return float(role.config["optimizer"]["learning_rate"])


def usual_rate(role: RoleHistory) -> float:
    """The default rate of a built-in optimizer, and otherwise the configured one."""
    node, defaults = role.config["optimizer"], built_in_defaults("optimizer", "learning_rate")
    return rate(role) if is_users(node) else float(defaults.get(node["kind"], rate(role)))


def set_rate(role: RoleHistory, value: float) -> list[str]:
    """Give the role this learning rate."""
    return [setting(f"{role.prefix}optimizer.learning_rate", value)]


def much_lower_rate(role: RoleHistory) -> list[str]:
    """A tenth, or less where that would still be far above what the optimizer usually takes."""
    return set_rate(role, min(rate(role) / 10, 3 * usual_rate(role)))


def much_higher_rate(role: RoleHistory) -> list[str]:
    """Ten times, or more where that would still be below what the optimizer usually takes."""
    return set_rate(role, max(rate(role) * 10, usual_rate(role)) or 1e-3)


def limit_norm(role: RoleHistory, norm: float) -> list[str]:
    """Clip the global norm at about `norm`, but never far below the norms that it learned with.

    Nothing if the role does so already.
    """
    norm = max(norm, role.learning_norm / 2)
    if norm <= 0 or role.sizes_own_steps or (role.threshold and role.threshold <= 2 * norm):
        return []
    if "clip" in role.norm_limits:
        return [setting(f"{role.prefix}clip.threshold", round_number(norm))]
    # Replacing another clip would orphan the keys that were typed for it.
    key = role.prefix + ("transforms.limit" if "clip" in role.clips else "clip")
    return [f"{key}=global_norm", setting(f"{key}.threshold", round_number(norm))]


def model_option(role: RoleHistory, key: str) -> object:
    """The value of a built-in model's option, or None if it has no such option."""
    model = role.config.get("model") or {}
    return None if is_users(model) else model.get(key)
