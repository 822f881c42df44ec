"""Runs a network on the host, between an environment's steps.

One call into TensorFlow costs more than a small network and an environment's step together, so a
plain stack of dense layers is run in NumPy. Any other network goes through TensorFlow.
"""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from runner.blas import one_blas_thread
from runner.gradients.keyed import keyed
from runner.gradients.random import Key
from runner.gradients.variables import value_of

Function = Callable[[np.ndarray], np.ndarray]

_ACTIVATIONS: dict[Any, Function] = {
    keras.activations.linear: lambda x: x,
    keras.activations.relu: lambda x: np.maximum(x, 0),
    keras.activations.tanh: np.tanh,
}
_IDLE = (keras.layers.InputLayer, keras.layers.Dropout)
_SHAPING = (keras.layers.Flatten, keras.layers.Reshape)


class Inference:
    """Runs `network` on arrays. `function` makes a graph, as `Context.function` does."""

    def __init__(self, network: keras.Model, function: Callable[..., Any]) -> None:
        flat = len(network.input.shape) == 2
        self._stack = _dense_stack(network, type(network)) if flat else None
        self.in_numpy, self._network = self._stack is not None, network

        def forward(x: tf.Tensor, key: Key) -> tf.Tensor:
            with keyed(key):
                return network(x, training=False)

        self._graph = function(forward)

    def now(self, rng: np.random.Generator, *, copy: bool = False) -> Function:
        """The network as a function of arrays, good until its weights next change.

        A `copy` keeps the present weights, and any thread may call it on any number of rows.
        Any noise that it draws follows from `rng`'s seed, and is new at each call.
        """
        if self._stack is None:
            seed, calls = rng.spawn(1)[0].integers(2**31 - 1), itertools.count()
            graph = self._on_weights if copy else self._graph
            weights = [tf.identity(weight.value) for weight in self._network.weights if copy]
            return lambda x: np.asarray(graph(x, np.array([seed, next(calls)], np.int64), *weights))
        stages = [_stage(layer) for layer in self._stack]

        def forward(x: np.ndarray) -> np.ndarray:
            for stage in stages:
                x = stage(x)
            return x

        return forward

    @functools.cached_property
    def _on_weights(self) -> Callable[..., tf.Tensor]:
        """Traced once and for all, because tracing is not safe beside other threads' work."""
        network = self._network

        def forward(x: tf.Tensor, key: Key, *weights: tf.Tensor) -> tf.Tensor:
            with keras.StatelessScope(list(zip(network.weights, weights, strict=True))), keyed(key):
                return network(x, training=False)

        specs = [tf.TensorSpec(network.input.shape), tf.TensorSpec([2], tf.int64)]
        specs += [tf.TensorSpec(weight.shape, weight.value.dtype) for weight in network.weights]
        return tf.function(forward, autograph=False).get_concrete_function(*specs)


@contextlib.contextmanager
def acting() -> Iterator[None]:
    """Run NumPy on one thread, with silent overflow: the guard reports a diverging policy."""
    with one_blas_thread(), np.errstate(all="ignore"):
        yield


def _dense_stack(model: keras.Model, functional: type) -> list[keras.Layer] | None:
    """Its dense and activation layers in order, if it does nothing else to a vector."""
    stack: list[keras.Layer] = []
    for part in model.operations:
        kind = type(part)  # A subclass might do anything.
        calls = [node.arguments.kwargs for node in part._inbound_nodes if node.input_tensors]
        if len(calls) > 1 or any(keywords.get("training") for keywords in calls):
            return None
        if kind is functional and (inner := _dense_stack(part, functional)) is not None:
            stack += inner
        elif kind in (keras.layers.Dense, keras.layers.Activation) and _is_plain(part):
            stack.append(part)
        elif not (kind in _IDLE or (kind in _SHAPING and len(part.output.shape) == 2)):
            return None
    return stack


def _is_plain(layer: keras.Layer) -> bool:
    return (
        layer.dtype_policy.name == "float32"
        and layer.activation in _ACTIVATIONS
        and not getattr(layer, "lora_enabled", False)
    )


def _stage(layer: keras.Layer) -> Function:
    activation = _ACTIVATIONS[layer.activation]
    if isinstance(layer, keras.layers.Activation):
        return activation
    kernel = value_of(layer.kernel.value)
    bias = value_of(layer.bias.value) if layer.use_bias else np.float32(0)
    return lambda x: activation(x @ kernel + bias)
