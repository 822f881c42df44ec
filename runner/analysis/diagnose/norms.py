"""The gradient norm: its distribution, its spikes, and what a clip made of it."""

from typing import Any, TypedDict

import numpy as np

from runner.analysis.diagnose import advice
from runner.analysis.diagnose.finding import Finding
from runner.analysis.diagnose.history import History, RoleHistory
from runner.analysis.wording import counted, percent, times
from runner.terminal import rounded
from runner.training.divergence import SPIKE, find_spikes
from runner.training.series import BLOCK, level, round_number

_QUANTILES = {"min": 0, "10%": 0.1, "median": 0.5, "90%": 0.9, "99%": 0.99, "max": 1}
_FITTED = 1e-4  # Of the norm that a model learned with: below this, it fits every example.
_NEARLY_ALL = 0.95
# Its step is proportional to the gradient. The others divide the gradient's scale out again.
_PROPORTIONAL = "keras.optimizers.SGD"


class Distribution(TypedDict):
    """Of a role's finite norms. Each `threshold` has the share `clipped`, and may be `in_use`."""

    quantiles: dict[str, float]
    thresholds: list[dict[str, Any]]


def distribution(role: RoleHistory) -> Distribution | None:
    """With thresholds around the usual norms, but none far below those that it learned with."""
    if not len(norms := role.norm[np.isfinite(role.norm)]):
        return None
    _, *inner, _ = quantiles = np.quantile(norms, list(_QUANTILES.values())).tolist()
    near = [*inner, *(inner[1] * factor for factor in (0.5, 2, 5)), role.learning_norm]
    limits = {round_number(value) for value in near if value > role.learning_norm / 20}
    thresholds = [
        {"threshold": at, "clipped": float(np.mean(norms > at)), "in_use": at == role.threshold}
        for at in sorted(limits | ({role.threshold} if role.threshold else set()))
    ]
    return {"quantiles": dict(zip(_QUANTILES, quantiles, strict=True)), "thresholds": thresholds}


def spikes(history: History, role: RoleHistory) -> Finding | None:
    """Single norms far above those around them."""
    norms, steps = role.norm[role.finite], role.step[role.finite]
    if len(norms) < 2 * BLOCK:
        return None
    usual, found = level(norms), find_spikes(norms)
    if not len(found) or not usual.max():
        return None
    top = found[norms[found].argmax()]
    step, around = int(steps[top]), usual[top] or usual.max()
    message = (
        f"The gradient norm spiked to {rounded(norms[top])} at step {step:,}, "
        f"{times(norms[top] / around)} the {rounded(around)} around it."
    )
    if len(found) > 1:
        gap = counted(np.diff(steps[found]).mean(), "step")
        message += f" There were {len(found):,} such spikes, about one in {gap}."
    passed = (role.trace["grad/norm_clipped"] * (role.trace["grad/skipped"] == 0))[role.finite]
    fixes, serious = [], False
    if np.all(passed[found] <= SPIKE / 3 * usual[found]):
        message += " The chain held them back."
    elif role.clips_itself:
        message += " The optimizer's own clip comes after this measure, and limits them."
    elif history.minimises and usual[: found[0] + 1].min() < _FITTED * role.learning_norm:
        message += " The model had fitted its data before, so the run is longer than it needs."
    else:
        # Rewards and an adversary's moves come in bursts.
        fixes, serious = advice.limit_norm(role, 2 * np.median(usual[found])), history.minimises
        if len(found) > 2 and serious:
            message += " If that is once an epoch, one example is the likely cause."
    return Finding("spike", message, fixes, step, serious, replay=True)


def clipping(history: History, role: RoleHistory) -> Finding | None:
    """A clip that never fired, or nearly always."""
    norms, applied = role.norm[role.finite], role.applied.sum()
    if not role.clips or role.sizes_own_steps or applied < BLOCK or not len(norms):
        return None
    if (part := role.trace["grad/clipped"].sum() / applied) == 0:
        message = f"The clip never fired. The largest gradient norm was {rounded(norms.max())}."
        fixes = advice.limit_norm(role, float(np.quantile(norms, 0.99))) if role.threshold else []
        return Finding("clip_never", message, fixes, serious=False)
    # A percentile clip is meant to fire on most steps.
    if not (part >= _NEARLY_ALL and any("threshold" in node for node in role.clips.values())):
        return None
    before, after = np.median(norms), np.median(role.trace["grad/norm_clipped"][role.finite])
    shrink, optimizer = float(before / max(after, 1e-30)), role.config["optimizer"]
    serious = shrink >= 20 and history.minimises
    effect = f"{optimizer['kind']} makes up for much of that, but all gradients now count the same."
    if optimizer["_target_"] == _PROPORTIONAL:
        serious = shrink >= 5
        effect = f"So it sets the size of every step, as a rate {times(shrink)} lower would."
    message = (
        f"The clip fired on {percent(part)} of updates, and cut the median norm from "
        f"{rounded(before)} to {rounded(after)}. {effect}"
    )
    return Finding("clip_always", message, _looser(role, norms, shrink), serious=serious)


def _looser(role: RoleHistory, norms: np.ndarray, shrink: float) -> list[str]:
    fixes = []
    for key, node in role.clips.items():
        if "threshold" in node:
            by_norm = node["kind"] in ("global_norm", "norm")
            higher = np.quantile(norms, 0.9) if by_norm else 3 * shrink * node["threshold"]
            higher = round_number(max(2 * node["threshold"], float(higher)))
            fixes.append(advice.setting(f"{role.prefix}{key}.threshold", higher))
        if node["kind"] == "value":
            fixes += [
                f"{role.prefix}{key}.{end}=null" for end in ("min", "max") if node[end] is not None
            ]
    return fixes
