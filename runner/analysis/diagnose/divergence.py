"""Finds a run that blew up or lost what it had learned, and the step where that began."""

from collections.abc import Iterator

import numpy as np

from runner.analysis.diagnose import advice
from runner.analysis.diagnose.finding import Finding, figure
from runner.analysis.diagnose.history import History, RoleHistory
from runner.analysis.diagnose.series import BLOCK, block_medians, tail

_EARLY = 20  # Trouble within so many updates was there from the start.
_LOOK_BACK = 200
_RISE = 3  # Times the median of the norms before it, from which a norm is no longer calm.
_RUNAWAY = 1e4


def divergence(history: History, role: RoleHistory) -> Iterator[Finding]:
    if not role.finite[0]:
        return  # No update is to blame, so it is for the rules on skipped steps.
    if found := _overflowed(history, role) or _ran_away(role) or _relapsed(history, role):
        yield _finding(role, *found)


def _overflowed(history: History, role: RoleHistory) -> tuple[int, str] | None:
    """It ends in values that aren't finite, and the norm rose on the way there."""
    last = int(np.flatnonzero(role.finite)[-1])
    bad = len(role.step) - 1 - last
    if not (bad >= 10 or (bad and history.summary["status"] == "diverged")):
        return None
    # A gradient that overflows at a sound loss is a matter of the loss scale.
    onset = _onset(role, last)
    if onset > last and (role.scaled[-1] or bad < 10):
        return None
    return onset, f"From step {role.step[last + 1]:,} on, nothing was finite."


def _ran_away(role: RoleHistory) -> tuple[int, str] | None:
    """The norm ends orders of magnitude above where it began, whatever the task."""
    places = np.flatnonzero(role.finite)
    norms = role.norm[places]
    # The first norm alone may be all that was sound, but it may also be nearly 0.
    start = max(norms[0], 0.1)
    if np.median(norms[-BLOCK:]) < _RUNAWAY * start:
        return None
    first = places[np.argmax(norms >= _RUNAWAY * start)]
    return _onset(role, int(first)), f"The norm ended at {figure(norms[-1])}."


def _relapsed(history: History, role: RoleHistory) -> tuple[int, str] | None:
    """The loss shot up, or gave back most of its progress, and stayed there."""
    places = np.flatnonzero(role.finite)
    if not history.minimises or len(places) < 3 * BLOCK:
        return None
    loss = role.loss[places]
    blocks = block_medians(loss)
    start, end = loss[0], float(np.median(tail(blocks)))
    best = int(blocks.argmin())
    gain, noise = start - blocks[best], _noise(blocks)
    if gain > 0.2 * abs(start) and end - blocks[best] > max(0.5 * gain, 6 * noise):
        # The last time that it was still good, and the worst step soon after.
        lost = min(end, start) - blocks[best]
        good = np.flatnonzero(blocks <= blocks[best] + 0.25 * lost)[-1]
        stretch = places[good * BLOCK : (good + 4) * BLOCK]
        peak = stretch[role.norm[stretch].argmax()]
        return _onset(role, int(peak)), (
            f"The loss had come down to {figure(blocks[best])}, and ended at {figure(end)}."
        )
    soared = loss > 10 * abs(start)
    # One bad example lifts one step. Ruined weights lift the steps that follow too.
    lasting = soared[:-1] & (loss[1:] > 2 * abs(start))
    if start > 0 and lasting.any() and end > 0.7 * start:
        peak = places[lasting.argmax()]
        return _onset(role, int(peak)), (
            f"The loss began at {figure(start)}, reached {figure(loss.max())} and ended at "
            f"{figure(end)}."
        )
    return None


def _noise(blocks: np.ndarray) -> float:
    return float(np.median(np.abs(np.diff(blocks))))


def _onset(role: RoleHistory, peak: int) -> int:
    """Going back from `peak`, the first update of the stretch in which the norm wasn't calm."""
    place = peak
    while place > 0:
        before = role.norm[max(place - _LOOK_BACK, 0) : place]
        if role.norm[place] <= _RISE * np.median(before[np.isfinite(before)]):
            break
        place -= 1
    return place + 1


def _finding(role: RoleHistory, onset: int, outcome: str) -> Finding:
    onset = min(onset, len(role.step) - 1)
    step, calm = int(role.step[onset]), role.norm[max(onset - _LOOK_BACK, 0) : onset]
    usual = float(np.median(calm[np.isfinite(calm)]))
    after = role.norm[onset : onset + _LOOK_BACK]
    after = np.where(np.isfinite(after), after, 0)
    peak, top = after.max(), role.step[onset + after.argmax()]
    message = f"Training began to diverge at step {step:,}"
    if peak > _RISE * usual:
        message += f": the gradient norm left its usual {figure(usual)} and reached {figure(peak)}"
        message += f" by step {top:,}" if top != step else ""
    if onset <= _EARLY:
        cause = f"The learning rate of {advice.rate(role):g} was too high from the start."
        fixes, margin = advice.much_lower_rate(role), onset
    else:
        reached, warming = float(role.trace["lr"][onset]), step < role.config["schedule"]["warmup"]
        cause = f"The updates were too large at a learning rate of {figure(reached)}"
        cause += ", which was still warming up." if warming else "."
        # What a warm-up leads to must be below what already failed.
        part = step / role.config["schedule"]["warmup"] if warming else 1
        fixes = advice.scaled_rate(role, part / 3) + advice.limit_norm(role, usual)
        margin = min(onset, max(_EARLY, onset // 10))
    sound = int(role.step[onset - margin]) - 1
    return Finding(
        "divergence",
        "warning",
        step,
        f"{message}. {outcome} {cause}",
        fixes,
        dissect=True,
        fork_from=max(sound // 10 * 10, int(role.step[0]) - 1),
    )
