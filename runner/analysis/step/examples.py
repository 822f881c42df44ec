"""Each example's own gradient within a batch."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from runner.analysis.step.probes import Call, compiled, norm_of, severity
from runner.analysis.step.sources import locator
from runner.experiment.build import Experiment
from runner.gradients.batch import Batch
from runner.training.loop import Mode

# Each takes a pass over the whole batch, so of a larger batch those with the most loss are taken.
MOST_MEASURED = 256


@dataclass(frozen=True)
class Example:
    """`grad_norm` is that of its own loss, times its weight over the batch's mean weight."""

    row: int
    grad_norm: float
    loss: float
    source: str


def why_nameless(batch: Batch, experiment: Experiment) -> str | None:
    """A reason, if the batch's rows don't stand for examples of the training data."""
    if "train" not in experiment.data.splits:
        return "the task reads no data set"
    return None if len(nameable(batch, experiment)) else "its batch is not made of the data's rows"


def nameable(batch: Batch, experiment: Experiment) -> np.ndarray:
    """The places of the batch's examples: not padding, nor what the task made up, with row -1."""
    known = np.isin(batch.row.numpy(), experiment.data.splits["train"].row)
    return np.flatnonzero(known & (batch.weight.numpy() > 0))


def ranked(
    call: Call, losses: np.ndarray, finite: bool, mode: Mode, experiment: Experiment
) -> list[Example]:
    """Largest first. `losses` picks those to measure. `finite` is false for a ruined gradient."""
    weight, rows, size = call.batch.weight.numpy(), call.batch.row.numpy(), len(losses)
    real = nameable(call.batch, experiment)
    chosen = sorted(real, key=lambda i: -severity(abs(losses[i] * weight[i])))[:MOST_MEASURED]
    own = compiled(partial(_own, call), mode)

    def measured(place: int, seats: np.ndarray) -> _Own:
        return _Own(*map(float, own(tf.constant(place, tf.int32), tf.constant(seats, tf.int32))))

    # One non-finite value spreads to every example's gradient. In a batch of nothing but copies of
    # itself, an example can only be ruined by itself, and those that are give up their seats.
    alone = {} if finite else {i: measured(i, np.full(size, i)) for i in chosen}
    each = {i: value for i, value in alone.items() if not math.isfinite(value.norm)}
    seats = np.arange(size)
    if not finite and (sound := [i for i in chosen if i not in each]):
        seats[np.setdiff1d(seats, sound)] = sound[-1]
    for place in chosen:
        if place not in each:
            among = measured(place, seats)
            each[place] = among if math.isfinite(among.norm) else alone.get(place, among)
    where, mean = locator(experiment), weight[weight > 0].mean()
    found = [
        Example(int(rows[i]), norm * float(weight[i] / mean), loss, where(int(rows[i])))
        for i, (norm, loss) in each.items()
    ]
    return sorted(found, key=lambda example: -severity(example.grad_norm))


class _Own(NamedTuple):
    norm: float
    loss: float


def _own(call: Call, place: tf.Tensor, seats: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The loss sees a whole batch, as batch norm and mining need, but only one example counts."""
    seated = tf.nest.map_structure(lambda tensor: tf.gather(tensor, seats), call.batch)
    only = Batch(seated, tf.one_hot(place, seats.shape[0]), seated.row)
    # Alone, an example has many times its usual share, which a loss scale would make overflow.
    gradients = replace(call.differentiate, scale=None).part(
        lambda batch, key: call.loss(batch.data, key),
        only,
        call.key,
        lambda _, values: bool(values.shape.rank),
    )
    return norm_of(gradients.grads), tf.add_n(list(gradients.terms.values()))
