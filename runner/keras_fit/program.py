"""A model's compiled steps and their state, which last from one fit to the next."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, Literal

import keras
import tensorflow as tf

from runner.errors import ConfigError
from runner.gradients.replicas import Replicas
from runner.keras_fit.data import Epochs
from runner.keras_fit.hooks import Batches
from runner.keras_fit.loop import StepLoop
from runner.keras_fit.optimizers import held_optimizers, with_rates
from runner.keras_fit.sources import Source
from runner.keras_fit.state import ModelState
from runner.keras_fit.step import Step, TrainStep
from runner.keras_fit.updater import KerasUpdater
from runner.training.callback import Rows
from runner.training.loop import CompiledLoop, Mode
from runner.training.rate_search import find_rate


class KerasProgram(CompiledLoop):
    """Stands where a `Trainer` and its callbacks expect a `CompiledLoop`.

    With `mode` at `auto`, the step runs under XLA only if so many `steps` repay compiling it.
    """

    def __init__(
        self,
        model: keras.Model,
        make_updater: Callable[[str, keras.Optimizer], KerasUpdater],
        seed: int,
        mode: Mode | Literal["auto"],
        steps: int,
    ) -> None:
        self.model, self.replicas = model, Replicas()
        self.task = SimpleNamespace(exact_reason=None, stop_workers=lambda: None)  # type: ignore[assignment]
        self.seed = tf.Variable(seed, dtype=tf.int64, trainable=False)
        self.train_step = TrainStep(model, self.seed, make_updater)
        self.updaters = self.train_step.updaters
        self.state = ModelState(self.train_step)  # type: ignore[assignment]
        self.training = StepLoop(self.train_step, None if mode == "auto" else mode, steps)
        self.validation = StepLoop(Step(model, self.seed), "eager" if mode == "eager" else "graph")
        self._keras_function = model.train_function

    @property
    def mode(self) -> Mode:  # type: ignore[override]
        """How the training steps run. It is settled when they are first traced."""
        return self.training.mode

    def retrace(self) -> None:
        self.training.retrace()

    def run_on(self, source: Source, first: int, last: int) -> tuple[Rows, bool]:
        """Take the steps after `first`, up to `last`, on an endless source, and call no hook."""
        batches = Batches("train", self.training, Epochs(source, None, 1), hooks=None)
        try:
            batches.prepare()
            return batches.run(first, last)
        finally:
            batches.end_epoch()

    def find_rate(self, data: Epochs, steps: int) -> dict[str, Any]:
        """Search for the rate of a fit of `steps` steps on this data, which has yet to be read."""
        own = [inner for one in held_optimizers(self.model).values() for inner in with_rates(one)]
        if self.mode == "eager" or any(callable(one._learning_rate) for one in own):
            raise ConfigError(
                "optimizer.learning_rate=auto needs a step that is traced, and an optimizer with "
                "no schedule of its own. Give a number, or sweep over several."
            )
        self.run_on(data.source.for_trials(0), 0, 0)
        return find_rate(self, lambda *span: self.run_on(data.source.for_trials(0), *span), steps)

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
