"""Runs a task's own step with updaters that let us see each gradient it asks for."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import tensorflow as tf

from runner.gradients.batch import Batch, Loss
from runner.gradients.chain import Grads
from runner.gradients.differentiate import Differentiator, Gradients
from runner.gradients.norms import joint_norm
from runner.gradients.random import Key
from runner.gradients.updater import Updater
from runner.training.loop import CompiledLoop, Mode


@dataclass(frozen=True)
class Call:
    """One gradient that a step asks for. It holds only until the step goes on."""

    role: str
    differentiate: Differentiator
    loss: Loss
    batch: Batch
    key: Key

    def gradients(self) -> Gradients:
        return self.differentiate(self.loss, self.batch, self.key)


Answer = Callable[[Call], Gradients]


def probes(program: CompiledLoop, answer: Answer, *, applying: bool) -> dict[str, Updater]:
    """The program's updaters, but `answer` makes their gradients. They share all state."""

    def asked(updater: Updater, loss: Loss, batch: Batch, key: Key) -> Gradients:
        return answer(Call(updater.name, updater.differentiate, loss, batch, key))

    copies = {role: copy.copy(updater) for role, updater in program.updaters.items()}
    for role, probe in copies.items():
        vars(probe)["gradients"] = partial(asked, program.updaters[role])
        if not applying:
            vars(probe)["apply"] = lambda *_, **__: None
    return copies


def compiled(function: Callable[..., Any], mode: Mode) -> Callable[..., Any]:
    """In the run's own mode, since dropout draws other masks under XLA than without it."""
    if mode == "eager":
        return function
    return tf.function(function, autograph=False, jit_compile=mode == "xla")


def unclipped(gradients: Gradients) -> Grads:
    return gradients.unclipped or gradients.grads


def norm_of(grads: Grads) -> tf.Tensor:
    return joint_norm(grads.values()) if grads else tf.zeros((), tf.float64)


def severity(norm: float) -> float:
    """For sorting norms, among which NaN is the worst."""
    return norm if norm == norm else float("inf")
