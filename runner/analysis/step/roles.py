"""Each role's gradient in one step: by layer, by loss term and by example."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import tensorflow as tf

from runner.analysis.step.examples import ExampleReport, example_reports
from runner.analysis.step.nonfinite import NonFinite, watch_forward_pass
from runner.analysis.step.probes import (
    GradientCall,
    compiled,
    hooked_step,
    norm_of,
    severity,
    unclipped,
)
from runner.experiment.build import Experiment
from runner.gradients.differentiate import Gradients
from runner.training.loop import Mode

# Each gradient is compiled for itself, which for a step of many would take minutes.
_MOST_COMPILED = 8


@dataclass(frozen=True)
class RoleReport:
    """Of a role's `updates` in the step, the one with the largest norm: number `update`."""

    update: int
    updates: int
    loss: float
    grad_norm: float
    layers: list[dict[str, Any]]
    terms: list[dict[str, Any]]
    nonfinite: NonFinite | None
    examples: list[ExampleReport]
    notes: list[str]


def role_reports(experiment: Experiment, inputs: Any, step: int) -> dict[str, RoleReport | str]:
    """Each role's report on the step after `step` others, or why it has none.

    The step runs eagerly, so that its loops and conditions unfold, and twice: to find each role's
    largest gradient, and to look into that one while the weights are as it found them.
    """
    loop, before = experiment.loop, experiment.loop.state.snapshot()
    taken: dict[str, list[Gradients]] = defaultdict(list)
    seen: Counter[str] = Counter()
    found: dict[str, RoleReport | str] = dict.fromkeys(loop.updaters, "It made no update.")

    def measure(call: GradientCall) -> Gradients:
        if not tf.executing_eagerly():
            found[call.role] = "The task compiles its update itself, so it can't be taken apart."
            return call.gradients()
        plain = not call.differentiate.seeds and call.differentiate.replicas.count == 1
        mode = "eager" if plain and len(taken[call.role]) >= _MOST_COMPILED else loop.mode
        taken[call.role].append(Gradients(**compiled(lambda: vars(call.gradients()), mode)()))
        return taken[call.role][-1]

    def inspect(call: GradientCall) -> Gradients:
        if not tf.executing_eagerly():
            return call.gradients()
        index, each = seen[call.role], taken[call.role]
        seen[call.role] += 1
        if index == largest[call.role]:
            found[call.role] = _report(call, each[index], experiment, index + 1, len(each))
        return each[index]

    for hook in (measure, inspect):
        try:
            hooked_step(loop, hook, inputs, tf.constant(step, tf.int64), applying=True)
        finally:
            loop.state.restore(before)
        largest = {role: np.argmax([_badness(g) for g in each]) for role, each in taken.items()}
    return found


def _badness(gradients: Gradients) -> float:
    finite = all(math.isfinite(term) for term in gradients.terms.values())
    return severity(float(norm_of(unclipped(gradients)))) if finite else math.inf


def _report(
    call: GradientCall, real: Gradients, experiment: Experiment, update: int, updates: int
) -> RoleReport:
    grads, params = unclipped(real), call.differentiate.role.trainable
    losses, cause = watch_forward_pass(call, experiment.loop, real)
    layers = [
        {
            "path": path,
            "grad_norm": float(norm_of({path: grad})),
            "weight_norm": float(norm_of({path: params[path].value})),
        }
        for path in params
        if (grad := grads.get(path)) is not None
    ]
    total, norm = sum(map(float, real.terms.values())), float(norm_of(grads))
    terms = _by_term(call, real, experiment.loop.mode)
    examples, notes = example_reports(call, losses, cause is None, experiment)
    return RoleReport(update, updates, total, norm, layers, terms, cause, examples, notes)


def _by_term(call: GradientCall, real: Gradients, mode: Mode) -> list[dict[str, Any]]:
    differentiate, arguments = call.differentiate, (call.loss, call.batch, call.key)
    if not math.isfinite(_badness(real)):  # An overflow of the scale would hide the true norms.
        differentiate = replace(differentiate, scale=None)

    def norm(name: str) -> tf.Tensor:
        if name not in differentiate.penalties:
            return norm_of(differentiate.part(*arguments, lambda term, _: term == name).grads)
        of_loss = differentiate.part(*arguments, lambda *_: True).grads
        return norm_of(differentiate.penalty(name, of_loss, *arguments)[1])

    norms = dict.fromkeys(real.terms, norm_of(unclipped(real)))
    if len(norms) > 1:
        norms = compiled(lambda: {name: norm(name) for name in real.terms}, mode)()
    return [
        {"name": name, "value": float(value), "grad_norm": float(norms[name])}
        for name, value in real.terms.items()
    ]
