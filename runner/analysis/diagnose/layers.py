"""Layers whose gradients vanish or explode, or whose updates don't suit their weights."""

from collections.abc import Iterator

import numpy as np

from runner.analysis.diagnose import advice
from runner.analysis.diagnose.finding import Finding, figure, share, times
from runner.analysis.diagnose.history import History, RoleHistory
from runner.errors import listed

_APART = 1e3  # Between the gradients of the first layers and the last.
_LARGE, _SMALL = 0.1, 1e-5  # A healthy update is near 1e-3 of the weights.
_LEAST_WINDOWS = 3
_SATURATING = ("sigmoid", "hard_sigmoid", "tanh", "softsign", "softplus")


def gradient_flow(history: History, role: RoleHistory) -> Iterator[Finding]:
    layers = role.layers
    if len(layers.paths) < 2 or len(layers.step) < _LEAST_WINDOWS:
        return
    # A variable that the loss never reaches was named when the run began.
    reached = np.flatnonzero((layers.grad_norm > 0).any(axis=1))
    late = layers.grad_norm[:, -_LEAST_WINDOWS:]
    dead = reached[~late[reached].any(axis=1)] if len(reached) else np.arange(len(late))
    # With a hinge, a solved task has no gradient either.
    if len(dead) > len(reached) / 2 and np.median(role.norm[-20:]) > 0:
        alive = np.flatnonzero(layers.grad_norm[dead].any(axis=0))
        step = int(layers.step[alive[-1] + 1 if len(alive) else 0])
        message = (
            f"From step {step:,} on, no gradient reached "
            f"{listed((layers.paths[row] for row in dead), 3)}. Units that are off for every "
            "example pass none back, and large steps are what usually turns them off."
        )
        yield Finding("dead_layers", "warning", step, message, advice.much_lower_rate(role))
    elif len(reached) >= 3:
        yield from _imbalance(history, role, reached)


def _imbalance(history: History, role: RoleHistory, reached: np.ndarray) -> Iterator[Finding]:
    layers = role.layers
    # The start is enough: an adaptive optimizer may dig itself out, but has lost that time.
    early = layers.grad_norm[reached, : max(_LEAST_WINDOWS, len(layers.step) // 10)]
    typical = np.maximum(np.median(early, axis=1), 1e-45)
    first, last = typical[0], typical[-1]
    names = layers.paths[reached[0]], layers.paths[reached[-1]]
    evidence = f"{names[0]} got a norm of {figure(first)}, and {names[1]} {figure(last)}"
    # Layer by layer, which one oddly scaled layer is not.
    trend = np.mean(np.diff(typical) > 0)
    step = int(layers.step[0])
    if last > _APART * first and trend > 0.6:
        message = f"Gradients vanish on the way back, by {times(last / first)}: {evidence}."
        fixes = []
        if (activation := advice.model_option(history, "activation")) in _SATURATING:
            message += f" Each {activation} layer shrinks them."
            fixes = ["model.activation=relu"]
        elif advice.model_option(history, "batch_norm") is False:
            fixes = ["model.batch_norm=true"]
        else:
            message += " Normalisation layers or skip connections would carry them further."
        yield Finding("vanishing_gradients", "warning", step, message, fixes)
    elif first > _APART * last and trend < 0.4:
        message = (
            f"Gradients explode on the way back, by {times(first / last)}: {evidence}. Fewer "
            "layers, smaller initial weights or skip connections would cure that. A clip for "
            "each tensor evens it out."
        )
        key = f"{role.prefix}transforms.even"
        fixes = [f"{key}=norm", advice.setting(f"{key}.threshold", last)]
        yield Finding("exploding_gradients", "warning", step, message, fixes)


def update_size(history: History, role: RoleHistory) -> Iterator[Finding]:
    layers = role.layers
    if len(layers.step) < _LEAST_WINDOWS or role.sizes_own_steps:
        return
    typical = np.median(layers.update_ratio, axis=1)
    top = int(typical.argmax())
    # A rate that decays, or a run that has converged, ends in small updates.
    briskest = np.quantile(layers.update_ratio[top], 0.9)
    if typical[top] > _LARGE:
        message = (
            f"A typical update changes {layers.paths[top]} by {share(min(typical[top], 9))} of "
            "its norm, where about 0.1% is usual. The learning rate is too high for it."
        )
        yield Finding("updates_too_large", "warning", None, message, advice.much_lower_rate(role))
    elif briskest < _SMALL and briskest * len(role.step) < 0.1 and layers.grad_norm.any():
        message = (
            f"No layer's update is more than about {figure(briskest)} of its norm, where 0.001 "
            "is usual. At this rate the weights hardly move."
        )
        yield Finding("updates_too_small", "warning", None, message, advice.much_higher_rate(role))
