"""A call of `Model.fit`, and the live objects that its arguments stand for."""

import contextlib
import inspect
import threading
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import keras
import tensorflow as tf
from keras.src.backend import config as keras_config
from keras.src.backend.tensorflow.trainer import TFEpochIterator
from keras.src.backend.tensorflow.trainer import Trainer as KerasBase
from keras.src.trainers.data_adapters import array_slicing
from keras.src.trainers.trainer import BaseTrainer

from runner.config.overrides import Override
from runner.errors import ConfigError
from runner.gradients.patches import Patches
from runner.keras_fit.data import Epochs
from runner.keras_fit.function import FunctionModel
from runner.keras_fit.sources import Source, iterable_source, keras_source
from runner.keras_fit.trainer import Fit

_SIGNATURE = inspect.signature(BaseTrainer.fit)  # That of `Model.fit`, which may have been patched.
_thread = threading.local()


@dataclass(frozen=True)
class Call:
    """A model, and every argument of `Model.fit` as an attribute of `given`."""

    model: keras.Model
    given: SimpleNamespace
    overrides: Sequence[Override] = ()  # Those of a `runner.fit` in a script.

    @classmethod
    def of(cls, model: keras.Model, *args: Any, **kwargs: Any) -> "Call":
        """Return the call, if it is one that can be trained here."""
        bound = _SIGNATURE.bind(model, *args, **kwargs)
        bound.apply_defaults()
        del bound.arguments["self"]
        model._assert_compile_called("fit")
        if model._distribute_strategy or tf.distribute.has_strategy():
            raise ConfigError(
                "runner.fit trains on one device, and this model is under a tf.distribute "
                "strategy. Build it outside strategy.scope(), or use `runner train` with "
                "strategy=mirrored."
            )
        if _is_overridden(model, "make_train_function"):
            raise ConfigError(
                "runner.fit calls the model's train_step, so its own make_train_function would be "
                "passed over. Move that code into train_step, or use Model.fit."
            )
        return cls(model, SimpleNamespace(**bound.arguments))

    @property
    def callbacks(self) -> list[keras.callbacks.Callback]:
        """Those that were given, in whatever container."""
        given = self.given.callbacks
        return keras.tree.flatten(getattr(given, "callbacks", given) or [])

    def live(self, seed: int, number: int) -> Fit:
        """Return the data and callbacks of the call, as fit `number` of a run with this seed."""
        model, given = self.model, self.given
        if (limit := keras_config.max_epochs()) and limit < given.epochs:
            warnings.warn(f"Limiting epochs to {limit}", stacklevel=2)
            given.epochs = limit
        train, validation = (given.x, given.y, given.sample_weight), given.validation_data
        if given.validation_split and validation is None:
            train, validation = array_slicing.train_validation_split(train, given.validation_split)
        source = self._source(*train, (seed, number))
        data = Epochs(source, given.steps_per_epoch, model.steps_per_execution)
        hooks = given.callbacks
        if not isinstance(hooks, keras.callbacks.CallbackList):
            parameters = {"verbose": given.verbose, "epochs": given.epochs, "steps": data.steps}
            hooks = keras.callbacks.CallbackList(
                hooks, True, given.verbose != 0, model, **parameters
            )
        hooks._async_train = hooks._async_test = False  # A checkpoint must see each hook's work.
        validation = None if validation is None else self._validation(validation, hooks)
        when = given.epochs, given.initial_epoch, given.validation_freq
        return Fit(data, validation, hooks, *when, number)

    def _source(self, x: Any, y: Any, sample_weight: Any, seed: Sequence[int]) -> Source:
        given, is_function = self.given, isinstance(self.model, FunctionModel)
        if is_function and x is None and not given.steps_per_epoch:
            raise ConfigError(
                "A step without data needs steps_per_epoch, to say how long to train."
            )
        is_keras = isinstance(x, tf.data.Dataset | keras.utils.PyDataset | tuple | dict)
        if is_function and y is None and not (is_keras or hasattr(x, "__array__")):
            for name in ("batch_size", "sample_weight", "class_weight"):
                if getattr(given, name) is not None:
                    raise ConfigError(f"A {type(x).__name__} holds whole batches. Remove {name}.")
            return iterable_source(x, eager=self.model.run_eagerly)
        with warnings.catch_warnings():
            if is_function:
                warnings.filterwarnings("ignore", "`shuffle=True` was passed")
            return keras_source(
                x,
                seed,
                y=y,
                sample_weight=sample_weight,
                batch_size=given.batch_size,
                steps_per_epoch=given.steps_per_epoch,
                shuffle=given.shuffle,
                class_weight=given.class_weight,
            )

    def _validation(self, data: Any, hooks: Any) -> Epochs | Callable[[], dict[str, Any]]:
        model, steps = self.model, self.given.validation_steps
        if isinstance(model, FunctionModel):
            raise ConfigError(
                "A hand-written step has no test step to validate with. Score the model in a "
                "callback's on_epoch_end, and add the result to its logs as val_loss."
            )
        model._should_eval(0, self.given.validation_freq)  # A bad one is refused before training.
        x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
        size = self.given.validation_batch_size or self.given.batch_size
        parts = {"x": x, "y": y, "sample_weight": sample_weight, "batch_size": size}
        if not (_is_overridden(model, "evaluate") or _is_overridden(model, "make_test_function")):
            source = keras_source(**parts, steps_per_epoch=steps, shuffle=False)
            return Epochs(source, steps, model.steps_per_execution)
        iterator = TFEpochIterator(
            model.distribute_strategy,
            **parts,
            steps_per_epoch=steps,
            steps_per_execution=model.steps_per_execution,
        )

        def evaluate() -> dict[str, Any]:
            model._eval_epoch_iterator = iterator
            try:
                options = {"steps": steps, "callbacks": hooks, "return_dict": True}
                return model.evaluate(**parts, **options, _use_cached_eval_dataset=True)
            finally:
                model._eval_epoch_iterator = None

        return evaluate


Handler = Callable[[Call], keras.callbacks.History]


@contextlib.contextmanager
def intercepted(handler: Handler | None) -> Iterator[None]:
    """Within the block, this thread's calls of `Model.fit` go to `handler`.

    A subclass's own `fit` runs as it is, up to its call of Keras's. One that the handler causes,
    as in a callback, is Keras's.
    """
    outer, _thread.handler = current_handler(), handler
    try:
        with _PATCHES:
            yield
    finally:
        _thread.handler = outer


def current_handler() -> Handler | None:
    """Return where this thread's calls of `Model.fit` go, if not to Keras."""
    return getattr(_thread, "handler", None)


def call_fit(model: keras.Model, handler: Handler, /, *args: Any, **kwargs: Any) -> Any:
    """Return `model.fit(*args, **kwargs)`, with `handler` in the place of Keras's own method.

    Whatever stands at `Model.fit` is passed over, since it may be what called this. So is a
    subclass's `fit` that is already running.
    """
    own = model.fit
    with intercepted(handler):
        if type(model).fit in (keras.Model.fit, KerasBase.fit) or _runs(own):
            return _fit(None, model, *args, **kwargs)
        return own(*args, **kwargs)


def _runs(method: Any) -> bool:
    """Whether this thread is within a call of the bound method."""
    code = getattr(inspect.unwrap(method), "__code__", None)
    return any(
        frame.f_code is code and any(value is method.__self__ for value in frame.f_locals.values())
        for frame, _ in traceback.walk_stack(inspect.currentframe())
    )


def _fit(original: Any, model: keras.Model, *args: Any, **kwargs: Any) -> Any:
    if not (handler := current_handler()):
        return original(model, *args, **kwargs)
    with intercepted(None):
        return handler(Call.of(model, *args, **kwargs))


_PATCHES = Patches((KerasBase, "fit", _fit))


def _is_overridden(model: keras.Model, name: str) -> bool:
    return getattr(getattr(model, name), "__func__", None) is not getattr(KerasBase, name)
