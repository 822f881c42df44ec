"""What `rescue=auto` did to a run, and the overrides that would have made it needless."""

from runner.analysis.diagnose import advice
from runner.analysis.diagnose.finding import Finding
from runner.analysis.diagnose.history import History, RoleHistory
from runner.config import overridden
from runner.terminal import rounded
from runner.training.remedies import described


def rescued(history: History) -> Finding | None:
    """One finding for all of a run's rescues."""
    if not history.rescues:
        return None
    fixes: list[str] = []
    message = " ".join(map(described, history.rescues))
    for name, limits in {one["role"]: one["limits"] for one in history.rescues}.items():
        if role := history.roles[0] if len(history.roles) == 1 else history.role(name):
            if "rate" in limits and _sets_own_rate(history, role):
                cap = rounded(limits["rate"])
                message += f" The program sets its own rate: keep it at {cap} or less."
                limits = {kind: at for kind, at in limits.items() if kind != "rate"}
            fixes = overridden(fixes, _overrides(history, role, limits))
    return Finding("rescued", message, fixes, history.rescues[0]["onset"], replay=True)


def _sets_own_rate(history: History, role: RoleHistory) -> bool:
    """The config tells only of the last fit, but the trace shows what earlier ones did."""
    is_raised = history.trace[f"lr{role.suffix}"].max() > 1.01 * advice.rate(role)
    return role.schedules_itself or (is_raised and role.config["schedule"]["kind"] == "constant")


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
