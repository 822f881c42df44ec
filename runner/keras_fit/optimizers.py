"""Catches the updates that a user's step hands to its optimizers."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import keras
import tensorflow as tf
from keras.optimizers import LossScaleOptimizer
from keras.src.optimizers.base_optimizer import BaseOptimizer

from runner.errors import ConfigError
from runner.gradients.patches import Patches

_thread = threading.local()


@dataclass(frozen=True)
class Update:
    """One call of an optimizer's `apply`.

    `loss` is what a tape first differentiated for these variables, if one did. Unlike the
    gradients, it has no loss scale. `apply` takes gradients, and does what the call would have.
    """

    optimizer: keras.Optimizer
    grads: list[Any]
    variables: list[Any]
    loss: tf.Tensor | None
    apply: Callable[[list[Any]], None]


@contextlib.contextmanager
def intercepted(handler: Callable[[Update], None] | None) -> Iterator[None]:
    """Within the block, this thread's updates go to `handler`. Their optimizers are built first."""
    outer = vars(_thread).copy()
    _thread.handler, _thread.losses, _thread.scaled = handler, [], []
    try:
        with _PATCHES:
            yield
    finally:
        vars(_thread).update({"handler": None} | outer)


def _apply(original: Any, optimizer: Any, grads: Any, trainable_variables: Any = None) -> None:
    handler, grads = getattr(_thread, "handler", None), list(grads)
    is_valid = any(g is not None for g in grads) and (optimizer.built or trainable_variables)
    if not (handler and is_valid):
        return original(optimizer, grads, trainable_variables)
    variables = list(trainable_variables or optimizer._trainable_variables)
    if not optimizer.built:
        with keras.src.backend.name_scope(optimizer.name, caller=optimizer):
            optimizer.build(variables)
        optimizer.built = True
    optimizer._check_variables_are_known(variables)

    ids = {id(value_variable(variable)) for variable in variables}
    losses = [loss for sources, loss in _thread.losses if sources & ids and _is_in_reach(loss)]
    _thread.losses = [entry for entry in _thread.losses if not entry[0] & ids]

    def apply(grads: list[Any]) -> None:
        with intercepted(None):  # A wrapper calls its inner optimizer.
            original(optimizer, grads, variables)

    return handler(Update(optimizer, grads, variables, losses[0] if losses else None, apply))


def _gradient(
    original: Any, tape: Any, target: Any, sources: Any, *more: Any, **options: Any
) -> Any:
    result = original(tape, target, sources, *more, **options)
    if getattr(_thread, "handler", None):
        ids = {id(value_variable(source)) for source in tf.nest.flatten(sources)}
        target = next((loss for loss, scaled in _thread.scaled if scaled is target), target)
        terms = [tf.reduce_sum(tf.cast(term, tf.float32)) for term in tf.nest.flatten(target)]
        _thread.losses.append((ids, tf.add_n(terms)))
    return result


def _scale_loss(original: Any, optimizer: Any, loss: Any) -> Any:
    scaled = original(optimizer, loss)
    if getattr(_thread, "handler", None):
        _thread.scaled.append((loss, scaled))
    return scaled


def _is_in_reach(tensor: tf.Tensor) -> bool:
    """A tensor of a loop or a condition that has ended is not."""
    graph = tf.compat.v1.get_default_graph()
    while graph is not None and tf.is_symbolic_tensor(tensor) and graph is not tensor.graph:
        graph = getattr(graph, "outer_graph", None)
    return graph is not None


_PATCHES = Patches(
    *((kind, "apply", _apply) for kind in (BaseOptimizer, LossScaleOptimizer)),
    *((kind, "scale_loss", _scale_loss) for kind in (BaseOptimizer, LossScaleOptimizer)),
    (tf.GradientTape, "gradient", _gradient),
)


def value_variable(variable: Any) -> Any:
    """Return the `tf.Variable` inside a Keras variable. Anything else is returned as it is."""
    return variable._value if isinstance(variable, keras.Variable) else variable


def inner_of(optimizer: keras.Optimizer) -> keras.Optimizer:
    """Return the optimizer that a loss scale wraps, or else the optimizer itself."""
    return optimizer.inner_optimizer if isinstance(optimizer, LossScaleOptimizer) else optimizer


def with_rates(optimizer: keras.Optimizer) -> list[keras.Optimizer]:
    """Return the optimizers within a loss scale and a `MultiOptimizer`, or else this one."""
    return getattr(inner_of(optimizer), "_inner_optimizers", [inner_of(optimizer)])


def set_rate(optimizer: keras.Optimizer, rate: float) -> None:
    """Give this learning rate to an optimizer, or to each one within it."""
    for inner in with_rates(optimizer):
        inner.learning_rate = rate


def held_optimizers(holder: Any) -> dict[str, keras.Optimizer]:
    """Return the optimizers in a model's attributes, however nested, by the names of those."""
    found: dict[str, keras.Optimizer] = {}
    seen: set[int] = set()
    queue: list[tuple[tuple[str, ...], Any]] = [((), holder)]
    for path, value in queue:
        if id(value) in seen:
            continue
        seen.add(id(value))
        parts: Any = ()
        if inner := getattr(value, "_inner_optimizers", None):
            parts = enumerate(inner)
        elif isinstance(value, keras.Optimizer):
            found["_".join(path)] = value
        elif hasattr(value, "given_state"):
            parts = value.given_state().items()
        elif isinstance(value, keras.Layer):
            parts = (item for item in vars(value).items() if not item[0].startswith("_"))
        elif isinstance(value, Mapping | list | tuple):
            parts = value.items() if isinstance(value, Mapping) else enumerate(value)
        queue += [((*path, str(name)), part) for name, part in parts]
    return found


def options_of(optimizer: keras.Optimizer) -> dict[str, Any]:
    """Return its config. A schedule stays the object, since a user's need have no config."""
    if not callable(schedule := optimizer._learning_rate):
        return dict(optimizer.get_config())
    vars(optimizer)["_learning_rate"] = None
    try:
        return {**optimizer.get_config(), "learning_rate": schedule}
    finally:
        vars(optimizer)["_learning_rate"] = schedule


def with_options(optimizer: keras.Optimizer, changes: dict[str, Any]) -> keras.Optimizer | None:
    """Return a new optimizer with these options, or None if this one could take them."""
    if changes.keys() == {"learning_rate"} and not callable(optimizer._learning_rate):
        optimizer.learning_rate = changes["learning_rate"]
        return None
    try:
        new = type(optimizer).from_config(options_of(optimizer) | changes)
    except ValueError as error:
        raise ConfigError(f"{type(optimizer).__name__} refuses its overrides: {error}") from None
    vars(new).update({k: v for k, v in vars(optimizer).items() if k.startswith("_exclude_from")})
    if optimizer.built:  # It keeps the state that it has, where the new options have the same.
        new.build(optimizer._trainable_variables)
        old = {variable.name: variable for variable in optimizer.variables}
        for variable in new.variables:
            if variable.name in old.keys() - {"learning_rate"}:
                variable.assign(old[variable.name])
    return new


def become(outer: keras.Optimizer, new: keras.Optimizer) -> None:
    """Replace an optimizer in place, since a step may refer to it in any way."""
    if outer is not inner_of(outer):
        new = type(outer)(new, outer.initial_scale, outer.dynamic_growth_steps, outer.name)
    object.__setattr__(outer, "__class__", type(new))
    object.__setattr__(outer, "__dict__", vars(new))
