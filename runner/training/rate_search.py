"""`optimizer.learning_rate=auto`: short trials from the first state, judged by training loss."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from runner.errors import ConfigError
from runner.training.callback import Rows
from runner.training.divergence import find_divergence
from runner.training.loop import CompiledLoop
from runner.training.state import host_part

_LEAST_STEPS = 100
_SHORT = 1 / 25  # Of the budget, for each trial of the first round.
_MOST_SHORT = 10
_FIRST, _HIGHEST = -4, 2  # A power is a rate's logarithm, in half decades.
_TIE = 0.05  # Within this share of the lowest loss, the lower rate is the safer one.


def find_rate(
    loop: CompiledLoop, take: Callable[[int, int], tuple[Rows, bool]], steps: int
) -> dict[str, Any]:
    """Return the `rate` for a run of `steps` steps, and its `trials`. The loop is left as it was.

    `take` runs the steps between two numbers. The trials begin where a warm-up ends, so that they
    see the full rate. Together they are no longer than the run.
    """
    if len(loop.updaters) != 1:
        raise ConfigError(
            "optimizer.learning_rate=auto compares losses, which takes a step with one optimizer. "
            "Give a number, or sweep over several."
        )
    if steps < _LEAST_STEPS:
        raise ConfigError(
            f"A run of {steps} steps is too short for optimizer.learning_rate=auto, which needs "
            f"{_LEAST_STEPS}. Give a number, or sweep over several."
        )
    (updater,), first = loop.updaters.values(), loop.state.snapshot()
    start = 0 if host_part(first) else min(updater.warmup, steps)
    trials: list[dict[str, Any]] = []

    def loss_at(power: int, length: int) -> float:
        rate = _rate(power)
        updater.set_rate(rate)
        try:
            loss = _score(*take(start, start + length))
        finally:
            loop.state.restore(first)
        trials.append({"rate": rate, "steps": length, "loss": loss if loss < math.inf else None})
        return loss

    with np.errstate(all="ignore"):
        power = choose(loss_at, min(steps, max(2_000, steps // 4)))
    if power is None:
        raise ConfigError(
            "optimizer.learning_rate=auto found no rate at which the loss stays finite. Give a "
            "number, and ask `runner diagnose` about that run."
        )
    return {"rate": _rate(power), "trials": trials}


def choose(loss_at: Callable[[int, int], float], budget: int) -> int | None:
    """Return the best power, from the losses of trials whose lengths add up to at most `budget`."""
    length = math.ceil(_SHORT * budget)
    short: dict[int, float] = {}

    def loss(power: int) -> float:
        if power not in short and len(short) < _MOST_SHORT:
            short[power] = loss_at(power, length)
        return short.get(power, math.inf)

    best = _FIRST
    while loss(best) == math.inf and len(short) < _MOST_SHORT:
        best -= 3
    for stride in (1, -1):
        while best + stride <= _HIGHEST and loss(best + stride) < loss(best):
            best += stride
    if loss(best) == math.inf:
        return None

    # What is best for a short time is often not for longer, so its neighbours go on with it.
    finalists = (best - 1, best, best + 1 if short.get(best + 1, 0) < math.inf else best - 2)
    length = (budget - len(short) * length) // len(finalists)
    long = {power: loss_at(power, length) for power in sorted(finalists)}
    lowest = min(long.values())
    if lowest == math.inf:
        return min(long) - 1
    return next(power for power, at in long.items() if at <= lowest + _TIE * abs(lowest))


def _rate(power: int) -> float:
    return float(f"{10 ** (power / 2):.0e}")


def _score(rows: Rows, diverged: bool) -> float:
    loss, norm = rows["train/loss"], rows["grad/norm"]
    if diverged or find_divergence(loss, norm, minimises=True, scaled=True, stopped=False):
        return math.inf
    late = np.sort(np.nan_to_num(loss[len(loss) // 2 :], nan=np.inf, posinf=np.inf))
    return float(late[: math.ceil(0.9 * len(late))].mean())  # Without a corrupt batch.
