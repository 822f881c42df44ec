"""Runs a task's own step with a hook on each gradient that it asks for."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import tensorflow as tf

from runner.gradients.batch import Batch, Loss
from runner.gradients.chain import Grads
from runner.gradients.differentiate import Differentiator, Gradients
from runner.gradients.keyed import keyed
from runner.gradients.norms import joint_norm
from runner.gradients.random import Key
from runner.training.loop import CompiledLoop, Mode


@dataclass(frozen=True)
class GradientCall:
    """One gradient that a step asks for. It holds only until the step goes on."""

    role: str
    differentiate: Differentiator
    loss: Loss
    batch: Batch
    key: Key

    def gradients(self) -> Gradients:
        """What the step would get without a hook."""
        return self.differentiate(self.loss, self.batch, self.key)


Hook = Callable[[GradientCall], Gradients]


def hooked_step(
    loop: CompiledLoop, hook: Hook, inputs: Any, step: tf.Tensor, *, applying: bool = False
) -> None:
    """Run the task's step with copies of the updaters, which take their gradients from `hook`."""

    def gradients(role: str, loss: Loss, batch: Batch, key: Key) -> Gradients:
        return hook(GradientCall(role, loop.updaters[role].differentiate, loss, batch, key))

    copies = {role: copy.copy(updater) for role, updater in loop.updaters.items()}
    for role, updater in copies.items():
        vars(updater)["gradients"] = partial(gradients, role)
        if not applying:
            vars(updater)["apply"] = lambda *_, **__: None
    loop.step(inputs, step, copies)


def compiled(function: Callable[..., Any], mode: Mode) -> Callable[..., Any]:
    """In the run's own mode, since dropout draws other masks under XLA than without it."""
    if mode == "eager":
        return function
    graph = tf.function(function, autograph=False, jit_compile=mode == "xla")
    return keyed(None)(graph)  # Within an eager step, a `tf.function` would run eagerly too.


def unclipped(gradients: Gradients) -> Grads:
    """The gradients before a per-example clip."""
    return gradients.unclipped or gradients.grads


def norm_of(grads: Grads) -> tf.Tensor:
    """The global norm, which is 0 without gradients."""
    return joint_norm(grads.values()) if grads else tf.zeros((), tf.float64)


def severity(norm: float) -> float:
    """A key for sorting norms, among which NaN is the largest."""
    return math.inf if math.isnan(norm) else norm
