"""From a loss function and a batch to the true float32 gradient of the whole update.

Nothing here changes a variable. The forward pass runs in a stateless scope, where dropout draws
from the key, and new batch-norm statistics come back as values for the updater to accept or not.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from runner.errors import ConfigError
from runner.gradients.chain import Grads, Link, changed
from runner.gradients.guard import LossScale
from runner.gradients.random import Key, fold, layer_seed
from runner.gradients.replicas import Replicas
from runner.gradients.role import Role

Terms = dict[str, tf.Tensor]


class Batch(NamedTuple):
    """The examples of one update. Every tensor has one fixed first axis, and padding weighs 0."""

    data: Any
    weight: tf.Tensor
    row: tf.Tensor


# Returns named terms, or those and named metrics. Each has one value per example; a scalar term
# is a regulariser, which counts once per update.
Loss = Callable[[Batch, Key], Terms | tuple[Terms, Terms]]
# Whether a term counts, given its name and its values.
Chosen = Callable[[str, tf.Tensor], bool]


@dataclass(frozen=True)
class Penalty:
    """`weight` times a function of some variables or, if `on_gradients`, of their gradients."""

    function: Callable[[list[tf.Tensor]], tf.Tensor]
    weight: float
    paths: Sequence[str]
    on_gradients: bool = False


@dataclass
class Gradients:
    """Sums over examples. Variables that the loss doesn't reach have no entry in `grads`."""

    grads: Grads
    terms: Terms = field(default_factory=dict)
    metrics: Terms = field(default_factory=dict)
    statistics: Terms = field(default_factory=dict)
    # Only under a per-example clip: what `grads` would have been, and how many examples it changed.
    unclipped: Grads = field(default_factory=dict)
    clipped: tf.Tensor | float = 0.0
    weight: tf.Tensor | float = 0.0

    def add(self, name: str, term: tf.Tensor, grads: Grads) -> None:
        if name in self.terms:
            raise ConfigError(f"Two terms of the loss are named {name}. Rename penalties.{name}.")
        self.terms[name] = term
        self.grads = _plus(self.grads, grads)
        self.unclipped = self.unclipped and _plus(self.unclipped, grads)


@dataclass(frozen=True)
class _Piece:
    """One replica's part of one micro-batch. `share` is each example's share of the update."""

    batch: Batch
    share: tf.Tensor
    key: Key
    statistics: Terms


@dataclass
class Differentiator:
    role: Role
    seeds: Sequence[keras.Variable] = ()
    accumulate: int = 1
    replicas: Replicas = field(default_factory=Replicas)
    scale: LossScale | None = None
    penalties: Mapping[str, Penalty] = field(default_factory=dict)
    example_clip: Link | None = None

    def __post_init__(self) -> None:
        self._weights = self.role.weights
        self._params = {path: param.value for path, param in self.role.trainable.items()}

    def __call__(self, loss: Loss, batch: Batch, key: Key) -> Gradients:
        differentiate = self._per_example if self.example_clip else self._plain
        result = self._summed(partial(differentiate, loss), batch, key)
        if not result.grads:
            raise ConfigError(
                "The loss reaches no trainable variable. Check that it uses the model's output."
            )
        of_loss = result.unclipped or result.grads
        for name in self.penalties:
            result.add(name, *self.penalty(name, of_loss, loss, batch, key))
        for name in result.terms.keys() & {"loss", "weight", *result.metrics}:
            raise ConfigError(
                f"A loss term is named {name}, which would hide train/{name}. Rename it."
            )
        result.grads = {path: result.grads[path] for path in self._params if path in result.grads}
        return result

    def part(self, loss: Loss, batch: Batch, key: Key, chosen: Chosen) -> Gradients:
        """The gradient of some of the loss's terms, without penalties or a per-example clip."""
        return self._summed(partial(self._plain, loss, chosen=chosen), batch, key)

    def penalty(
        self, name: str, of_loss: Grads, loss: Loss, batch: Batch, key: Key
    ) -> tuple[tf.Tensor, Grads]:
        """One penalty's value and gradient. `of_loss` is the gradient without any penalty."""
        penalty = self.penalties[name]
        if not penalty.on_gradients:
            return _slope(penalty, self._params)
        # By the chain rule: the Hessian times the penalty's slope. That is a sum over examples
        # again, so it stays exact over micro-batches and replicas.
        term, slope = _slope(penalty, of_loss)
        return term, self._summed(partial(self._hessian_times, slope, loss), batch, key).grads

    def _summed(self, function: Callable[[_Piece], Gradients], batch: Batch, key: Key) -> Gradients:
        """Add up `function` over the replicas of each micro-batch in turn."""
        count = self.replicas.count
        size, extra = divmod(batch.weight.shape[0], self.accumulate * count)
        if extra:
            raise ConfigError(
                f"A batch of {batch.weight.shape[0] // self.accumulate} can't be split evenly over "
                f"{count} replicas. Make train.batch_size a multiple of {count}."
            )
        total = tf.reduce_sum(batch.weight)
        whole = (batch, tf.math.divide_no_nan(batch.weight, total))

        def micro_batch(index: tf.Tensor | int, statistics: Terms) -> dict[str, Any]:
            def on_replica(replica: tf.Tensor | int) -> dict[str, Any]:
                place = index * count + replica
                part, share = whole if self.accumulate * count == 1 else _cut(whole, place, size)
                return vars(function(_Piece(part, share, fold(key, place), statistics)))

            sums = self.replicas.sum(
                lambda r: tf.nest.map_structure(tf.convert_to_tensor, on_replica(r))
            )
            if count > 1:
                sums["statistics"] = {
                    p: tf.cast(s / count, s.dtype) for p, s in sums["statistics"].items()
                }
            return sums

        def add_next(index: tf.Tensor, sums: dict[str, Any]) -> tuple[tf.Tensor, dict[str, Any]]:
            new = micro_batch(index, sums["statistics"])
            return index + 1, tf.nest.map_structure(tf.add, sums, new) | {
                "statistics": new["statistics"]
            }

        sums = micro_batch(0, {})
        if self.accumulate > 1:
            _, sums = tf.while_loop(
                lambda i, _: i < self.accumulate, add_next, (1, sums), parallel_iterations=1
            )
        return Gradients(**sums | {"weight": total})

    def _plain(self, loss: Loss, piece: _Piece, chosen: Chosen = lambda *_: True) -> Gradients:
        with tf.GradientTape() as tape:
            terms, metrics, statistics = self._forward(loss, piece)
            terms = _weighted({k: v for k, v in terms.items() if chosen(k, v)}, piece.share)
            objective = self._scaled(tf.add_n(list(terms.values()) or [0.0]))
        grads = self._unscaled(tape.gradient(objective, self._params))
        return Gradients(grads, terms, _weighted(metrics, piece.share), statistics)

    def _hessian_times(self, vector: Grads, loss: Loss, piece: _Piece) -> Gradients:
        with tf.GradientTape() as outer:
            inner = self._plain(loss, piece)
            products = [tf.reduce_sum(inner.grads[path] * v) for path, v in vector.items()]
            objective = self._scaled(tf.add_n(products))
        grads = self._unscaled(outer.gradient(objective, self._params))
        return Gradients(grads, statistics=inner.statistics)

    def _per_example(self, loss: Loss, piece: _Piece) -> Gradients:
        """Clip each example's own gradient, then take the weighted mean."""
        regularisers: set[str] = set()

        def one(arguments: tuple[Batch, tf.Tensor]) -> tuple[Grads, Grads, tf.Tensor, Terms, Terms]:
            example, index = arguments
            alone = _Piece(
                tf.nest.map_structure(lambda t: t[None], example),
                tf.ones(1),
                fold(piece.key, index),
                {},
            )
            with tf.GradientTape() as tape:
                terms, metrics, statistics = self._forward(loss, alone)
                regularisers.update(name for name, term in terms.items() if not term.shape.rank)
                terms = {name: term[0] for name, term in terms.items() if term.shape.rank}
                objective = self._scaled(tf.add_n(list(terms.values())))
            if statistics:
                raise ConfigError(
                    "clip=per_example needs examples that don't affect each other, and batch norm "
                    "mixes them. Remove it (model.batch_norm=false), or use clip=global_norm."
                )
            raw = self._unscaled(tape.gradient(objective, self._params))
            assert self.example_clip
            clipped, _ = self.example_clip(raw, self._params, key=alone.key, step=piece.key[1])
            metrics = {name: tf.reshape(value, []) for name, value in metrics.items()}
            return clipped, raw, tf.cast(changed(raw, clipped), tf.float32), terms, metrics

        # TensorFlow can't vectorise the gradient of a recurrent layer's loop.
        in_turn = any(isinstance(layer, keras.layers.RNN) for layer in self.role.layers)
        each = _for_each(one, (piece.batch, tf.range(piece.share.shape[0])), in_turn)
        mean = tf.nest.map_structure(lambda t: tf.tensordot(piece.share, t, 1), each)
        result = Gradients(mean[0], mean[3], mean[4], unclipped=mean[1], clipped=mean[2])
        if regularisers:  # They belong to no example, so they are added unclipped.
            with tf.GradientTape() as tape:
                terms = self._forward(loss, piece)[0]
                terms = _weighted({name: terms[name] for name in sorted(regularisers)}, piece.share)
                objective = self._scaled(tf.add_n(list(terms.values())))
            grads = self._unscaled(tape.gradient(objective, self._params))
            result.terms |= terms
            result.grads, result.unclipped = (
                _plus(result.grads, grads),
                _plus(result.unclipped, grads),
            )
        return result

    def _forward(self, loss: Loss, piece: _Piece) -> tuple[Terms, Terms, Terms]:
        """The terms, the metrics and the role's new statistics."""
        state = [(seed, layer_seed(piece.key, i)) for i, seed in enumerate(self.seeds)]
        state = [(seed, tf.cast(value, seed.dtype)) for seed, value in state]
        state += [(self._weights[path], value) for path, value in piece.statistics.items()]
        # Keras finds a regularised weight only if the scope holds it.
        state += [(w, w.value) for w in self._weights.values() if w.trainable and w.regularizer]
        with keras.StatelessScope(state, collect_losses=True) as scope:
            result = loss(piece.batch, fold(piece.key, "loss"))
            terms, metrics = result if isinstance(result, tuple) else (result, {})
            if own := [term for network in self.role.networks for term in network.losses]:
                terms = terms | {
                    "regularization": tf.add_n([tf.reduce_sum(_float(t)) for t in own])
                }
        for name, values in (terms | metrics).items():
            if not (values.shape.rank == 0 or values.shape.is_compatible_with(piece.share.shape)):
                raise ConfigError(
                    f"The loss term {name!r} has shape {values.shape}. Return one value for each "
                    "example, as with tf.reduce_mean(…, axis=-1)."
                )
        updates = {
            p: scope.get_current_value(w) for p, w in self._weights.items() if not w.trainable
        }
        statistics = {path: value for path, value in updates.items() if value is not None}
        return (
            {k: _float(v) for k, v in terms.items()},
            {k: _float(v) for k, v in metrics.items()},
            statistics,
        )

    def _scaled(self, objective: tf.Tensor) -> tf.Tensor:
        return objective * self.scale.value if self.scale else objective

    def _unscaled(self, grads: Mapping[str, tf.Tensor | tf.IndexedSlices | None]) -> Grads:
        # Making a sparse gradient dense adds up its duplicate rows, which norms and Adam need.
        dense = {
            path: tf.ensure_shape(tf.convert_to_tensor(grad), self._params[path].shape)
            for path, grad in grads.items()
            if grad is not None
        }
        return {path: g / self.scale.value for path, g in dense.items()} if self.scale else dense


def _weighted(values: Terms, share: tf.Tensor) -> Terms:
    # A scalar is spread over the examples, so its pieces add up to once itself.
    return {name: tf.reduce_sum(tf.math.multiply_no_nan(v, share)) for name, v in values.items()}


def _slope(penalty: Penalty, inputs: Mapping[str, tf.Tensor]) -> tuple[tf.Tensor, Grads]:
    chosen = {path: tf.convert_to_tensor(inputs[path]) for path in penalty.paths if path in inputs}
    with tf.GradientTape() as tape:
        tape.watch(chosen)
        term = penalty.weight * penalty.function(list(chosen.values()))
    return term, tape.gradient(term, chosen, unconnected_gradients="zero")


def _for_each(function: Callable[[Any], Any], examples: Any, in_turn: bool) -> Any:
    """Stack the results for each example: vectorised, unless `in_turn` or under `compile=eager`."""
    if not (tf.executing_eagerly() or in_turn):
        return tf.vectorized_map(function, examples, warn=False)
    if not tf.executing_eagerly():
        first = function(tf.nest.map_structure(lambda tensor: tensor[0], examples))
        like = tf.nest.map_structure(lambda t: tf.TensorSpec(t.shape, t.dtype), first)
        return tf.map_fn(function, examples, fn_output_signature=like, parallel_iterations=1)
    rows = zip(*map(tf.unstack, tf.nest.flatten(examples)), strict=True)
    results = [function(tf.nest.pack_sequence_as(examples, row)) for row in rows]
    return tf.nest.map_structure(lambda *parts: tf.stack(parts), *results)


def _cut(tensors: Any, place: tf.Tensor | int, size: int) -> Any:
    rows = place * size + tf.range(size)
    return tf.nest.map_structure(lambda tensor: tf.gather(tensor, rows), tensors)


def _plus(grads: Grads, more: Grads) -> Grads:
    return grads | {path: grads[path] + g if path in grads else g for path, g in more.items()}


def _float(tensor: tf.Tensor) -> tf.Tensor:
    return tf.cast(tensor, tf.float32)
