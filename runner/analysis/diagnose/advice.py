"""Overrides to try. Each list is valid after the run's own overrides, and for a fork of it."""

from collections.abc import Sequence

from runner.analysis.diagnose.history import History, RoleHistory
from runner.analysis.diagnose.series import round_number
from runner.config import is_unused, is_users
from runner.config.catalog import Catalog


def setting(key: str, value: float) -> str:
    return f"{key}={float(f'{value:.2g}'):g}"


def usable(history: History, overrides: Sequence[str]) -> list[str]:
    """Without those that the task would refuse, such as a rate for a role that has no optimizer."""
    return [text for text in overrides if not is_unused(history.config, text.partition("=")[0])]


def rate(role: RoleHistory) -> float:
    return float(role.config["optimizer"]["learning_rate"])


def usual_rate(role: RoleHistory) -> float | None:
    """The default of a built-in optimizer."""
    node, catalog = role.config["optimizer"], Catalog()
    if is_users(node) or node["kind"] not in catalog.files("optimizer"):
        return None
    return float(catalog.option("optimizer", node["kind"])["learning_rate"])


def scaled_rate(role: RoleHistory, factor: float) -> list[str]:
    return [setting(f"{role.prefix}optimizer.learning_rate", rate(role) * factor)]


def much_lower_rate(role: RoleHistory) -> list[str]:
    """A tenth, or less where that would still be far above what the optimizer usually takes."""
    lower = min(rate(role) / 10, 3 * (usual_rate(role) or rate(role)))
    return [setting(f"{role.prefix}optimizer.learning_rate", lower)]


def much_higher_rate(role: RoleHistory) -> list[str]:
    higher = max(rate(role) * 10, usual_rate(role) or 0) or 1e-3
    return [setting(f"{role.prefix}optimizer.learning_rate", higher)]


def limit_norm(role: RoleHistory, norm: float) -> list[str]:
    """Clip the global norm at about `norm`. Nothing if the role does so already."""
    if norm <= 0 or role.sizes_own_steps or (role.threshold and role.threshold <= 2 * norm):
        return []
    limit, clip = round_number(norm), role.config["clip"]
    if not clip["_target_"]:
        return [f"{role.prefix}clip=global_norm", setting(f"{role.prefix}clip.threshold", limit)]
    if clip["kind"] == "global_norm" and not (clip["match"] or clip["exclude"]):
        return [setting(f"{role.prefix}clip.threshold", limit)]
    # Replacing another clip would orphan the keys that were typed for it.
    key = f"{role.prefix}transforms.limit"
    return [f"{key}=global_norm", setting(f"{key}.threshold", limit)]


def wider_floats(history: History) -> list[str]:
    """bfloat16 has float32's range. It has no keys, so it can't follow float16's typed ones."""
    typed = any(text.lstrip("+").startswith("precision.") for text in history.summary["overrides"])
    return [] if typed else ["precision=mixed_bfloat16"]


def model_option(history: History, key: str) -> object:
    """The value of a built-in model's option, or None if it has no such option."""
    model = history.config.get("model") or {}
    return None if is_users(model) else model.get(key)
