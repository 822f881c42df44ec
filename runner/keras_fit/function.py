"""Makes a hand-written training step into a model, so that all else can treat it as one."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import keras
import tensorflow as tf

from runner.errors import ConfigError
from runner.keras_fit.optimizers import held_optimizers

_KINDS = (keras.Layer, keras.Optimizer, keras.Metric, keras.Variable, tf.Variable, tf.Module)


class FunctionModel(keras.Model):
    """A model whose `train_step` calls `step`, and whose weights are those of `state`.

    `step` takes a batch, the parts of a batch or nothing. It returns a loss or a dictionary of
    numbers, and an epoch's logs are their means.
    """

    def __init__(self, step: Callable[..., Any], state: Mapping[str, Any]) -> None:
        super().__init__(name="step")
        self.step = _Untracked(getattr(step, "python_function", step), dict(state))
        leaves = keras.tree.flatten(self.step.state)
        for leaf in leaves:
            if not isinstance(leaf, (*_KINDS, keras.random.SeedGenerator)):
                raise ConfigError(
                    f"state holds a {type(leaf).__name__}, which a checkpoint can't. Give models, "
                    "optimizers, metrics and variables. Keep a number in a tf.Variable."
                )
        # Keras finds its own layers and variables among these, but not TensorFlow's.
        self._parts = [leaf for leaf in leaves if not isinstance(leaf, keras.Optimizer)]
        modules = (m.variables for m in leaves if isinstance(m, tf.Module))
        plain = [
            v for v in (*leaves, *keras.tree.flatten(list(modules))) if isinstance(v, tf.Variable)
        ]
        self._plain = [keras.Variable(v, dtype=v.dtype.name, trainable=v.trainable) for v in plain]
        optimizers = list(held_optimizers(self.step.state).values())
        self.compile(optimizers[0] if optimizers else None, auto_scale_loss=False)
        self.built = True

    @property
    def metrics(self) -> list[keras.Metric]:
        """The mean of each number that the step returns."""
        return list(self.step.means.values())

    def given_state(self) -> dict[str, Any]:
        """Return `state`."""
        return self.step.state

    def train_step(self, data: Any) -> dict[str, tf.Tensor]:
        """Call the step."""
        result = self.step.function(*self.step.arguments(data))
        return self.step.record(result)


def model_for(step: Any, state: Mapping[str, Any] | None) -> FunctionModel:
    """Return the model for a hand-written step: that of its last fit, if it has the same state."""
    if not callable(step) or isinstance(step, type | keras.Layer):
        raise ConfigError(
            f"runner.fit takes a compiled Keras model or a step, not a {type(step).__name__}."
        )
    if not isinstance(state, Mapping) or not state:
        raise ConfigError(
            'A hand-written step needs all that it changes, as in state={"net": net, "opt": opt}.'
        )
    memory = getattr(getattr(step, "__self__", step), "__dict__", {})
    model = memory.get("_runner_model")
    given = [getattr(step, "python_function", step), *map(id, keras.tree.flatten(dict(state)))]
    if not model or given != [model.step.function, *map(id, keras.tree.flatten(model.step.state))]:
        model = memory["_runner_model"] = FunctionModel(step, state)
    return model


class _Untracked:
    """A step and its state, out of the reach of Keras's tracking of attributes."""

    def __init__(self, function: Callable[..., Any], state: dict[str, Any]) -> None:
        self.function, self.state = function, state
        self.means: dict[str, keras.metrics.Mean] = {}
        self._signature = inspect.signature(function)

    @tf.autograph.experimental.do_not_convert
    def arguments(self, batch: Any) -> tuple[Any, ...]:
        parts = tuple(batch) if isinstance(batch, tuple | list) else (batch,)
        needed = sum(one.default is one.empty for one in self._signature.parameters.values())
        for arguments in [(batch,)] if needed == 1 else [parts, (batch,)]:
            try:
                self._signature.bind(*arguments)
            except TypeError:
                continue
            return arguments
        raise ConfigError(
            f"The step takes {self._signature}, and a batch has {len(parts)} parts. "
            "Have it take the batch, or each of its parts."
        )

    @tf.autograph.experimental.do_not_convert
    def record(self, result: Any) -> dict[str, tf.Tensor]:
        if result is None or isinstance(result, tuple | list):
            raise ConfigError(
                f"The step returned {'nothing' if result is None else 'several values'}. Return "
                'the loss, or a dictionary of numbers such as {"loss": loss, "accuracy": accuracy}.'
            )
        named = result if isinstance(result, Mapping) else {"loss": result}
        logs = {name: tf.reduce_mean(tf.cast(value, tf.float32)) for name, value in named.items()}
        for name, value in logs.items():
            if name not in self.means:
                with tf.init_scope():
                    self.means[name] = keras.metrics.Mean(name=name.replace("/", "_"))
                self.means[name].name = name
            self.means[name].update_state(value)
        return logs
