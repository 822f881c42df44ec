"""The configured loss: a sum of named, weighted terms, which may be Keras's losses."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import keras
import tensorflow as tf

from runner.data.dataset import Spec
from runner.errors import ConfigError, listed
from runner.gradients.chain import with_known_arguments
from runner.nn import keras_losses
from runner.nn.activations import PROBABILITIES, bounds_logits
from runner.nn.network import Output, own_labels

_OF_LOGITS = ("logits", "probabilities")


class KerasLoss:
    """A Keras loss, which is given targets and predictions in the form that `Model.fit` would.

    A user's own gets the source's labels, or with `numbered` the classes' numbers.
    """

    def __init__(self, loss: Callable[..., tf.Tensor], numbered: bool = False) -> None:
        is_object = isinstance(loss, keras.losses.Loss)
        function = loss.func if isinstance(loss, functools.partial) else loss
        kinds: Any = [function] if hasattr(function, "__name__") else type(function).__mro__
        names = [f"{kind.__module__}.{kind.__name__}" for kind in kinds]
        self._name = kinds[0].__name__
        options = getattr(loss, "_fn_kwargs", None) or getattr(loss, "keywords", {})
        stock = next((name for name in names if keras_losses.expects(name)), "")
        self.expects = keras_losses.expects(stock) or keras_losses.UNKNOWN
        self.loss, self.target = loss, f"keras.losses.{stock.rpartition('.')[2]}"
        self._is_own, self._takes_labels = not stock, not (stock or numbered)
        self.ignore_class = options.get("ignore_class")
        reduction = getattr(loss, "reduction", "mean")
        self.reduction = "sum" if reduction in (None, "none") else reduction  # As a tape does.
        self._pools = (
            self.target.lower().endswith(("dice", "tversky")) and options.get("axis") is None
        )
        is_mean = self.reduction in ("mean", "sum_over_batch_size")
        self.whole_batch = self._pools or not is_mean or self.expects.prediction == "own"
        asks = "from_logits" in inspect.signature(kinds[0]).parameters  # A subclass of the user's.
        self._takes_logits = options.get(
            "from_logits", getattr(loss, "from_logits", asks and is_object)
        )
        self._call = getattr(loss, "call", loss)  # An object's `__call__` averages the batch.
        self._lone_target: tuple[int, ...] = ()

    def __call__(self, y: tf.Tensor, prediction: tf.Tensor, output: Output) -> tf.Tensor:
        """The loss of each example."""
        spec, form = output.spec, self.expects.prediction
        squash, one_hot = PROBABILITIES.get(spec.predicts), self.expects.one_hot
        if self._takes_labels and (labels := own_labels(spec)):
            y = tf.gather(labels, tf.cast(y, tf.int64))
        if self._is_own and output.one_unit:
            prediction, squash = prediction[:, 1:] - prediction[:, :1], "sigmoid"
            y = y if y.shape.rank == 1 else y[:, 1:]
        elif spec.predicts == "classes" and y.shape.rank == 1:
            one_hot |= self._takes_labels and spec.one_hot
            y = tf.one_hot(y, spec.outputs) if one_hot else y
        if form != "standardized":
            y, prediction = output.in_units(y), output.in_units(prediction)
        if (output.activation_removed or form in _OF_LOGITS) and not self._takes_logits:
            prediction = keras.activations.get(squash)(prediction)
        if y.shape.rank > 1 and prediction.shape[1] == spec.outputs:
            y, prediction = (tf.reshape(each, (-1, *output.shape)) for each in (y, prediction))
        if self._is_own and y.shape[1:] in ((), (1,)):
            y = tf.reshape(y, (-1, *self._lone_target))
        values = self._call(tf.cast(y, tf.float32), prediction)
        if self._pools:
            return tf.fill(tf.shape(y)[:1], values)
        if not values.shape.rank:
            raise ConfigError(
                f"The loss {self._name} returns one number for a whole batch, which can't be "
                "weighted or split. Have it return one for each example."
            )
        return tf.reduce_mean(values, list(range(1, values.shape.rank)))

    def bind(self, output: Output) -> None:
        """Prepare for a model's output, or refuse one that this loss can't learn from."""
        form, predicts = self.expects.prediction, output.spec.predicts
        if self._is_own:
            self._lone_target = _lone_target(self._call, output)
        if self.expects.predicts in PROBABILITIES and self.expects.predicts != predicts:
            raise ConfigError(
                f"The loss {self._name} is for {self.expects.predicts}, and the targets are taken "
                f"as {predicts}. Write _predicts_: {self.expects.predicts} in its file."
            )
        if self.estimates_labels(output):
            raise ConfigError(
                f"The loss {self._name} may take the labels {listed(output.spec.classes or ())} "
                "for quantities or for classes. Write _predicts_: numbers or flags in its file."
            )
        if form == "rates" and output.activation == "linear":
            raise ConfigError(
                f"The loss {self._name} takes the logarithm of the prediction, which a linear last "
                "layer can make negative. Use a model of your own that ends in softplus."
            )
        if form in _OF_LOGITS or self._takes_logits:
            _check_logits(output)

    def estimates_labels(self, output: Output) -> bool:
        """Whether it may train a model's one unit to be the label itself, and not a logit."""
        if not (self._takes_labels and output.one_unit) or output.activation_removed:
            return False
        if own_labels(output.spec):
            return output.estimates_labels
        # For the label 0, an estimate is best at 0, and a logit is better below.
        y = tf.reshape([0.0, 1.0], (2, *_lone_target(self._call, output)))
        exact, lower = tf.constant([[0.0], [1.0]]), tf.constant([[-1.0], [1.0]])
        with contextlib.suppress(Exception):  # Any fault shows when it is really called.
            loss = tf.function(self._call).get_concrete_function(y, exact)
            if not loss.variables:  # Or this would change its state.
                return bool(tf.reduce_sum(loss(y, exact)) < tf.reduce_sum(loss(y, lower)))
        return False


def _lone_target(loss: Callable[..., tf.Tensor], output: Output) -> tuple[int, ...]:
    """The shape, () or (1,), in which a loss is to get a target that is one number.

    It is the source's, unless only the other one avoids an error or pairing every target with every
    prediction. A table's column has no shape that the loss could have been written for.
    """
    spec, rows = output.spec, 101  # No other axis is likely to be as long.
    given = (1,) if spec.target_shape[len(spec.positions) :] == (1,) else ()
    prediction = tf.TensorSpec((rows, *((1,) if output.one_unit else output.shape)))
    for shape in (given, () if given else (1,)):
        with contextlib.suppress(Exception):  # Any other fault shows when it is really called.
            traced = tf.function(loss).get_concrete_function(
                tf.TensorSpec((rows, *shape)), prediction
            )
            if not _broadcasts(traced.graph, rows):
                return shape
    return given


def _broadcasts(graph: tf.Graph, rows: int) -> bool:
    """Whether a loss pairs targets with predictions. A ranking loss pairs each with their like."""

    def has_pairs(tensors: list[tf.Tensor]) -> bool:
        return any(x.shape.rank and list(x.shape).count(rows) > 1 for x in tensors)

    origins = {x.op.name: {index} for index, x in enumerate(graph.inputs[:2])}
    for op in graph.get_operations():
        found = origins.setdefault(op.name, set())
        if op.type != "Shape":
            found.update(*(origins[x.op.name] for x in op.inputs))
        if len(found) == 2 and has_pairs(op.outputs) and not has_pairs(op.inputs):
            return True
    return False


class Objective:
    """The weighted terms of a loss: functions of (y, prediction), with a value per example.

    A term is also given `sample_weight` or the data's `spec` if it has a parameter of that name. A
    term that is a Keras layer may have variables, which are trained with the model.

    A `whole_batch` loss has a `reduction` that is no mean, or can't be split into examples, and so
    needs Keras's step. `own_form` is such a loss that takes the model's output as it is.
    """

    def __init__(
        self, terms: Mapping[str, tuple[float, Callable[..., tf.Tensor]]], spec: Spec
    ) -> None:
        self.layers = [term for _, term in terms.values() if isinstance(term, keras.Layer)]
        self._terms, self._output = terms, Output(spec, (spec.outputs,), "unknown")
        self.whole_batch, self.reduction, self.own_form = False, "sum_over_batch_size", None
        for _, term in terms.values():
            if isinstance(term, KerasLoss) and term.whole_batch:
                self.whole_batch, self.reduction = True, term.reduction
                self.own_form = term.loss if term.expects.prediction == "own" else None

    def bind(self, output: Output) -> None:
        """Apply to this output of a model from now on, or refuse it if a term can't."""
        self._output = output
        for _, term in self._terms.values():
            (term.bind if isinstance(term, KerasLoss) else _check_logits)(output)

    def __call__(
        self, y: tf.Tensor, prediction: tf.Tensor, weight: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        """Each term's value for each example. Quantities are given standardised."""
        terms = {}
        for name, (factor, term) in self._terms.items():
            if isinstance(term, KerasLoss):
                values = term(y, prediction, self._output)
            else:
                call = term.call if isinstance(term, keras.Layer | keras.losses.Loss) else term
                offered = {"sample_weight": weight, "spec": self._output.spec}
                values = tf.convert_to_tensor(with_known_arguments(call)(y, prediction, **offered))
            # A mean over the batch would count its padding, and ignore the examples' weights.
            if not values.shape.is_compatible_with(weight.shape):
                raise ConfigError(
                    f"The loss {name} returns shape {values.shape} for {weight.shape[0]} examples. "
                    "Return one value for each example, as with tf.reduce_mean(…, axis=-1)."
                )
            terms[name] = factor * tf.cast(values, tf.float32)
        return terms


def _check_logits(output: Output) -> None:
    predicts, activation = output.spec.predicts, output.activation
    harmless = output.activation_removed or (activation, predicts) == ("log_softmax", "classes")
    if predicts in PROBABILITIES and bounds_logits(activation) and not harmless:
        raise ConfigError(
            f"{output.label} ends in {activation}, and the loss needs logits for {predicts}. "
            f"End it without an activation, or in {PROBABILITIES[predicts]}."
        )
