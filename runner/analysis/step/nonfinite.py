"""Watches one forward pass: each example's loss, and the first value that isn't finite."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from runner.analysis.step.probes import GradientCall, unclipped
from runner.gradients.batch import Batch
from runner.gradients.differentiate import Gradients
from runner.gradients.random import Key
from runner.gradients.replicas import Replicas
from runner.gradients.role import layers_of
from runner.training.loop import CompiledLoop


@dataclass(frozen=True)
class NonFinite:
    """`where` is weights, batch, forward, loss, backward or update. `name` is the layer or term."""

    where: str
    name: str | None
    message: str


def watch_forward_pass(
    call: GradientCall, loop: CompiledLoop, real: Gradients
) -> tuple[np.ndarray | None, NonFinite | None]:
    """Each example's loss, if the loss has such terms, and the cause if `real` isn't finite."""
    parts: list[np.ndarray] = []

    def loss(batch: Batch, key: Key) -> Any:
        result = call.loss(batch, key)
        terms = result[0] if isinstance(result, tuple) else result
        if each := [np.asarray(v, np.float32) for v in terms.values() if v.shape.rank]:
            parts.append(np.add.reduce(each))
        return result

    # One device takes the replicas' pieces in turn, with the keys that they had.
    pieces = call.differentiate.accumulate * call.differentiate.replicas.count
    plain = replace(call.differentiate, accumulate=pieces, replicas=Replicas(), scale=None)
    task = loop.task
    networks = [n for role in task.roles.values() for n in role.networks]
    networks += [n for n in (task.model, *task.untrained) if isinstance(n, keras.Layer)]
    with watched(networks) as outputs, np.errstate(all="ignore"):
        unscaled = plain.part(loss, call.batch, call.key, lambda *_: True)
    losses = np.concatenate(parts) if parts else None
    if _finite([real.terms, unclipped(real)]):
        return losses, None
    weights = {path: w for role in task.roles.values() for path, w in role.weights.items()}
    earlier = in_inputs(weights, call.batch) or next(iter(outputs), None)
    return losses, earlier or _after_the_pass(call, real, unscaled)


def in_inputs(weights: Mapping[str, keras.Variable], batch: Any) -> NonFinite | None:
    """What isn't finite before the forward pass."""
    for path, weight in weights.items():
        if not _finite(weight.value):
            return NonFinite("weights", path, f"{path} was not finite before this update")
    if not _finite(batch):
        return NonFinite("batch", None, "the batch holds a value that is not finite")
    return None


def _after_the_pass(call: GradientCall, real: Gradients, unscaled: Gradients) -> NonFinite:
    for name, term in real.terms.items():
        if not _finite(term):
            return NonFinite("loss", name, f"the loss term {name}, from finite layers")
    grads = unclipped(real)
    # The backward pass starts at the output, so the last variable is the first that it reaches.
    path = next(p for p in reversed(call.differentiate.role.trainable) if not _finite(grads.get(p)))
    message = f"the gradient of {path}, in the backward pass"
    if (scale := call.differentiate.scale) and _finite(unscaled.grads):
        message += f". It is finite without the loss scale of {float(scale.value):g}"
    return NonFinite("backward", path, message)


@contextlib.contextmanager
def watched(networks: Sequence[keras.Layer]) -> Iterator[list[NonFinite]]:
    """Yields a list that gets the first layer whose output isn't finite. Inner layers end first."""
    found: list[NonFinite] = []

    def watching(layer: keras.Layer, call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        output = call(*args, **kwargs)
        if not found and not _finite(output):
            found.append(_in_layer(layer, _largest([args, kwargs])))
        return output

    calls = {layer: layer.call for network in networks for layer in layers_of(network)}
    for layer, call in calls.items():
        vars(layer)["call"] = partial(watching, layer, call)
    try:
        yield found
    finally:
        for layer, call in calls.items():
            vars(layer)["call"] = call


def _in_layer(layer: keras.Layer, largest_input: float) -> NonFinite:
    name = layer.path or layer.name
    what = f"{name} ({type(layer).__name__}, {layer.compute_dtype})"
    if not np.isfinite(largest_input):
        return NonFinite("forward", name, f"the input of {what}")
    message = f"the output of {what}, from inputs of up to {largest_input:.3g}"
    if layer.weights:
        message += f" and weights of up to {_largest([w.value for w in layer.weights]):.3g}"
    return NonFinite("forward", name, message)


def _largest(nest: Any) -> float:
    """The largest magnitude among the floats whose values are known, or NaN if one is NaN."""
    leaves = (getattr(t, "flat_values", getattr(t, "values", t)) for t in tf.nest.flatten(nest))
    tensors = (t for t in leaves if tf.is_tensor(t) and not tf.is_symbolic_tensor(t))
    arrays = (np.asarray(t, np.float64) for t in tensors if t.dtype.is_floating)
    return float(np.max([np.abs(array).max(initial=0) for array in arrays], initial=0))


def _finite(nest: Any) -> bool:
    return bool(np.isfinite(_largest(nest)))
