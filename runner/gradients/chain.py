"""The interface of clips and transforms, and the chain that runs them in order."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from runner.errors import ConfigError
from runner.gradients.device import on_gpu
from runner.gradients.norms import squared_norm
from runner.gradients.random import Key, fold
from runner.gradients.sparse import values_of, with_values

Grads = dict[str, tf.Tensor]


class Transformed(NamedTuple):
    """A transform's result: gradients, its next state, and whether the update should happen."""

    grads: list[tf.Tensor]
    state: Mapping[str, tf.Tensor] | None = None
    keep: tf.Tensor | bool = True


class Transform:
    """Changes gradients, may own state, and may veto the update.

    A plain function of `grads` that returns new ones will do where there is no state or veto.
    Either kind is also given `params`, `step`, `key` or `state` if it has a parameter of that name.
    """

    def initial_state(self) -> Mapping[str, Any]:
        """Values that are checkpointed, and that a skipped update leaves as they were."""
        return {}

    __call__: Callable[..., Transformed | list[tf.Tensor]]


def with_known_arguments(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap `function` so that keywords it has no parameter for are left out."""
    names = set(inspect.signature(function).parameters)
    options = function.keywords if isinstance(function, functools.partial) else {}

    def call(*arguments: Any, **offered: Any) -> Any:
        for name in offered.keys() & options.keys():
            raise ConfigError(
                f"The runner supplies {name} itself, so give that option another name."
            )
        return function(*arguments, **{k: v for k, v in offered.items() if k in names})

    return call


class MaskedTransform:
    """A transform that acts on the gradients at `paths` alone, with the variables of its state."""

    def __init__(
        self, transform: Callable[..., Any], paths: Sequence[str], is_clip: bool = False
    ) -> None:
        self.paths = paths
        self.is_clip = is_clip
        initial = transform.initial_state() if isinstance(transform, Transform) else {}
        self.state = {
            # A count would be int32, which TensorFlow keeps off a GPU and out of XLA's reach.
            name: tf.Variable(np.int64(value) if type(value) is int else value, trainable=False)
            for name, value in initial.items()
        }
        self._transform = with_known_arguments(transform)
        self._keeps_sparse = hasattr(getattr(transform, "func", transform), "keeps_sparse")

    def __call__(
        self, grads: Grads, params: Mapping[str, keras.Variable], **context: tf.Tensor
    ) -> tuple[Grads, Transformed]:
        """All the gradients after the transform, and what the transform itself returned."""
        paths = [path for path in self.paths if path in grads]
        if not paths:
            return grads, Transformed([])
        if not self._keeps_sparse:
            grads = grads | {path: tf.convert_to_tensor(grads[path]) for path in paths}
        given = [values_of(grads[path]) for path in paths]
        shapes = [grad.shape for grad in given]
        result = self._transform(
            given,
            params=[tf.convert_to_tensor(params[path]) for path in paths],
            state={name: variable.read_value() for name, variable in self.state.items()},
            **context,
        )
        if not isinstance(result, Transformed):
            result = Transformed(result)
        returned = result.grads if isinstance(result.grads, list | tuple) else []
        if [getattr(grad, "shape", None) for grad in returned] != shapes:
            raise ConfigError(
                "A clip or a transform must return one tensor for each gradient, in the same "
                "shapes. From tf.clip_by_global_norm, return only the first of its two results."
            )
        pairs = zip(paths, result.grads, strict=True)
        return grads | {path: with_values(grads[path], new) for path, new in pairs}, result


class Chained(NamedTuple):
    """A chain's result. `state` pairs variables with their values if the update goes ahead."""

    grads: Grads
    keep: tf.Tensor
    clipped: tf.Tensor
    state: list[tuple[tf.Variable, tf.Tensor]]


class Chain:
    """Named transforms, which run in order."""

    def __init__(self, transforms: Mapping[str, MaskedTransform]) -> None:
        self._transforms = transforms
        self.state = {
            f"{name}/{key}": variable
            for name, transform in transforms.items()
            for key, variable in transform.state.items()
        }

    @property
    def is_empty(self) -> bool:
        """Whether it leaves every gradient as it is."""
        return not self._transforms

    def __call__(
        self, grads: Grads, params: Mapping[str, keras.Variable], step: tf.Tensor, key: Key
    ) -> Chained:
        """Run the transforms, without assigning their state."""
        keep, clipped, state = tf.constant(True), tf.constant(False), []
        for name, transform in self._transforms.items():
            after, result = transform(grads, params, step=step, key=fold(key, name))
            if transform.is_clip:
                clipped |= changed(grads, after)
            grads, keep = after, keep & result.keep
            state += [(transform.state[k], value) for k, value in (result.state or {}).items()]
        return Chained(grads, keep, clipped, state)


def changed(before: Grads, after: Grads) -> tf.Tensor:
    """Whether any tensor's norm moved. The norms are needed anyway, so this costs no extra pass."""
    if on_gpu():  # There they are too coarse to tell.
        pairs = ((values_of(grad), values_of(after[path])) for path, grad in before.items())
        return tf.reduce_any([tf.reduce_any(old != new) for old, new in pairs])
    old = tf.stack([squared_norm(grad) for grad in before.values()])
    new = tf.stack([squared_norm(after[path]) for path in before])
    return tf.reduce_any(tf.abs(new - old) > 1e-11 * old)
