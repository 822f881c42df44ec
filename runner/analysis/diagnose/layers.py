"""Layers whose gradients vanish or explode, or whose updates don't suit their weights."""

import numpy as np

from runner.analysis.diagnose import advice
from runner.analysis.diagnose.finding import Finding
from runner.analysis.diagnose.history import History, RoleHistory
from runner.analysis.wording import percent, times
from runner.errors import listed
from runner.terminal import rounded
from runner.training.series import tail

_APART = 1e3  # Between the gradients of the first layers and the last.
_LARGE, _SMALL = 0.1, 1e-5  # A healthy update is near 1e-3 of the weights.
_LEAST_WINDOWS = 3
_SATURATING = ("sigmoid", "hard_sigmoid", "tanh", "softsign", "softplus")


def dead_layers(history: History, role: RoleHistory) -> Finding | None:
    """Most weight matrices end with a gradient of exactly 0."""
    paths, steps, norms, _ = role.layers
    if len(paths) < 2 or len(steps) < _LEAST_WINDOWS:
        return None
    # A variable that the loss never reaches was named when the run began.
    reached = norms.any(axis=1) | ~norms.any()
    dead = reached & ~norms[:, -_LEAST_WINDOWS:].any(axis=1)
    # With a hinge, a solved task has no gradient either.
    if dead.sum() <= reached.sum() / 2 or not np.median(role.norm[-20:]) > 0:
        return None
    step = int(steps[np.flatnonzero(norms[dead].any(axis=0)).max(initial=-1) + 1])
    message = (
        f"From step {step:,} on, no gradient reached {listed(np.array(paths)[dead], 3)}. Units "
        "that are off for every example pass none back, and large steps usually turn them off."
    )
    return Finding("dead_layers", message, advice.much_lower_rate(role), step)


def uneven_gradients(history: History, role: RoleHistory) -> Finding | None:
    """Gradients shrink or grow by orders of magnitude from the last layer to the first."""
    paths, steps, norms, _ = role.layers
    if len(reached := np.flatnonzero(norms.any(axis=1))) < 3 or len(steps) < _LEAST_WINDOWS:
        return None
    # The start is enough: an adaptive optimizer may dig itself out, but has lost that time.
    early = norms[reached, : max(_LEAST_WINDOWS, len(steps) // 10)]
    first, *_, last = typical = np.maximum(np.median(early, axis=1), 1e-45)
    evidence = (
        f"on the way back, by {times(max(first / last, last / first))}: {paths[reached[0]]} got a "
        f"norm of {rounded(first)}, and {paths[reached[-1]]} {rounded(last)}."
    )
    # Layer by layer, which one oddly scaled layer is not.
    trend, step = np.mean(np.diff(typical) > 0), int(steps[0])
    if last > _APART * first and trend > 0.6:
        cure, fixes = "Normalisation layers or skip connections would carry them further.", []
        if (activation := advice.model_option(role, "activation")) in _SATURATING:
            cure, fixes = f"Each {activation} layer shrinks them.", ["model.activation=relu"]
        elif advice.model_option(role, "batch_norm") is False:
            fixes = ["model.batch_norm=true"]
        return Finding("vanishing_gradients", f"Gradients vanish {evidence} {cure}", fixes, step)
    if first > _APART * last and trend < 0.4:
        message = (
            f"Gradients explode {evidence} Fewer layers, smaller initial weights or skip "
            "connections would cure that. A clip for each tensor evens it out."
        )
        key = f"{role.prefix}transforms.even"
        fixes = [f"{key}=norm", advice.setting(f"{key}.threshold", last)]
        return Finding("exploding_gradients", message, fixes, step)
    return None


def update_size(history: History, role: RoleHistory) -> Finding | None:
    """Updates are far too large or too small for the weights that they change."""
    paths, steps, norms, ratios = role.layers
    if len(steps) < _LEAST_WINDOWS or role.sizes_own_steps:
        return None
    typical = np.median(ratios, axis=1)
    if typical[top := int(typical.argmax())] > _LARGE:
        message = (
            f"A typical update changes {paths[top]} by {percent(min(typical[top], 9))} of its "
            "norm, where about 0.1% is usual. The learning rate is too high for it."
        )
        return Finding("updates_too_large", message, advice.much_lower_rate(role))
    # A rate that decays, or a run that has converged, ends in small updates.
    briskest, loss = np.quantile(ratios[top], 0.9), history.trace[f"train/loss{role.suffix}"]
    converged = history.minimises and np.median(tail(loss)) < np.median(loss[:5]) / 10
    if briskest < min(_SMALL, 0.1 / len(role.step)) and norms.any() and not converged:
        message = (
            f"No layer's update is more than about {rounded(briskest)} of its norm, where 0.001 "
            "is usual. At this rate the weights hardly move."
        )
        return Finding("updates_too_small", message, advice.much_higher_rate(role))
    return None
