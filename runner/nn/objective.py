"""The configured loss: a sum of named, weighted terms."""

from collections.abc import Callable, Mapping

import keras
import tensorflow as tf

from runner.data.dataset import Spec
from runner.errors import ConfigError
from runner.gradients.chain import with_known_arguments


class Objective:
    """Each term is a function of (y, prediction) with one value per example.

    It is also given `sample_weight` or the data's `spec` if it has a parameter of that name. A term
    that is a Keras layer may have variables, which are trained with the model.
    """

    def __init__(
        self, terms: Mapping[str, tuple[float, Callable[..., tf.Tensor]]], spec: Spec
    ) -> None:
        self.layers = [term for _, term in terms.values() if isinstance(term, keras.Layer)]
        self._spec = spec
        self._terms = {
            name: (weight, with_known_arguments(_per_example(term)))
            for name, (weight, term) in terms.items()
        }

    def __call__(
        self, y: tf.Tensor, prediction: tf.Tensor, weight: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        terms = {}
        for name, (factor, term) in self._terms.items():
            values = tf.convert_to_tensor(
                term(y, prediction, sample_weight=weight, spec=self._spec)
            )
            # A mean over the batch would count its padding, and ignore the examples' weights.
            if not values.shape.is_compatible_with(weight.shape):
                raise ConfigError(
                    f"The loss {name} returns shape {values.shape} for {weight.shape[0]} examples. "
                    "Return one value for each example, as with tf.reduce_mean(…, axis=-1)."
                )
            terms[name] = factor * tf.cast(values, tf.float32)
        return terms


def _per_example(term: Callable[..., tf.Tensor]) -> Callable[..., tf.Tensor]:
    """Keras wraps `call`, in a loss with a mean over the batch."""
    return term.call if isinstance(term, keras.Layer | keras.losses.Loss) else term
