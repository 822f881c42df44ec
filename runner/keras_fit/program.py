"""A model's compiled steps and their state, which last from one fit to the next."""

from collections.abc import Callable
from types import SimpleNamespace

import keras
import tensorflow as tf

from runner.gradients.replicas import Replicas
from runner.keras_fit.loop import StepLoop
from runner.keras_fit.state import ModelState
from runner.keras_fit.step import Step, TrainStep
from runner.keras_fit.updater import KerasUpdater
from runner.training.loop import CompiledLoop, Mode


class KerasProgram(CompiledLoop):
    """Stands where a `Trainer` and its callbacks expect a `CompiledLoop`.

    With `mode` left open, the step runs under XLA only if that is `worth_xla`'s time to compile.
    """

    def __init__(
        self,
        model: keras.Model,
        make_updater: Callable[[str, keras.Optimizer], KerasUpdater],
        seed: int = 0,
        mode: Mode | None = None,
        *,
        worth_xla: bool = False,
    ) -> None:
        self.model, self.replicas = model, Replicas()
        self.task = SimpleNamespace(exact_reason=None, stop_workers=lambda: None)  # type: ignore[assignment]
        self.seed = tf.Variable(seed, dtype=tf.int64, trainable=False)
        self.train_step = TrainStep(model, self.seed, make_updater)
        self.updaters = self.train_step.updaters
        self.state = ModelState(self.train_step)  # type: ignore[assignment]
        self.training = StepLoop(self.train_step, mode, worth_xla=worth_xla)
        self.validation = StepLoop(Step(model, self.seed), "eager" if mode == "eager" else "graph")
        self._keras_function = model.train_function

    @property
    def mode(self) -> Mode:  # type: ignore[override]
        """How the training steps run. It is settled when they are first traced."""
        return self.training.mode

    def suffix(self, role: str) -> str:
        return self.train_step.suffix(role)

    def follow_keras(self) -> bool:
        """Trace anew if Keras would, as after `make_train_function(force=True)`, and say so."""
        self.model.make_train_function()  # That traces nothing yet.
        if is_new := self._keras_function not in (None, self.model.train_function):
            self.training.clear()
            self.validation.clear()
        self._keras_function = self.model.train_function
        return is_new
