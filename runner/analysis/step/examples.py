"""Each example's own gradient within a batch."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import tensorflow as tf

from runner.analysis.step.probes import GradientCall, compiled, norm_of, severity
from runner.analysis.step.sources import locator
from runner.experiment.build import Experiment
from runner.gradients.batch import Batch
from runner.training.loop import Mode

# Each takes a pass over the whole batch, so of a larger batch those with the most loss are taken.
_MOST_MEASURED = 256


@dataclass(frozen=True)
class ExampleReport:
    """`grad_norm` is that of its own loss, times its weight over the mean weight."""

    row: int
    grad_norm: float
    loss: float
    source: str


def example_reports(
    call: GradientCall, losses: np.ndarray | None, finite: bool, experiment: Experiment
) -> tuple[list[ExampleReport], list[str]]:
    """The batch's examples, largest gradient first, and notes on what could not be done.

    `losses` picks those to measure. `finite` says whether the batch's own gradient was.
    """
    weight, rows = call.batch.weight.numpy(), call.batch.row.numpy()
    if "train" not in experiment.data.splits:
        return [], ["There are no examples to name: the task reads no data set."]
    # Not padding, nor what the task made up, which has row -1.
    train = experiment.data.splits["train"]
    known = rows >= 0 if train.stream else np.isin(rows, train.row)
    real = np.flatnonzero(known & (weight > 0)).tolist()
    if not real:
        return [], ["There are no examples to name: its batch is not made of the data's rows."]
    if losses is None:
        return [], ["There are no examples to name: no loss term is per example."]
    chosen = sorted(real, key=lambda i: -severity(abs(losses[i] * weight[i])))[:_MOST_MEASURED]
    by_data = tf.is_tensor(call.batch.divisor) and not call.differentiate.batch_weighting
    divisor = np.asarray(call.batch.divisor) if by_data else weight
    where, shares = locator(experiment), weight / divisor[divisor > 0].mean()
    found = [
        ExampleReport(int(rows[i]), norm * float(shares[i]), loss, where(int(rows[i])))
        for i, (norm, loss) in _measured(call, chosen, finite, experiment.loop.mode).items()
    ]
    found, notes = worst_first(found)
    if len(found) < len(real):
        notes.insert(
            0, f"Of {len(real):,} examples, the {len(found)} with most loss were measured."
        )
    return found, notes


def worst_first(found: Sequence[ExampleReport]) -> tuple[list[ExampleReport], list[str]]:
    """The examples, largest gradient first, and a note if that order says nothing."""
    notes = []
    if len(found) > 1 and not any(math.isfinite(example.grad_norm) for example in found):
        notes.append("No example has a finite gradient, so no single one is to blame.")
    return sorted(found, key=lambda example: -severity(example.grad_norm)), notes


def _measured(
    call: GradientCall, places: Sequence[int], finite: bool, mode: Mode
) -> dict[int, tuple[float, ...]]:
    """The gradient norm and the loss of the example at each of these places in the batch."""
    function, order = compiled(partial(_norm_and_loss, call), mode), np.arange(len(call.batch.row))

    def measure(place: int, order: np.ndarray) -> tuple[float, ...]:
        results = function(tf.constant(place, tf.int32), tf.constant(order, tf.int32))
        return tuple(map(float, results))

    if finite:
        return {place: measure(place, order) for place in places}
    # One non-finite value spreads to every example's gradient. In a batch of nothing but copies of
    # itself, an example can only be ruined by itself. The others are measured without those.
    found = {place: measure(place, np.full_like(order, place)) for place in places}
    sound = [place for place in places if math.isfinite(found[place][0])]
    for place in sound:
        among = measure(place, np.where(np.isin(order, sound), order, sound[-1]))
        found[place] = among if math.isfinite(among[0]) else found[place]
    return found


def _norm_and_loss(call: GradientCall, place: tf.Tensor, order: tf.Tensor) -> list[tf.Tensor]:
    """The loss sees a whole batch, as batch norm and mining need, but only one example counts."""
    whole = tf.nest.map_structure(lambda tensor: tf.gather(tensor, order), call.batch)
    only = Batch(whole, tf.one_hot(place, order.shape[0]), whole.row)
    # Alone, an example has many times its usual share, which a loss scale would make overflow.
    gradients = replace(call.differentiate, scale=None).part(
        lambda batch, key: call.loss(batch.data, key),
        only,
        call.key,
        lambda _, values: bool(values.shape.rank),
    )
    return [norm_of(gradients.grads), tf.add_n(list(gradients.terms.values()))]
