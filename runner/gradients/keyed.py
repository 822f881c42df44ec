"""Makes Keras's and TensorFlow's stateful random operations a function of a key.

Their state lies in kernels and generators that no checkpoint holds, and XLA ignores their seeds.
While `keyed` is active they are swapped for stateless operations, so code that was written for
`Model.fit` draws anew at each step, repeats for a seed and resumes exactly.
"""

import contextlib
import threading
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

import keras
import tensorflow as tf
from keras.src.random import seed_generator
from tensorflow.python.eager.polymorphic_function.polymorphic_function import Function
from tensorflow.python.framework import random_seed
from tensorflow.python.ops import gen_random_ops, random_ops_util, stateful_random_ops
from tensorflow.python.ops.control_flow_v2_func_graphs import WhileBodyFuncGraph

from runner.gradients.patches import Patches
from runner.gradients.random import Key, fold, layer_seed

_thread = threading.local()  # Each replica is traced in a thread of its own.


@contextlib.contextmanager
def keyed(
    key: Key | None,
    seeds: Sequence[keras.Variable] = (),
    advance: bool = False,
    stateful: Sequence[keras.Variable] = (),
) -> Iterator[None]:
    """Random operations within the block draw from `key`. With None, they are left as they are.

    Each draw is independent of the others, except that operations or generators which were given
    the same seed draw alike. `seeds` are the states of the seed generators that checkpoints hold.
    With `advance`, those that were given a seed use and advance their state, as under `Model.fit`.
    The generators whose states are in `stateful` always do.
    """
    outer = getattr(_thread, "draws", None)
    _thread.draws = None if key is None else _Draws(key, seeds, advance, stateful)
    try:
        with _PATCHES:
            yield
    finally:
        _thread.draws = outer


class _Draws:
    """Hands out seeds in one `keyed` block. A public method replaces the `original` it is given."""

    def __init__(
        self,
        key: Key,
        seeds: Sequence[keras.Variable],
        advance: bool,
        stateful: Sequence[keras.Variable],
    ) -> None:
        self._key, self._graph = key, _current_graph()
        self._indices = {id(state): index for index, state in enumerate(seeds)}
        self._advancing = set(self._indices) if advance else set()
        self._stateful = set(map(id, stateful))
        self._counts: Counter[int | None] = Counter()
        self._op_seed: int | None = None

    def iterations(self) -> list[tf.Tensor] | None:
        """The counters of the loops entered within the block, or None if its graph was left."""
        graph, counters = _current_graph(), []
        while graph is not self._graph and getattr(graph, "building_function", False):
            if isinstance(graph, WhileBodyFuncGraph):
                counters.append(graph.inputs[0])
            graph = graph.outer_graph
        return counters if self._graph in (graph, None) else None

    def keras_generator(self, original: Any, generator: Any, ordered: bool = True) -> tf.Tensor:
        state, given = id(generator.state), generator._initial_seed
        # A stateless scope can't carry a new state out of a loop or a condition.
        advances = given is not None and state in self._advancing
        if state in self._stateful or (advances and _current_graph() is self._graph):
            return original(generator, ordered)
        if given is None:
            seed = layer_seed(self._folded(), self._indices.setdefault(state, len(self._indices)))
        else:
            seed = layer_seed(self._folded("generator", given % 2**32), 0)
        return seed + tf.constant([0, self._count(state)], tf.int64)

    def keras_global_generator(self, original: Any) -> Any:
        return SimpleNamespace(next=lambda ordered: self._next_seed())

    def tf_generator(self, original: Any, generator: Any, shape: Any) -> Any:
        if generator is stateful_random_ops.global_generator:
            seed = self._next_seed()
        else:
            with tf.init_scope():
                given = zlib.crc32(generator.state.numpy().tobytes())
            seed = self._seed("generator", given, self._count(id(generator)))
        return random_ops_util.get_key_counter_alg(seed, generator.algorithm)[:2]

    def get_seed(self, original: Any, op_seed: int | None) -> Any:
        """Each function of `tf.random` calls this with its `seed`, just before its operation."""
        self._op_seed = op_seed
        return original(op_seed)

    def operation(self, stateless: Callable[..., tf.Tensor], *args: Any, **options: Any) -> Any:
        given, self._op_seed = self._op_seed, None
        seed = self._next_seed() if given is None else self._seed("operation", given % 2**32)
        kept = {k: v for k, v in options.items() if k not in ("seed", "seed2", "name")}
        return stateless(seed, *args, **kept)

    def tf_function(self, original: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Traces it anew, as an earlier trace has the seeds of an earlier call built in."""
        if tf.executing_eagerly():  # That would be a trace for each step.
            return function.python_function(*args, **kwargs)
        fresh = function._clone(None) if type(function) is Function else function
        return original(fresh, *args, **kwargs)

    def _next_seed(self) -> tf.Tensor:
        return self._seed("draw", self._count(None))

    def _seed(self, *labels: int | str) -> tf.Tensor:
        return tf.cast(self._folded(*labels), tf.int32)

    def _folded(self, *labels: int | str) -> Key:
        return fold(self._key, *labels, *(self.iterations() or ()))

    def _count(self, source: int | None) -> int:
        self._counts[source] += 1
        return self._counts[source] - 1


def _current_graph() -> Any:
    return None if tf.executing_eagerly() else tf.compat.v1.get_default_graph()


def _of_shape(stateless: Any, seed: tf.Tensor, shape: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    return stateless(shape, seed, dtype=dtype)


def _shuffle(seed: tf.Tensor, value: Any) -> tf.Tensor:
    """By sorting, since XLA can't compile the stateless shuffle."""
    draws = tf.random.stateless_uniform(tf.shape(value)[:1], seed, None, None, tf.int32)
    return tf.gather(value, tf.argsort(draws, stable=True))


def _each(shape: tf.Tensor, parameters: Any) -> tf.Tensor:
    return tf.concat([tf.cast(shape, tf.int32), tf.shape(parameters)], 0)


# The stateless form of each operation behind `tf.random`, with a seed before its own arguments.
_STATELESS: dict[str, Callable[..., tf.Tensor]] = {
    "random_standard_normal": partial(_of_shape, tf.random.stateless_normal),
    "truncated_normal": partial(_of_shape, tf.random.stateless_truncated_normal),
    "random_uniform": partial(_of_shape, tf.random.stateless_uniform),
    "random_uniform_int": lambda seed, shape, low, high: tf.random.stateless_uniform(
        shape, seed, low, high, low.dtype
    ),
    "multinomial": lambda seed, logits, count, output_dtype: tf.random.stateless_categorical(
        logits, count, seed, output_dtype
    ),
    "random_gamma": lambda seed, shape, alpha: tf.random.stateless_gamma(
        _each(shape, alpha), seed, alpha, dtype=alpha.dtype
    ),
    "random_poisson_v2": lambda seed, shape, rate, dtype: tf.random.stateless_poisson(
        _each(shape, rate), seed, rate, dtype
    ),
    "random_shuffle": _shuffle,
}


def _within_block(method: Callable[..., Any], first: Any = None) -> Callable[..., Any]:
    """Calls `method` of this thread's draws, with `first` in the place of the original."""

    def replacement(original: Any, *args: Any, **kwargs: Any) -> Any:
        draws = getattr(_thread, "draws", None)
        if draws is None or draws.iterations() is None:
            return original(*args, **kwargs)
        return method(draws, first or original, *args, **kwargs)

    return replacement


_PATCHES = Patches(
    (seed_generator.SeedGenerator, "next", _within_block(_Draws.keras_generator)),
    (seed_generator, "global_seed_generator", _within_block(_Draws.keras_global_generator)),
    (tf.random.Generator, "_prepare_key_counter", _within_block(_Draws.tf_generator)),
    (random_seed, "get_seed", _within_block(_Draws.get_seed)),
    (Function, "__call__", _within_block(_Draws.tf_function)),
    *((gen_random_ops, name, _within_block(_Draws.operation, f)) for name, f in _STATELESS.items()),
)
