"""The update of one role. Every task's every role goes through this code."""

from collections.abc import Mapping

import tensorflow as tf

from runner.gradients.chain import Link, run_chain
from runner.gradients.differentiate import Batch, Differentiator, Gradients, Loss
from runner.gradients.guard import NonFiniteGuard, finite_or
from runner.gradients.norms import joint_norm, squared_norm
from runner.gradients.optimizers import OptimizerGroups
from runner.gradients.random import Key, fold
from runner.gradients.schedule import Schedule
from runner.gradients.step_metrics import StepMetrics


class Updater:
    """It owns the tape: a task hands it a loss function, which it may split or run per example."""

    def __init__(
        self,
        name: str,
        differentiate: Differentiator,
        chain: Mapping[str, Link],
        guard: NonFiniteGuard,
        schedule: Schedule,
        optimizers: OptimizerGroups,
        keep_gradients: bool = False,
    ) -> None:
        self.name = name
        self.role = differentiate.role
        self.guard = guard
        self.schedule = schedule
        self.optimizers = optimizers
        self.step_metrics = StepMetrics()
        self.params = self.role.trainable
        self.reached: set[str] = set()
        self.differentiate = differentiate
        self._chain = chain
        # The latest update's unclipped gradients, for per-layer figures and histograms.
        self.squared_norms = tf.Variable(tf.zeros(len(self.params), tf.float64), trainable=False)
        self.last_grads = {
            path: tf.Variable(tf.zeros(param.shape), trainable=False)
            for path, param in self.params.items()
            if keep_gradients
        }

    def update(self, loss: Loss, batch: Batch, step: tf.Tensor, key: Key) -> None:
        """One update. Each call within a step gets its own randomness."""
        key = fold(key, self.name, self.step_metrics.updates())
        self.apply(self.gradients(loss, batch, key), step, key)

    def gradients(self, loss: Loss, batch: Batch, key: Key) -> Gradients:
        """The loss's gradient, unscaled and summed over replicas and micro-batches."""
        return self.differentiate(loss, batch, key)

    def apply(self, gradients: Gradients, step: tf.Tensor, key: Key) -> None:
        """Measure, guard, transform and clip, then move the weights."""
        grads, measured = gradients.grads, gradients.unclipped or gradients.grads
        loss, norm = tf.add_n(list(gradients.terms.values())), joint_norm(measured.values())
        if self.guard.zeroes:
            grads = {path: finite_or(grad, 0.0) for path, grad in grads.items()}

        chained = run_chain(self._chain, grads, self.params, step, key)
        clipped_norm = joint_norm(chained.grads.values())

        figures = {"train/loss": loss, "train/weight": gradients.weight}
        figures |= {f"train/{name}": v for name, v in (gradients.terms | gradients.metrics).items()}
        if self.guard.scale:
            figures["loss_scale"] = self.guard.scale.value.read_value()
        kept = chained.keep & tf.math.is_finite(clipped_norm)
        go = self.guard.check(tf.math.is_finite(loss), tf.math.is_finite(norm), kept)

        factor = self.schedule(step, fold(key, "schedule"))
        self.optimizers.apply(chained.grads, factor, go)
        weights = self.role.weights
        statistics = [(weights[path].value, new) for path, new in gradients.statistics.items()]
        for variable, new in [*statistics, *chained.state]:
            variable.assign(tf.where(go, finite_or(new, variable), variable))

        self._remember(measured)
        self.step_metrics.add(
            figures
            | {
                "grad/norm": norm,
                "grad/norm_clipped": clipped_norm,
                "grad/clipped": go & (chained.clipped | (gradients.clipped > 0)),
                "grad/skipped": ~go,
                "lr": self.optimizers.rate * factor,
            }
        )

    @property
    def learned(self) -> dict[str, tf.Variable]:
        """State that a skipped update leaves as it was."""
        weights = {f"weights/{path}": weight.value for path, weight in self.role.weights.items()}
        chain = {
            f"{link_name}/{name}": variable
            for link_name, link in self._chain.items()
            for name, variable in link.state.items()
        }
        return weights | self.optimizers.state | chain

    @property
    def progress(self) -> dict[str, tf.Variable]:
        """State that always moves on."""
        return self.guard.progress | {f"schedule/{k}": v for k, v in self.schedule.state.items()}

    def _remember(self, grads: Mapping[str, tf.Tensor]) -> None:
        self.reached.update(grads)
        zero = tf.zeros((), tf.float64)
        self.squared_norms.assign(
            [squared_norm(grads[p]) if p in grads else zero for p in self.params]
        )
        for path in self.last_grads.keys() & grads.keys():
            self.last_grads[path].assign(grads[path])
