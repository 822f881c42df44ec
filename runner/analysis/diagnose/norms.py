"""The gradient norm: its distribution, its spikes, and what a clip made of it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from runner.analysis.diagnose import advice
from runner.analysis.diagnose.finding import Finding, counted, figure, share, times
from runner.analysis.diagnose.history import History, RoleHistory
from runner.analysis.diagnose.series import BLOCK, level, round_number

_QUANTILES = {"min": 0, "10%": 0.1, "median": 0.5, "90%": 0.9, "99%": 0.99, "max": 1}
_SPIKE = 30  # Times the level around it.
_STANDS_OUT = 3  # Times the highest level that the run ever had.
_NEARLY_ALL = 0.95
# Their step is proportional to the gradient. The others divide its scale out again.
_PROPORTIONAL = "keras.optimizers.SGD"


@dataclass(frozen=True)
class Distribution:
    """Of a role's finite norms. `clipped` has the share of them above each of some thresholds."""

    quantiles: dict[str, float]
    clipped: dict[float, float]
    threshold: float | None

    @classmethod
    def of(cls, role: RoleHistory) -> Self | None:
        norms = np.sort(role.norm[np.isfinite(role.norm)])
        if not len(norms):
            return None
        quantiles = np.quantile(norms, list(_QUANTILES.values())).tolist()
        near = {round_number(value) for value in quantiles[1:-1] if value > 0}
        near |= {round_number(quantiles[2] * factor) for factor in (0.5, 2, 5) if quantiles[2] > 0}
        limits = sorted(near | ({role.threshold} if role.threshold else set()))
        above = 1 - np.searchsorted(norms, limits, side="right") / len(norms)
        return cls(
            dict(zip(_QUANTILES, quantiles, strict=True)),
            dict(zip(limits, above.tolist(), strict=True)),
            role.threshold,
        )

    def to_json(self) -> dict[str, Any]:
        thresholds = [
            {"threshold": limit, "clipped": part, "in_use": limit == self.threshold}
            for limit, part in self.clipped.items()
        ]
        return {"quantiles": self.quantiles, "thresholds": thresholds}


def spikes(history: History, role: RoleHistory) -> Iterator[Finding]:
    places = np.flatnonzero(role.finite)
    if len(places) < 2 * BLOCK:
        return
    norms = role.norm[places]
    usual = level(norms)
    # Once the loss is near 0, one hard example dwarfs its neighbours and does no harm.
    found = np.flatnonzero((norms > _SPIKE * usual) & (norms > _STANDS_OUT * usual.max()))
    if not len(found) or not usual.max():
        return
    top = found[norms[found].argmax()]
    step, around = int(role.step[places[top]]), usual[top] or usual.max()
    message = (
        f"The gradient norm spiked to {figure(norms[top])} at step {step:,}, "
        f"{times(norms[top] / around)} the {figure(around)} around it."
    )
    if len(found) > 1:
        gap = np.diff(role.step[places[found]]).mean()
        message += f" There were {len(found):,} such spikes, about one in {counted(gap, 'step')}."
    if len(found) > 2 and history.minimises:
        message += " If that is once an epoch, one example is the likely cause."
    passed = role.trace["grad/norm_clipped"] * (role.trace["grad/skipped"] == 0)
    contained = np.all(passed[places[found]] <= _SPIKE / 3 * usual[found])
    fixes = [] if contained else advice.limit_norm(role, 2 * float(np.median(usual[found])))
    message += " The chain held them back." if contained else ""
    # Rewards and an adversary's moves come in bursts.
    serious = history.minimises and not contained
    yield Finding("spike", "warning" if serious else "info", step, message, fixes, dissect=True)


def clipping(history: History, role: RoleHistory) -> Iterator[Finding]:
    applied = (role.trace["grad/updates"] - role.trace["grad/skipped"]).sum()
    if not role.clips or role.sizes_own_steps or applied < BLOCK or not role.finite.any():
        return
    part, norms = role.trace["grad/clipped"].sum() / applied, role.norm[role.finite]
    if part == 0:
        message = f"The clip never fired. The largest gradient norm was {figure(norms.max())}."
        fixes = advice.limit_norm(role, float(np.quantile(norms, 0.99))) if role.threshold else []
        yield Finding("clip_never", "info", None, message, fixes)
    # A percentile clip is meant to fire on most steps.
    elif part >= _NEARLY_ALL and any("threshold" in node for node in role.clips.values()):
        yield _too_tight(history, role, part, norms)


def _too_tight(history: History, role: RoleHistory, part: float, norms: np.ndarray) -> Finding:
    before, after = np.median(norms), np.median(role.trace["grad/norm_clipped"][role.finite])
    shrink = float(before / max(after, 1e-30))
    message = (
        f"The clip fired on {share(part)} of updates, and cut the median norm from "
        f"{figure(before)} to {figure(after)}."
    )
    optimizer = role.config["optimizer"]
    if optimizer["_target_"] == _PROPORTIONAL:
        serious = shrink >= 5
        message += f" So it sets the size of every step, as a rate {times(shrink)} lower would."
    else:
        serious = shrink >= 20 and history.minimises
        message += (
            f" {optimizer['kind']} makes up for much of that, but large and small gradients now "
            "count the same."
        )
    fixes = []
    for key, node in role.clips.items():
        if "threshold" in node:
            by_norm = node["kind"] in ("global_norm", "norm")
            higher = np.quantile(norms, 0.9) if by_norm else 3 * shrink * node["threshold"]
            higher = round_number(max(2 * node["threshold"], float(higher)))
            fixes.append(advice.setting(f"{role.prefix}{key}.threshold", higher))
        bounds = [
            end for end in ("min", "max") if node["kind"] == "value" and node[end] is not None
        ]
        fixes += [f"{role.prefix}{key}.{end}=null" for end in bounds]
    return Finding("clip_always", "warning" if serious else "info", None, message, fixes)
