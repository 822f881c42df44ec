"""Updates that were skipped or not finite, and a loss scale that collapsed."""

from collections.abc import Iterator

import numpy as np

from runner.analysis.diagnose import advice
from runner.analysis.diagnose.finding import Finding, counted, figure, share
from runner.analysis.diagnose.history import History, RoleHistory

_COLLAPSED = 4.0
_MANY = 0.02
# A dynamic scale takes this many skips to come down from its highest value to its lowest.
_SEARCH = 24


def loss_scale(history: History, role: RoleHistory) -> Iterator[Finding]:
    """Gradients that overflowed float16 while the loss itself was finite."""
    overflowed = _overflows(role)
    if not overflowed.any():
        return
    scale, count = role.trace["loss_scale"], int(overflowed.sum())
    step, part = int(role.step[overflowed.argmax()]), overflowed.mean()
    evidence = f"Gradients overflowed float16 in {counted(count, 'step')} ({share(part)})"
    if not history.config["precision"]["dynamic"]:
        serious = part > _MANY or history.summary["status"] == "diverged"
        message = f"{evidence}, which were skipped: the fixed loss scale of {figure(scale[0])} is "
        fixes = ["precision.dynamic=true"]
        yield Finding(
            "loss_scale", "warning" if serious else "info", step, f"{message}too high.", fixes
        )
    elif scale.min() <= _COLLAPSED < scale.max():
        message = (
            f"The loss scale collapsed from {figure(scale.max())} to {figure(scale.min())}. "
            f"{evidence}. They are too large for float16 even when hardly scaled, so use a wider "
            "type, or scale the inputs and targets down."
        )
        step = int(role.step[np.argmax(scale <= _COLLAPSED)])
        yield Finding("loss_scale", "warning", step, message, advice.wider_floats(history))
    elif count > _SEARCH and part > _MANY:
        message = f"{evidence}, which were skipped: the loss scale keeps growing back too far."
        longer = 10 * history.config["precision"]["growth_interval"]
        yield Finding(
            "loss_scale", "warning", step, message, [f"precision.growth_interval={longer}"]
        )
    else:
        message = (
            f"{evidence}, which were skipped while the loss scale found its level, "
            f"{figure(scale[-1])}. That is how it should work."
        )
        yield Finding("skipped_steps", "info", step, message)


def non_finite(history: History, role: RoleHistory) -> Iterator[Finding]:
    """Values that weren't finite, for a reason that no loss scale explains."""
    bad = ~role.finite & ~_overflows(role)
    if not bad.any():
        return
    first, policy = int(bad.argmax()), history.config["nonfinite"]["policy"]
    what = "gradient" if np.isfinite(role.loss[first]) else "loss"
    fate = {"skip": "They were skipped", "zero": "The bad entries were zeroed", "stop": ""}[policy]
    message = f"The {what} was not finite at step {role.step[first]:,}" + (
        f" and {bad.sum() - 1:,} more ({share(bad.mean())}). {fate}. " if bad.sum() > 1 else ". "
    )
    fixes = advice.wider_floats(history) if role.scaled[first] else []
    if role.scaled[first]:
        message += "float16 ends at 65,504, so a value in the forward pass may have overflowed."
    elif not role.finite.any():
        message += "No update came before it, so the cause is in the data, the model or the loss."
    else:
        message += "The norm gave no warning, which points to an example, or a log or root of 0."
        fixes = ["nonfinite.policy=skip"] if policy == "stop" else []
    yield Finding("skipped_steps", "warning", int(role.step[first]), message, fixes, dissect=True)


def vetoes(history: History, role: RoleHistory) -> Iterator[Finding]:
    """Sound updates that a transform refused."""
    refused = role.trace["grad/skipped"] * role.finite
    if not refused.any():
        return
    part = refused.sum() / role.trace["grad/updates"].sum()
    serious = part > 5 * _MANY or (refused[-1] and history.summary["status"] == "diverged")
    message = f"A transform skipped {counted(refused.sum(), 'update')} ({share(part)})."
    fixes = []
    if serious:
        high = float(np.quantile(role.norm[role.finite], 0.99))
        message += (
            f" A threshold should leave the usual norms alone, and 99% are below {figure(high)}."
        )
        fixes = [
            advice.setting(f"{role.prefix}transforms.{name}.threshold", 2 * high)
            for name, node in role.config["transforms"].items()
            if node["kind"] == "skip_above" and node["threshold"] < 2 * high
        ]
    step = int(role.step[np.argmax(refused > 0)])
    yield Finding("skipped_steps", "warning" if serious else "info", step, message, fixes)


def _overflows(role: RoleHistory) -> np.ndarray:
    return np.isfinite(role.loss) & ~np.isfinite(role.norm) & role.scaled
