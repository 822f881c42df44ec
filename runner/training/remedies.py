"""What went wrong in a role's updates, and the limits that may prevent it, mildest first."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from runner.terminal import rounded
from runner.training.callback import Rows
from runner.training.divergence import CALM, SPIKE, find_divergence, find_spikes, onset, usual_norm
from runner.training.series import BLOCK, block_medians, learning_norm, level

Change = dict[str, float]  # New values of a role's limits. Infinity lifts one.

_COLUMNS = ("step", "train/loss", "grad/norm", "grad/norm_clipped", "lr")
_KEPT = 5_000
_GROSS = 10  # Times the highest level of the loss or the norm, which only a bad batch reaches.
_HUGE = 1e3  # Times their first values and their medians.
# The trouble that each limit is for, and what setting it does.
_LIMITS = {
    "skip": ("a bad batch", "skipped updates whose norm is above {}"),
    "patience": ("batches that were not finite", "passed over up to {} of those in a row"),
    "clip": ("an exploding gradient", "clipped the global norm at {}"),
    "rate": ("a rate that was too high", "capped the learning rate at {}"),
    "loss_scale": ("overflow in float16", "lowered the loss scale to {}"),
}


class Updates(NamedTuple):
    """A role's first few updates and its recent ones, but for those that a transform vetoed."""

    step: np.ndarray
    loss: np.ndarray
    norm: np.ndarray
    clipped_norm: np.ndarray
    rate: np.ndarray

    @classmethod
    def none(cls) -> Self:
        """Return those of a role that has yet to train."""
        return cls(*np.zeros((len(_COLUMNS), 0)))

    def extended(self, rows: Rows, suffix: str) -> Self:
        """Return these and the role's updates in some rows of the trace."""
        if f"grad/norm{suffix}" not in rows:
            return self
        new = np.array([rows.get(name + suffix, rows["step"]) for name in _COLUMNS], np.float64)
        updates = rows[f"grad/updates{suffix}"]
        is_vetoed = (rows[f"grad/skipped{suffix}"] >= updates) & np.isfinite(new[1] + new[2])
        table = np.hstack([self, new[:, (updates > 0) & ~is_vetoed]])
        return type(self)(*np.delete(table, np.s_[BLOCK:-_KEPT], axis=1))

    def where(self, chosen: np.ndarray) -> Self:
        """Return the updates that a mask picks."""
        return type(self)(*(column[chosen] for column in self))

    def finite(self) -> Self:
        """Return the updates that the guard had no reason to skip."""
        return self.where(np.isfinite(self.loss + self.norm))

    def recent_loss(self) -> float:
        """Return the median of the last two blocks, or infinity if there are none."""
        loss = self.finite().loss
        return float(np.median(loss[-2 * BLOCK :])) if len(loss) else np.inf

    def is_calm(self, *, minimises: bool) -> bool:
        """Return whether the latest updates are as good as any so far."""
        _, loss, norm, *_ = self.finite()
        if len(loss) < 3 * BLOCK or not np.isfinite(self.loss[-1] + self.norm[-1]):
            return False
        blocks, norms = block_medians(loss), block_medians(norm)
        slack = max(0.1 * (blocks[0] - blocks.min()), 3 * np.median(np.abs(np.diff(blocks))))
        is_low = blocks[-1] <= blocks.min() + slack or not minimises
        return bool(is_low and norms[-1] <= _GROSS * max(norms[0], np.median(norms)))

    def divergence(self, *, minimises: bool, stopped: bool) -> tuple[float, bool] | None:
        """Return a divergence's first step, and `blew_up`. Until it `stopped`, the guard copes."""
        own = self if stopped else self.finite()
        found = find_divergence(
            own.loss, own.norm, minimises=minimises, scaled=False, stopped=stopped
        )
        return (own.step[found.onset], found.blew_up) if found else None

    def gross_spike(self, after: int) -> float | None:
        """Return where the first later spike began at which the loss was far above its start."""
        step, loss, _, norm, _ = self.finite()
        # The second test only spares the slower ones below.
        if len(step) < 3 * BLOCK or loss.max() <= _GROSS * np.abs(loss[:BLOCK]).min():
            return None
        spikes = find_spikes(norm, _GROSS)
        spikes = spikes[loss[spikes] > _GROSS * np.abs(level(loss)).max(initial=abs(loss[0]))]
        # One that lasts for a while sets the highest level itself.
        huge = (np.abs(x) > _HUGE * max(abs(x[0]), np.median(np.abs(x))) for x in (loss, norm))
        found = np.union1d(spikes, np.flatnonzero(np.logical_and(*huge)))
        found = found[step[found] > after]
        return step[min(onset(norm, found[0]), found[0])] if len(found) else None


def remedies(
    updates: Updates, began: float, limits: Change, guard: Change, *, tested: bool
) -> list[Change]:
    """Return the changes to try for trouble from step `began` on, the likeliest first.

    `limits` are the changes so far. `guard` has the guard's `patience`, and any fixed
    `loss_scale`. If the changes won't be `tested`, only the first counts.
    """
    step, loss, norm, _, rate = updates
    at, before = int(np.searchsorted(step, began)), updates.where(step < began).finite()
    is_overflow = at < len(step) and np.isfinite(loss[at]) and not np.isfinite(norm[at])
    if is_overflow and (scale := guard.get("loss_scale", 1)) > 1:
        return [{"loss_scale": _short(max(scale / 16**i, 1))} for i in range(1, 7)]
    passing = [] if "patience" in limits else [{"patience": max(10 * guard["patience"], 1_000)}]
    if not len(before.step):
        return passing

    usual, earlier = usual_norm(before.norm, len(before.norm)), np.median(before.rate[-BLOCK:])
    latest = rate[min(at, len(rate) - 1)]
    cap = min(latest / 3, earlier or np.inf)
    lower = [{"rate": _short(cap / 10 ** (i / 2))} for i in range(8)]
    clip = _short(max(2 * usual, learning_norm(before.loss, before.norm)))
    clipping = [{"clip": clip}] if limits.get("clip", np.inf) > 2 * clip else []
    if at == len(step):  # Every later update was vetoed, so it was no matter of a few batches.
        return [{"skip": np.inf} | change for change in clipping + lower if "skip" in limits]
    if len(before.step) < CALM:  # With no good steps to go by, an untested rate must fall far.
        return [*[{"clip": 1.0}] * ("clip" not in limits), *lower] if tested else lower[2:]

    gross = np.flatnonzero(loss[at:] > _GROSS * abs(before.recent_loss()))
    spike = norm[at + gross[0]] if len(gross) else np.inf
    skip = _short(min(spike / 2, _GROSS / 2 * level(before.norm).max()))
    skipping = [{"skip": skip}] if limits.get("skip", np.inf) > spike else []
    if latest > 2 * earlier or norm[at] <= SPIKE * usual:
        return lower + skipping
    if not np.isfinite(loss[at] + norm[at]):
        return lower[:1] + passing + lower[1:] if tested else passing + lower
    return (skipping if 0 in gross else []) + clipping + lower


def in_words(change: Change) -> dict[str, str]:
    """Return the `cause` that a change cures, and the `change`, as in a summary's `rescues`."""
    name, value = next(pair for pair in change.items() if pair[1] < np.inf)
    return {"cause": _LIMITS[name][0], "change": _LIMITS[name][1].format(rounded(value))}


def described(rescue: Mapping[str, Any]) -> str:
    """Return an entry of a summary's `rescues` as a sentence."""
    then = "took those steps again" if rescue["retrained"] else "went on with the next batch"
    return (
        f"Rescued at step {rescue['step']:,} from {rescue['cause']} at step {rescue['onset']:,}: "
        f"went back to step {rescue['from_step']:,}, {rescue['change']}, and {then}."
    )


def _short(value: float) -> float:
    return float(f"{value:.2g}")
