"""One call of a loss function that leaves every variable as it was.

What the layers assign, such as batch-norm statistics, comes back as values for the updater to
accept or not. Taking a gradient therefore changes nothing, and a skip has nothing to undo.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from runner.errors import ConfigError
from runner.gradients.batch import Batch, Loss, Terms
from runner.gradients.keyed import keyed
from runner.gradients.random import Key, fold, layer_seed
from runner.gradients.role import Role, by_path


class Outputs(NamedTuple):
    """Float32 loss terms and metrics, and the values that layers assigned, by variable path."""

    terms: Terms
    metrics: Terms
    assigned: Terms


class ForwardPass:
    """Calls a role's loss functions. `seeds` are the states of the task's seed generators.

    Without `keras_semantics`, only those generators draw from the key, whatever seed they were
    given, and what a layer assigns to a trainable variable is dropped. With `by_example`, what the
    layers add to the loss in a call is a term of the examples, and no regulariser.
    """

    def __init__(
        self, role: Role, seeds: Sequence[keras.Variable], keras_semantics: bool, by_example: bool
    ) -> None:
        self._by_example = by_example
        self._networks, self._seeds, self._keras_semantics = role.networks, seeds, keras_semantics
        self._regularised = [w for w in role.trainable.values() if w.regularizer]
        self._params = {id(w): w.value for w in role.trainable.values() if keras_semantics}
        # The variables whose assigned values are returned.
        self.assignable = by_path([*role.weights.values(), *seeds])
        if not keras_semantics:
            self.assignable = {path: w for path, w in role.weights.items() if not w.trainable}

    def __call__(
        self, loss: Loss, batch: Batch, key: Key, assigned: Terms, *, alone: bool
    ) -> Outputs:
        """`assigned` is from the micro-batch before. `alone` says that no pass runs beside this."""
        # Keras finds a regularised weight only if the scope holds it.
        state = [(weight, weight.value) for weight in self._regularised]
        if not self._keras_semantics:
            state += [(seed, layer_seed(key, index)) for index, seed in enumerate(self._seeds)]
        scope = _Scope(state, self._params)
        for path, value in assigned.items():
            scope.add_update((self.assignable[path], value))
        with scope, keyed(key if self._keras_semantics else None, self._seeds, advance=alone):
            result = loss(batch, fold(key, "loss"))
            terms, metrics = result if isinstance(result, tuple) else (result, {})
            own = [term for network in self._networks for term in network.losses]
            added = {id(term) for term in scope.losses if self._by_example}
            if part := [term for term in own if id(term) in added]:
                terms = terms | {"add_loss": tf.fill(batch.weight.shape, _total(part))}
            if part := [term for term in own if id(term) not in added]:
                terms = terms | {"regularization": _total(part)}
        new = {
            p: scope.assigned[id(v)] for p, v in self.assignable.items() if id(v) in scope.assigned
        }
        return Outputs(_checked(terms, batch), _checked(metrics, batch), new)


class _Scope(keras.StatelessScope):
    """Records assignments. `params` are the trainable `tf.Variable`s, by their Keras one's id."""

    def __init__(self, state: list[Any], params: Mapping[int, tf.Variable]) -> None:
        super().__init__(state, collect_losses=True)
        self._params = params
        self.assigned: dict[int, tf.Tensor] = {}

    def add_update(self, update: tuple[keras.Variable, tf.Tensor]) -> None:
        variable, value = update
        self.assigned[id(variable)] = value
        if (param := self._params.get(id(variable))) is not None:
            # As after a real assignment, the gradient is taken at the new value and not through it.
            value = tf.stop_gradient(value) + (param - tf.stop_gradient(param))
        super().add_update((variable, value))


def _total(terms: list[tf.Tensor]) -> tf.Tensor:
    return tf.add_n([tf.reduce_sum(tf.cast(term, tf.float32)) for term in terms])


def _checked(terms: Terms, batch: Batch) -> Terms:
    for name, values in terms.items():
        if not (values.shape.rank == 0 or values.shape.is_compatible_with(batch.weight.shape)):
            raise ConfigError(
                f"The loss term {name!r} has shape {values.shape}. Return one value for each "
                "example, as with tf.reduce_mean(…, axis=-1)."
            )
    return {name: tf.cast(values, tf.float32) for name, values in terms.items()}
