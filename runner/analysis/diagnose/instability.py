"""Divergence, updates that were skipped or not finite, and a loss scale that collapsed."""

import numpy as np

from runner.analysis.diagnose import advice
from runner.analysis.diagnose.finding import Finding
from runner.analysis.diagnose.history import History, RoleHistory
from runner.analysis.wording import counted, percent, times
from runner.terminal import rounded
from runner.training.divergence import CALM, LOOK_BACK, RISE, judge, usual_norm

_EARLY = 20  # Trouble within so many updates was there from the start.
_LEAP = 1e3
_COLLAPSED = 4.0
_MANY = 0.02
# A dynamic scale takes this many skips to come down from its highest value to its lowest.
_SEARCH = 24


def divergence(history: History, role: RoleHistory) -> Finding | None:
    """Training blew up, or else had a setback: it lost what it had learned."""
    status = history.summary["status"]
    last_fit = history.summary.get("last_fit", {}) if status == "finished" else {}
    found = judge(role.trace, history.minimises, stopped=status == "diverged", **last_fit)
    if not found:
        return None
    onset = found.onset
    step, usual = int(role.step[onset]), usual_norm(role.norm, onset or 1)
    if not found.blew_up:
        message = (
            f"Training had a setback at step {step:,}. {found.outcome} Harder data or a loss term "
            "that gains weight would explain that. If neither does, the rate was too high."
        )
        fixes = advice.set_rate(role, advice.rate(role) / 3)
        return Finding("setback", message, fixes, step, replay=True)
    after = np.nan_to_num(role.norm[onset : onset + LOOK_BACK], posinf=0)
    message = f"Training began to diverge at step {step:,}"
    if after.max() > RISE * usual:
        message += (
            f": the gradient norm left its usual {rounded(usual)} and reached "
            f"{rounded(after.max())} by step {role.step[onset + after.argmax()]:,}"
        )
    cause = f"The learning rate of {advice.rate(role):g} was too high from the start."
    fixes, margin = advice.much_lower_rate(role), onset
    if onset > _EARLY:
        # What a warm-up leads to must be below what already failed.
        warm = step / max(role.config["schedule"]["warmup"], step)
        cause = (
            f"The updates were too large at a learning rate of {rounded(role.trace['lr'][onset])}"
        )
        cause += ", which was still warming up." if warm < 1 else "."
        fixes = advice.set_rate(role, advice.rate(role) * warm / 3) + advice.limit_norm(role, usual)
        margin = max(_EARLY, onset // 10)
    # A rate that is too high takes several steps to get that far.
    was_sound = onset >= CALM and role.loss[onset - 1] <= 3 * abs(np.median(role.loss[:2]))
    if was_sound and 0 < _LEAP * usual < role.norm[onset] < np.inf:
        cause = (
            f"The norm leapt {times(role.norm[onset] / usual)} in that one step, which points to "
            "an example in its batch."
        )
        fixes = advice.limit_norm(role, usual) or fixes
    sound = max((int(role.step[onset - margin]) - 1) // 10 * 10, int(role.step[0]) - 1)
    message = f"{message}. {found.outcome} {cause}"
    return Finding("divergence", message, fixes, step, replay=True, fork_from=sound)


def loss_scale(history: History, role: RoleHistory) -> Finding | None:
    """Gradients that overflowed float16 while the loss itself was finite."""
    if not (overflowed := _overflows(role)).any():
        return None
    scale, precision = role.trace["loss_scale"], history.config["precision"]
    step, part, count = int(role.step[overflowed.argmax()]), overflowed.mean(), overflowed.sum()
    said = f"Gradients overflowed float16 in {counted(count, 'skipped step')} ({percent(part)})"
    if not precision.get("dynamic", True):  # A program's own scale always is.
        serious = part > _MANY or history.summary["status"] == "diverged"
        message = f"{said}: the fixed loss scale of {rounded(scale[0])} is too high."
        return Finding("loss_scale", message, ["precision.dynamic=true"], step, serious)
    if scale.min() <= _COLLAPSED < scale.max():
        message = (
            f"The loss scale collapsed from {rounded(scale.max())} to {rounded(scale.min())}. "
            f"{said}. They are too large for float16 even when hardly scaled, so use a wider "
            "type, or scale the inputs and targets down."
        )
        step = int(role.step[np.argmax(scale <= _COLLAPSED)])
        return Finding("loss_scale", message, _wider_floats(history), step)
    if count > _SEARCH and part > _MANY and "growth_interval" in precision:
        fixes = [f"precision.growth_interval={10 * precision['growth_interval']}"]
        return Finding("loss_scale", f"{said}: the scale keeps growing back too far.", fixes, step)
    message = f"{said}, while the loss scale found its level, {rounded(scale[-1])}, as it should."
    return Finding("skipped_steps", message, step=step, serious=False)


def non_finite(history: History, role: RoleHistory) -> Finding | None:
    """Values that weren't finite, for a reason that no loss scale explains."""
    if not (bad := ~role.finite & ~_overflows(role)).any():
        return None
    first, policy = int(bad.argmax()), history.config["nonfinite"]["policy"]
    what = "gradient" if np.isfinite(role.loss[first]) else "loss"
    fate = "The bad entries were zeroed" if policy == "zero" else "They were skipped"
    more = f" and {bad.sum() - 1:,} more ({percent(bad.mean())}). {fate}" if bad.sum() > 1 else ""
    if role.scaled[first]:
        cause = "float16 ends at 65,504, so a value in the forward pass may have overflowed."
        fixes = _wider_floats(history)
    elif role.finite.any():
        cause = "The norm gave no warning, which points to an example, or a log or root of 0."
        fixes = ["nonfinite.policy=skip"] if policy == "stop" else []
    else:
        cause, fixes = "No update came before it, so look at the data, the model and the loss.", []
    message = f"The {what} was not finite at step {role.step[first]:,}{more}. {cause}"
    return Finding("skipped_steps", message, fixes, int(role.step[first]), replay=True)


def vetoes(history: History, role: RoleHistory) -> Finding | None:
    """Sound updates that a transform refused."""
    if not (refused := role.trace["grad/skipped"] * role.finite).any():
        return None
    part, step = refused.sum() / role.trace["grad/updates"].sum(), int(role.step[refused > 0][0])
    who = "A transform" if role.config["transforms"] else "A rescue's limit"
    message = f"{who} skipped {counted(refused.sum(), 'update')} ({percent(part)})."
    if part <= 5 * _MANY and not (refused[-1] and history.summary["status"] == "diverged"):
        return Finding("skipped_steps", message, step=step, serious=False)
    high = float(np.quantile(role.norm[role.finite], 0.99))
    message += (
        f" A threshold should leave the usual norms alone, and 99% are below {rounded(high)}."
    )
    fixes = [
        advice.setting(f"{role.prefix}transforms.{name}.threshold", 2 * high)
        for name, node in role.config["transforms"].items()
        if node["kind"] == "skip_above" and node["threshold"] < 2 * high
    ]
    return Finding("skipped_steps", message, fixes, step)


def _overflows(role: RoleHistory) -> np.ndarray:
    return np.isfinite(role.loss) & ~np.isfinite(role.norm) & role.scaled


def _wider_floats(history: History) -> list[str]:
    """bfloat16 has float32's range. It has no keys, so it can't follow float16's typed ones."""
    typed = any(text.lstrip("+").startswith("precision.") for text in history.summary["overrides"])
    return [] if typed else ["precision=mixed_bfloat16"]
