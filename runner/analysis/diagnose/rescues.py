"""What `rescue=auto` did to a run, and the overrides that would have made it needless."""

from runner.analysis.diagnose import advice
from runner.analysis.diagnose.finding import Finding
from runner.analysis.diagnose.history import History, RoleHistory
from runner.config import overridden
from runner.training.remedies import described


def rescued(history: History) -> Finding | None:
    """One finding for all of a run's rescues."""
    if not history.rescues:
        return None
    fixes: list[str] = []
    for name, limits in {one["role"]: one["limits"] for one in history.rescues}.items():
        if role := history.roles[0] if len(history.roles) == 1 else history.role(name):
            fixes = overridden(fixes, _overrides(history, role, limits))
    message = " ".join(map(described, history.rescues))
    return Finding("rescued", message, fixes, history.rescues[0]["onset"], replay=True)


def _overrides(history: History, role: RoleHistory, limits: dict[str, float]) -> list[str]:
    fixes = []
    if "rate" in limits:  # So that the schedule's peak is at the cap.
        rate, rates = advice.rate(role), history.trace[f"lr{role.suffix}"]
        fixes += advice.set_rate(
            role, limits["rate"] * rate / rates[rates > rate].max(initial=rate)
        )
    if "clip" in limits:
        fixes += advice.limit_norm(role, limits["clip"])
    if "skip" in limits:
        key = f"{role.prefix}transforms.spikes"
        fixes += [f"{key}=skip_above", advice.setting(f"{key}.threshold", limits["skip"])]
    if "patience" in limits:
        stops = history.config["nonfinite"]["policy"] == "stop"
        fixes += ["nonfinite.policy=skip"] * stops + [f"nonfinite.patience={limits['patience']}"]
    return fixes + ["precision.dynamic=true"] * ("loss_scale" in limits)
