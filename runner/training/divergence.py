"""Whether training blew up or lost what it had learned, and where that began.

These are functions of one role's loss and gradient norm at each update. Each `Divergence` is found
only where the trouble lasts to the last update.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from runner.terminal import rounded
from runner.training.series import BLOCK, block_medians, level, tail

Trace = Mapping[str, np.ndarray]

LOOK_BACK = 200
RISE = 3  # Times the median of the norms before it, from which a norm is no longer calm.
CALM = 5  # Updates without trouble, after which one leap is not the rate's doing.
SPIKE = 30  # Times the level around it.
_RUNAWAY = 1e4
_PEAK = 10  # Times the level of the norm before a relapse or after it, which makes it a blow-up.


class Divergence(NamedTuple):
    """`onset` is the index of the first update that went wrong. `outcome` is a sentence.

    Unless it `blew_up`, it is only a setback, such as harder data also brings.
    """

    onset: int
    outcome: str
    blew_up: bool = True


def lasting_updates(trace: Trace, suffix: str, rescues: Sequence[Mapping[str, Any]]) -> Trace:
    """A role's columns without its suffix, at the steps whose updates no rescue has undone."""
    steps, lasting = trace["step"], trace[f"grad/updates{suffix}"] > 0
    for rescue in rescues:
        lasting &= (steps <= rescue["from_step"]) | (steps > rescue["step"])
    own = {k.removesuffix(suffix): v for k, v in trace.items() if k.endswith(suffix) or k == "step"}
    return own if lasting.all() else {name: values[lasting] for name, values in own.items()}


def judge(
    trace: Trace, minimises: bool, *, stopped: bool, after: int = 0, final_loss: float | None = None
) -> Divergence | None:
    """The verdict on a role's `lasting_updates`, for a run's status and for `diagnose` alike.

    The last of several fits began `after` that step. `final_loss` is the validation loss of the
    weights that training ended with.
    """
    loss, norm = trace["train/loss"], trace["grad/norm"]
    scaled = np.isfinite(trace.get("loss_scale", loss[:0])[-1:]).any()
    options = {"minimises": minimises, "scaled": bool(scaled), "stopped": stopped}
    found = find_divergence(loss, norm, **options)
    if not found or stopped:
        return found and found._replace(blew_up=True)
    # Weights that have half of the first loss, or less, aren't ruined, whatever the trace says.
    start = loss[np.isfinite(loss)][0]
    if minimises and final_loss is not None and final_loss < start - abs(start) / 2:
        return found._replace(blew_up=False)
    # A later fit may have harder data, so the trouble must also show in its own steps.
    if found.blew_up and (first := int(np.sum(trace["step"] <= after))):
        own = find_divergence(loss[first:], norm[first:], **options)
        return own._replace(onset=first + own.onset) if own else found._replace(blew_up=False)
    return found


def find_divergence(
    loss: np.ndarray, norm: np.ndarray, *, minimises: bool, scaled: bool, stopped: bool
) -> Divergence | None:
    """The first sign that applies.

    `minimises` says that the loss should fall, `scaled` that there is a loss scale, and `stopped`
    that training was ended for its trouble.
    """
    finite = np.flatnonzero(np.isfinite(loss) & np.isfinite(norm))
    # If the guard stopped a run whose first loss wasn't finite either, no update is to blame.
    if not len(finite) or (stopped and finite[0] and not (scaled and np.isfinite(loss[0]))):
        return None
    first, bad = finite[0], len(loss) - 1 - finite[-1]
    if bad >= 10 or (bad and stopped):
        began = first + onset(norm[first:], finite[-1] - first)
        # With no rise in the norm, it is a matter of the loss scale or of one batch.
        if began <= finite[-1] or not (scaled or bad < 10):
            return Divergence(began, f"Nothing was finite in the last {bad:,} of its updates.")
    found = _ran_away(norm[finite])
    if not found and minimises and len(finite) >= 3 * BLOCK:
        found = _relapsed(loss[finite], norm[finite]) or _soared(loss[finite], norm[finite])
    if not found:
        return None
    began = first + onset(norm[first:], finite[found.onset] - first)
    return found._replace(onset=min(began, len(loss) - 1))


def find_spikes(norm: np.ndarray, stands_out: float = 3) -> np.ndarray:
    """The places of finite norms far above those around them.

    Once the loss is near 0, one hard example dwarfs its neighbours and does no harm. So a spike
    must also be `stands_out` times the highest level that the run ever had.
    """
    usual = level(norm)
    return np.flatnonzero((norm > SPIKE * usual) & (norm > stands_out * usual.max()))


def onset(norm: np.ndarray, peak: int) -> int:
    """Going back from `peak`, the first update of the stretch in which the norm wasn't calm."""
    place = int(peak)
    while place > 0 and not norm[place] <= RISE * usual_norm(norm, place):
        place -= 1
    return place + 1


def usual_norm(norm: np.ndarray, place: int) -> float:
    """The median of the finite norms shortly before an update."""
    before = norm[max(place - LOOK_BACK, 0) : place]
    return float(np.median(before[np.isfinite(before)]))


def _ran_away(norm: np.ndarray) -> Divergence | None:
    """The norm ends orders of magnitude above where it began, whatever the task."""
    # The first norm alone may be all that was sound, but it may also be nearly 0.
    limit = _RUNAWAY * max(norm[0], 0.1)
    if np.median(norm[-BLOCK:]) < limit:
        return None
    return Divergence(int(np.argmax(norm >= limit)), f"The norm ended at {rounded(norm[-1])}.")


def _relapsed(loss: np.ndarray, norm: np.ndarray) -> Divergence | None:
    """The loss gave back most of its progress."""
    blocks = block_medians(loss)
    start, lowest, end = loss[0], blocks.min(), float(np.median(tail(blocks)))
    gain, noise = start - lowest, float(np.median(np.abs(np.diff(blocks))))
    if gain <= 0.2 * abs(start) or end - lowest <= max(0.5 * gain, 6 * noise):
        return None
    # The last time that it was still good, and the worst step soon after.
    good = BLOCK * np.flatnonzero(blocks <= lowest + 0.25 * (min(end, start) - lowest))[-1]
    peak = good + norm[good : good + 4 * BLOCK].argmax()
    outcome = f"The loss had come down to {rounded(lowest)}, and ended at {rounded(end)}."
    calm = min(level(norm[: max(good, 1)]).max(), np.median(norm[-BLOCK:]))
    return Divergence(int(peak), outcome, bool(norm[good:].max() > _PEAK * calm))


def _soared(loss: np.ndarray, norm: np.ndarray) -> Divergence | None:
    """The loss shot up, and never came far below where it began."""
    start, end = loss[0], float(np.median(tail(block_medians(loss))))
    # A first loss that later batches come near may be luck, so theirs are the measure too.
    late = tail(loss, 0.5)
    usual = max(start, np.quantile(late, 0.9)) if late.min() < 3 * start else start
    # A smaller leap is enough if most of the gradient has gone since, as it does when units die.
    leap = 5 if np.quantile(tail(norm, 0.5), 0.9) < norm[0] / 2 else 10
    # One bad example lifts one step. Ruined weights lift the steps that follow too.
    lasting = (loss[:-1] > leap * usual) & (loss[1:] > 2 * usual)
    if start <= 0 or not lasting.any() or end <= 0.7 * start:
        return None
    return Divergence(
        int(lasting.argmax()),
        f"The loss began at {rounded(start)}, reached {rounded(loss.max())} and ended at "
        f"{rounded(end)}.",
    )
