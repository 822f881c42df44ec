"""From a loss function and a batch to the true float32 gradient of the whole update.

Nothing here changes a variable.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from runner.errors import ConfigError
from runner.gradients.batch import Batch, Loss, Terms
from runner.gradients.chain import Grads
from runner.gradients.forward import ForwardPass
from runner.gradients.guard import LossScale
from runner.gradients.per_example import ExampleGradients, Factored, factored
from runner.gradients.random import Key, fold
from runner.gradients.replicas import Replicas
from runner.gradients.role import Role
from runner.gradients.sparse import merged, values_of, with_values

# Whether a term counts, given its name and its values.
Chosen = Callable[[str, tf.Tensor], bool]


@dataclass(frozen=True)
class Penalty:
    """`weight` times a function of some variables or, if `on_gradients`, of their gradients."""

    function: Callable[[list[tf.Tensor]], tf.Tensor]
    weight: float
    paths: Sequence[str]
    on_gradients: bool = False

    def value_and_gradient(self, inputs: Mapping[str, tf.Tensor]) -> tuple[tf.Tensor, Grads]:
        """The penalty on those of `inputs` that it applies to, and its gradient in them."""
        chosen = {path: tf.convert_to_tensor(inputs[path]) for path in self.paths if path in inputs}
        with tf.GradientTape() as tape:
            tape.watch(chosen)
            term = self.weight * self.function(list(chosen.values()))
        return term, tape.gradient(term, chosen, unconnected_gradients="zero")


class ExampleClip(NamedTuple):
    """A limit on the joint norm of each example's gradients at `paths`."""

    threshold: tf.Variable
    paths: Sequence[str]


@dataclass
class Gradients:
    """An update's gradients, loss terms and metrics. Unreached variables are not in `grads`."""

    grads: Grads
    terms: Terms = field(default_factory=dict)
    metrics: Terms = field(default_factory=dict)
    # What the layers assigned in the forward pass, such as batch-norm statistics.
    assigned: Terms = field(default_factory=dict)
    # Only under a per-example clip: what `grads` would have been, and the share that it changed.
    unclipped: Grads = field(default_factory=dict)
    clipped: tf.Tensor | float = 0.0
    # The sum of the batch's weights, and the sum of its divisors if it has any.
    weight: tf.Tensor | float = 0.0
    divisor: tf.Tensor | tuple[()] = ()

    def add(self, terms: Terms, grads: Grads) -> None:
        """Add further terms to the loss, whose gradient no per-example clip changes."""
        for name in terms.keys() & self.terms.keys():
            raise ConfigError(f"Two terms of the loss are named {name}. Rename penalties.{name}.")
        self.terms |= terms
        self.grads = _plus(self.grads, grads)
        self.unclipped = self.unclipped and _plus(self.unclipped, grads)


class _Shares(NamedTuple):
    """Each example's factor in a per-example term, in a scalar term, and in a metric."""

    term: tf.Tensor
    scalar: tf.Tensor
    metric: tf.Tensor


class _Shard(NamedTuple):
    """One replica's part of one micro-batch, and what the micro-batch before it assigned."""

    batch: Batch
    shares: _Shares
    key: Key
    assigned: Terms


@dataclass
class Differentiator:
    """Takes a role's gradient over `accumulate` micro-batches, each split among `replicas`.

    `seeds` and `keras_semantics` are for `ForwardPass`. With `batch_weighting`, a batch's `divisor`
    is ignored. A sparse gradient is made dense unless `stays_sparse` holds for its path and itself.
    """

    role: Role
    seeds: Sequence[keras.Variable] = ()
    accumulate: int = 1
    replicas: Replicas = field(default_factory=Replicas)
    scale: LossScale | None = None
    penalties: Mapping[str, Penalty] = field(default_factory=dict)
    example_clip: ExampleClip | None = None
    batch_weighting: bool = False
    keras_semantics: bool = True
    stays_sparse: Callable[[str, tf.IndexedSlices], bool] = lambda *_: False

    def __post_init__(self) -> None:
        by_example = self.keras_semantics and bool(self.example_clip)
        self.forward = ForwardPass(self.role, self.seeds, self.keras_semantics, by_example)
        self._params = {path: param.value for path, param in self.role.trainable.items()}
        self._alone = self.replicas.count == 1 and not self.example_clip
        self._needs_dense = self.example_clip or any(
            p.on_gradients for p in self.penalties.values()
        )

    def __call__(self, loss: Loss, batch: Batch, key: Key) -> Gradients:
        """The gradient of the loss and the penalties."""
        differentiate = self._per_example if self.example_clip else self._plain
        result = self._summed(partial(differentiate, loss), batch, key)
        if not result.grads:
            raise ConfigError(
                "The loss reaches no trainable variable. Check that it uses the model's output."
            )
        of_loss = result.unclipped or result.grads
        for name in self.penalties:
            term, grads = self.penalty(name, of_loss, loss, batch, key)
            result.add({name: term}, grads)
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
            return penalty.value_and_gradient(self._params)
        # By the chain rule: the Hessian times the penalty's gradient. That is a sum over examples
        # again, so it stays exact over micro-batches and replicas.
        term, vector = penalty.value_and_gradient(of_loss)
        return term, self._summed(partial(self._hessian_times, vector, loss), batch, key).grads

    def _summed(self, function: Callable[[_Shard], Gradients], batch: Batch, key: Key) -> Gradients:
        """Add up `function` over the replicas of each micro-batch in turn."""
        count = self.replicas.count
        size, extra = divmod(batch.weight.shape[0], self.accumulate * count)
        if extra:
            raise ConfigError(
                f"A batch of {batch.weight.shape[0] // self.accumulate} can't be split evenly over "
                f"{count} replicas. Make train.batch_size a multiple of {count}."
            )
        totals = {"weight": tf.reduce_sum(batch.weight)}
        share = tf.math.divide_no_nan(batch.weight, totals["weight"])
        shares = _Shares(share, share, share)
        if tf.is_tensor(batch.divisor) and not self.batch_weighting:
            total = totals["divisor"] = tf.reduce_sum(batch.divisor)
            term, scalar = (tf.math.divide_no_nan(t, total) for t in (batch.weight, batch.divisor))
            shares = _Shares(term, scalar, share)

        def on_replica(index: Any, assigned: Terms, replica: Any) -> dict[str, Any]:
            place, shard = index * count + replica, (batch, shares)
            if self.accumulate * count > 1:
                rows = place * size + tf.range(size)
                shard = tf.nest.map_structure(lambda tensor: tf.gather(tensor, rows), shard)
            result = function(_Shard(*shard, fold(key, place), assigned))
            result.grads = {path: summable(grad, place) for path, grad in result.grads.items()}
            return tf.nest.map_structure(tf.convert_to_tensor, vars(result))

        def summable(grad: Any, place: Any) -> Any:
            """A sparse gradient's rows in a place of their own, so that a sum lists all shards'."""
            if not isinstance(grad, tf.IndexedSlices):
                return grad
            parts = grad.values, tf.cast(grad.indices, tf.int64)  # Replicas can't sum int32.
            return [_among_zeros(part, place, self.accumulate * count) for part in parts]

        def micro_batch(index: Any, assigned: Terms) -> dict[str, Any]:
            sums = self.replicas.sum(partial(on_replica, index, assigned))
            if count > 1:
                means = {path: tf.cast(s / count, s.dtype) for path, s in sums["assigned"].items()}
                sums["assigned"] = means
            return sums

        def add_next(index: tf.Tensor, sums: dict[str, Any]) -> tuple[tf.Tensor, dict[str, Any]]:
            new = micro_batch(index, sums["assigned"])
            sums = tf.nest.map_structure(tf.add, sums, new)
            return index + 1, sums | {"assigned": new["assigned"]}

        sums = micro_batch(0, {})
        if self.accumulate > 1:
            _, sums = tf.while_loop(
                lambda i, _: i < self.accumulate, add_next, (1, sums), parallel_iterations=1
            )
        for path, grad in sums["grads"].items():
            if isinstance(grad, list):
                shape = tf.constant(list(self._params[path].shape))
                sums["grads"][path] = merged(tf.IndexedSlices(*grad, shape))
        return Gradients(**sums | totals)

    def _plain(self, loss: Loss, shard: _Shard, chosen: Chosen = lambda *_: True) -> Gradients:
        batch, shares, key, earlier = shard
        with tf.GradientTape() as tape:
            terms, metrics, assigned = self.forward(loss, batch, key, earlier, alone=self._alone)
            # A scalar is spread over the examples, so its shards add up to once itself.
            terms = {
                name: _weighted(values, shares.term if values.shape.rank else shares.scalar)
                for name, values in terms.items()
                if chosen(name, values)
            }
            objective = self._scaled(list(terms.values()) or [0.0])
        metrics = {name: _weighted(values, shares.metric) for name, values in metrics.items()}
        return Gradients(self._gradient(tape, objective), terms, metrics, assigned)

    def _hessian_times(self, vector: Grads, loss: Loss, shard: _Shard) -> Gradients:
        with tf.GradientTape() as tape:
            inner = self._plain(loss, shard)
            objective = self._scaled([tf.reduce_sum(inner.grads[p] * v) for p, v in vector.items()])
        return Gradients(self._gradient(tape, objective), assigned=inner.assigned)

    def _per_example(self, loss: Loss, shard: _Shard) -> Gradients:
        """Clip each example's own gradient, then take the weighted mean."""
        regularisers: set[str] = set()
        forms: dict[str, Factored] = {}

        def one(arguments: tuple[Batch, tf.Tensor]) -> tuple[dict[str, Any], Terms, Terms]:
            example, index = arguments
            batch, key = tf.nest.map_structure(lambda t: t[None], example), fold(shard.key, index)
            with tf.GradientTape() as tape:
                terms, metrics, assigned = self.forward(loss, batch, key, {}, alone=False)
                regularisers.update(name for name, term in terms.items() if not term.shape.rank)
                terms = {name: term[0] for name, term in terms.items() if term.shape.rank}
                objective = self._scaled(list(terms.values()))
            for path in assigned:
                raise ConfigError(
                    f"clip=per_example can't train a layer that assigns its variables ({path}), as "
                    "batch norm does. Remove it (model.batch_norm=false), or use clip=global_norm."
                )
            grads = tape.gradient(objective, self._params)
            forms.update(
                {p: factored(g, self._params[p].shape) for p, g in grads.items() if g is not None}
            )
            metrics = {name: tf.reshape(value, []) for name, value in metrics.items()}
            return {path: form.tensors for path, form in forms.items()}, terms, metrics

        def mean(share: tf.Tensor, values: Any) -> Any:
            return tf.nest.map_structure(lambda tensor: tf.tensordot(share, tensor, 1), values)

        # TensorFlow can't vectorise the gradient of a recurrent layer's loop.
        in_turn = any(isinstance(layer, keras.layers.RNN) for layer in self.role.layers)
        indices = tf.range(shard.batch.weight.shape[0])
        stacked, terms, metrics = _for_each(one, (shard.batch, indices), in_turn)
        each = {path: forms[path].gradients(tensors) for path, tensors in stacked.items()}
        result = self._clipped_mean(each, shard.shares.term)
        result.terms = mean(shard.shares.term, terms)
        result.metrics = mean(shard.shares.metric, metrics)
        if regularisers:  # They belong to no example, so they are added unclipped.
            rest = self._plain(loss, shard, lambda name, _: name in regularisers)
            result.add(rest.terms, rest.grads)
        return result

    def _clipped_mean(self, each: Mapping[str, ExampleGradients], share: tf.Tensor) -> Gradients:
        """The examples' gradients still have the loss scale."""
        clip = self.example_clip
        assert clip
        scale = tf.cast(self.scale.value, tf.float64) if self.scale else tf.ones((), tf.float64)
        chosen = [path for path in clip.paths if path in each]
        norms = tf.sqrt(sum((each[path].squared_norms() for path in chosen), 0 * scale)) / scale
        threshold, weights = tf.cast(clip.threshold, tf.float64), tf.cast(share, tf.float64) / scale
        factors = tf.where(norms <= threshold, tf.ones_like(norms), threshold / norms)

        def summed(paths: Iterable[str], weights: tf.Tensor) -> Grads:
            return {
                p: tf.reshape(each[p].weighted_sum(weights), self._params[p].shape) for p in paths
            }

        raw = summed(each, weights)
        clipped = tf.reduce_sum(share * tf.cast(factors < 1, share.dtype))
        return Gradients(raw | summed(chosen, weights * factors), unclipped=raw, clipped=clipped)

    def _scaled(self, terms: list[Any]) -> tf.Tensor:
        """The sum of the terms, times the loss scale."""
        return tf.add_n(terms) * self.scale.value if self.scale else tf.add_n(terms)

    def _gradient(self, tape: tf.GradientTape, scaled: tf.Tensor) -> Grads:
        """The gradient of a scaled loss, without the scale."""
        grads = {p: g for p, g in tape.gradient(scaled, self._params).items() if g is not None}
        for path, grad in grads.items():
            # The rows of several shards can be put together only if each has as many.
            is_sparse = isinstance(grad, tf.IndexedSlices) and (
                self.accumulate * self.replicas.count == 1 or grad.values.shape.is_fully_defined()
            )
            if not (is_sparse and not self._needs_dense and self.stays_sparse(path, grad)):
                # That adds up a sparse gradient's duplicate rows, which norms and Adam need.
                grad = tf.ensure_shape(tf.convert_to_tensor(grad), self._params[path].shape)
            grads[path] = (
                with_values(grad, values_of(grad) / self.scale.value) if self.scale else grad
            )
        return grads


def _among_zeros(rows: tf.Tensor, place: Any, places: int) -> tf.Tensor:
    """`places` times as many rows, of which the part at `place` is `rows` and the rest is 0."""
    if places == 1:
        return rows
    stacked = tf.scatter_nd([[place]], rows[None], [places, *rows.shape])
    return tf.reshape(stacked, [-1, *rows.shape[1:]])


def _weighted(values: tf.Tensor, share: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(tf.math.multiply_no_nan(values, share))


def _for_each(function: Callable[[Any], Any], examples: Any, in_turn: bool) -> Any:
    """Stack the results for each example: vectorised, unless `in_turn` or under `compile=eager`."""
    if not (tf.executing_eagerly() or in_turn):
        return tf.vectorized_map(function, examples, warn=False)
    first = function(tf.nest.map_structure(lambda tensor: tensor[0], examples))
    like = tf.nest.map_structure(lambda t: tf.TensorSpec(t.shape, t.dtype), first)
    function = tf.autograph.experimental.do_not_convert(function)  # Or map_fn rewrites it.
    return tf.map_fn(function, examples, fn_output_signature=like, parallel_iterations=1)


def _plus(grads: Grads, more: Grads) -> Grads:
    sums = {path: tf.convert_to_tensor(grads[path]) + more[path] for path in more if path in grads}
    return grads | more | sums
