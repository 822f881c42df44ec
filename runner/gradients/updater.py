"""One update of one role, from a loss function to new weights. Every task trains through this.

A role is a set of variables with one loss and one optimizer, such as a GAN's generator. A new clip
or transform is a function for the `Chain`, and a YAML file in conf/ that names it.
"""

from collections.abc import Mapping
from dataclasses import replace

import keras
import tensorflow as tf

from runner.gradients.batch import Batch, Loss
from runner.gradients.chain import Chain, Grads
from runner.gradients.differentiate import Differentiator, Gradients
from runner.gradients.guard import NonFiniteGuard, finite_or
from runner.gradients.limits import Limits
from runner.gradients.norms import joint_norm, squared_norm
from runner.gradients.optimizers import OptimizerGroups
from runner.gradients.random import Key, fold
from runner.gradients.role import Role, seed_states
from runner.gradients.schedule import Schedule
from runner.gradients.step_metrics import StepMetrics


class Updater:
    """Trains the variables of one role. A task calls `update` with a loss function and a batch.

    A role and a Keras optimizer are enough to make one. The other parts are optional:

    - `differentiate` takes the gradient, with penalties, a loss scale, micro-batches and replicas.
    - `chain` transforms and clips it.
    - `guard` decides whether the update goes ahead. By default a non-finite one is skipped.
    - `schedule` gives the factor on the learning rate.
    - `keep_gradients` keeps the latest gradients in `last_grads`, for histograms.
    """

    def __init__(
        self,
        name: str,
        role: Role,
        optimizer: keras.Optimizer | OptimizerGroups,
        *,
        differentiate: Differentiator | None = None,
        chain: Chain | None = None,
        guard: NonFiniteGuard | None = None,
        schedule: Schedule | None = None,
        keep_gradients: bool = False,
    ) -> None:
        self.name, self.role, self.params = name, role, role.trainable
        if not isinstance(optimizer, OptimizerGroups):
            optimizer = OptimizerGroups.of(optimizer, self.params)
        self.optimizers = optimizer
        self.differentiate = differentiate or Differentiator(role, seed_states([role]))
        self._differentiate = replace(self.differentiate, stays_sparse=optimizer.takes_rows)
        self.chain = chain or Chain({})
        self.guard = guard or NonFiniteGuard()
        self.schedule = schedule or Schedule()

        self.limits: Limits | None = None
        self.step_metrics = StepMetrics()
        self.reached: set[str] = set()  # The paths of the variables that have had a gradient.
        self.squared_norms = tf.Variable(tf.zeros(len(self.params), tf.float64), trainable=False)
        self.last_grads = {
            path: tf.Variable(tf.zeros(param.shape), trainable=False)
            for path, param in self.params.items()
            if keep_gradients
        }

    def update(self, loss: Loss, batch: Batch, step: tf.Tensor, key: Key) -> None:
        """Take the gradient and apply it. Each call within a step has its own randomness."""
        key = fold(key, self.name, self.step_metrics.updates())
        self.apply(self.gradients(loss, batch, key), step, key)

    def gradients(self, loss: Loss, batch: Batch, key: Key) -> Gradients:
        """The gradient, unscaled and summed over replicas and micro-batches. Changes nothing."""
        return self._differentiate(loss, batch, key)

    def apply(self, gradients: Gradients, step: tf.Tensor, key: Key) -> None:
        """Measure, transform and clip the gradient, and move the weights if the guard allows."""
        unclipped = gradients.unclipped or gradients.grads  # A per-example clip has acted already.
        loss, norm = tf.add_n(list(gradients.terms.values())), joint_norm(unclipped.values())
        scale = {"loss_scale": self.guard.scale.value.read_value()} if self.guard.scale else {}

        chained = self.chain(self.guard.sanitize(gradients.grads), self.params, step, key)
        chained = self.limits.on_gradients(chained, norm) if self.limits else chained
        clipped_norm = joint_norm(chained.grads.values())
        go = self.guard.check(loss, norm, kept=chained.keep & tf.math.is_finite(clipped_norm))

        # Nothing has changed so far, so a skipped update only has to leave out what follows.
        # First comes what layers (batch norm's statistics) and transforms asked to have assigned.
        assignable = self.differentiate.forward.assignable
        assigned = [(assignable[path].value, new) for path, new in gradients.assigned.items()]
        for variable, new in [*assigned, *chained.state]:
            variable.assign(tf.where(go, finite_or(new, variable), variable))
        factor = self.schedule(step, fold(key, "schedule"))
        if self.limits:
            factor = self.limits.on_factor(factor, self.optimizers.next_rate())
        self.optimizers.apply(chained.grads, factor, go)

        self._record_layers(unclipped)
        self.step_metrics.add(
            _training_metrics(loss, gradients)
            | scale
            | {
                "grad/norm": norm,
                "grad/norm_clipped": clipped_norm,
                "grad/clipped": go & (chained.clipped | (gradients.clipped > 0)),
                "grad/skipped": ~go,
                "lr": self.optimizers.rate * factor,
            }
        )

    def set_rate(self, rate: float) -> None:
        """Change the learning rate that the schedule multiplies."""
        self.optimizers.rate.assign(rate)

    def limit(self, limits: Mapping[str, float]) -> bool:
        """Have these `Limits`, and those of the guard. Return whether to trace the step anew.

        A step without limits has no operations for them, so they can't change its last bits.
        """
        had, needed = bool(self.limits), bool(limits.keys() - self.guard.limits.keys())
        self.limits = (self.limits or Limits()) if needed else None
        if self.limits:
            self.limits.set(limits)
        return self.guard.limit(limits) or had != needed

    @property
    def warmup(self) -> int:
        """How many steps the learning rate warms up for, by `schedule` or an optimizer's own."""
        return max([self.schedule.warmup, *(one.warmup for one in self.optimizers.groups.values())])

    @property
    def learned(self) -> dict[str, tf.Variable]:
        """The state that a skipped update leaves as it was, by its name in a checkpoint."""
        weights = {f"weights/{path}": weight.value for path, weight in self.role.weights.items()}
        return weights | self.optimizers.state | self.chain.state

    @property
    def progress(self) -> dict[str, tf.Variable]:
        """The state that moves on even in a skipped update, by its name in a checkpoint."""
        return self.guard.progress | {f"schedule/{k}": v for k, v in self.schedule.state.items()}

    def _record_layers(self, grads: Grads) -> None:
        self.reached.update(grads)
        zero = tf.zeros((), tf.float64)
        self.squared_norms.assign(
            [squared_norm(grads[path]) if path in grads else zero for path in self.params]
        )
        for path in self.last_grads.keys() & grads.keys():
            self.last_grads[path].assign(tf.convert_to_tensor(grads[path]))


def _training_metrics(loss: tf.Tensor, gradients: Gradients) -> dict[str, tf.Tensor]:
    """The loss, its terms and the task's metrics, with the weights for a mean over steps.

    `train/weight` weighs them all, except one that has a `divisor/…` of its own.
    """
    terms = {f"train/{name}": term for name, term in ({"loss": loss} | gradients.terms).items()}
    metrics = {f"train/{name}": value for name, value in gradients.metrics.items()}
    if tf.is_tensor(gradients.divisor):
        metrics |= {f"divisor/{name}": gradients.divisor for name in terms}
    return terms | metrics | {"train/weight": gradients.weight}
