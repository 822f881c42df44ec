"""Takes one step apart, role by role: its gradient by layer, by loss term and by example."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import tensorflow as tf

from runner.analysis.step import examples, nonfinite
from runner.analysis.step.examples import Example
from runner.analysis.step.nonfinite import NonFinite
from runner.analysis.step.probes import Answer, Call, compiled, norm_of, probes, severity, unclipped
from runner.experiment.build import Experiment
from runner.gradients.differentiate import Gradients
from runner.gradients.random import key_for
from runner.training.loop import Mode

# Each gradient is compiled for itself, which for a step of many would take minutes.
_MOST_COMPILED = 8


@dataclass
class Anatomy:
    """Of a role's `updates` in the step, the one with the largest norm: number `update`."""

    update: int
    updates: int
    loss: float
    grad_norm: float
    layers: list[dict[str, Any]]
    terms: list[dict[str, Any]]
    nonfinite: NonFinite | None
    examples: list[Example] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def take_apart(experiment: Experiment, inputs: Any, step: int) -> Mapping[str, Anatomy | str]:
    """Each role's anatomy in the step after `step` others, or why it has none.

    The step runs eagerly, so that its loops and conditions unfold, and twice: to find each role's
    largest gradient, and to look into that one while the weights are as it found them.
    """
    program, before = experiment.program, experiment.program.state.snapshot()
    taken: dict[str, list[Gradients]] = defaultdict(list)
    seen = dict.fromkeys(program.updaters, 0)
    found: dict[str, Anatomy | str] = dict.fromkeys(seen, "It made no update in this step.")

    def run(answer: Answer) -> None:
        def if_eager(call: Call) -> Gradients:
            if tf.executing_eagerly():
                return answer(call)
            found[call.role] = "The task compiles its update itself, so it can't be taken apart."
            return call.gradients()

        at = tf.constant(step, tf.int64)
        key = key_for(program.seed, at)
        try:
            program.task.step(inputs, at, key, probes(program, if_eager, applying=True))
        finally:
            for updater in program.updaters.values():
                updater.step_metrics.drain()
            program.state.restore(before)

    def measure(call: Call) -> Gradients:
        plain = not call.differentiate.seeds and call.differentiate.replicas.count == 1
        mode = "eager" if plain and len(taken[call.role]) >= _MOST_COMPILED else program.mode
        taken[call.role].append(Gradients(**compiled(lambda: vars(call.gradients()), mode)()))
        return taken[call.role][-1]

    def look(call: Call) -> Gradients:
        index, each = seen[call.role], taken[call.role]
        seen[call.role] += 1
        if index == largest[call.role]:
            found[call.role] = _anatomy(call, each[index], experiment, index + 1, len(each))
        return each[index]

    run(measure)
    largest = {role: int(np.argmax([_badness(g) for g in each])) for role, each in taken.items()}
    run(look)
    return found


def _badness(gradients: Gradients) -> float:
    finite = all(math.isfinite(term) for term in gradients.terms.values())
    return severity(float(norm_of(unclipped(gradients)))) if finite else math.inf


def _anatomy(
    call: Call, real: Gradients, experiment: Experiment, update: int, updates: int
) -> Anatomy:
    grads, params = unclipped(real), call.differentiate.role.trainable
    losses, cause = nonfinite.watch(call, experiment.program, real)
    layers = [
        {
            "path": path,
            "grad_norm": float(norm_of({path: grads[path]})),
            "weight_norm": float(norm_of({path: param.value})),
        }
        for path, param in params.items()
        if path in grads
    ]
    total, norm = sum(map(float, real.terms.values())), float(norm_of(grads))
    terms = _by_term(call, real, experiment.program.mode)
    result = Anatomy(update, updates, total, norm, layers, terms, cause)

    why = examples.why_nameless(call.batch, experiment)
    if why or losses is None:
        result.notes.append(
            f"There are no examples to name: {why or 'no loss term is per example'}."
        )
        return result
    result.examples = examples.ranked(
        call, losses, cause is None, experiment.program.mode, experiment
    )
    if len(result.examples) < (count := len(examples.nameable(call.batch, experiment))):
        result.notes.append(
            f"Of {count:,} examples, the {len(result.examples)} with the most loss were measured."
        )
    if len(result.examples) > 1 and not any(math.isfinite(e.grad_norm) for e in result.examples):
        result.notes.append("No example has a finite gradient, so no single one is to blame.")
    return result


def _by_term(call: Call, real: Gradients, mode: Mode) -> list[dict[str, Any]]:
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
