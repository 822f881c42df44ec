"""Calls Keras's callbacks from a `Trainer` whose task is not a call of `fit`."""

import math
from collections.abc import Mapping
from dataclasses import asdict
from types import SimpleNamespace
from typing import Any

import keras
import numpy as np

from runner.errors import ConfigError
from runner.gradients.updater import Updater
from runner.keras_fit.attributes import Attributes
from runner.keras_fit.hooks import watches_batches
from runner.keras_fit.trainer import HOW_TO_SAVE, LOST, go_on_inexactly, metric_name
from runner.keras_fit.updater import KerasUpdater
from runner.training.callback import Callback, Rows
from runner.training.callbacks.evaluation import Validation
from runner.training.loop import CompiledLoop
from runner.training.trainer import Trainer
from runner.training.window import Window

_BEFORE_END = "before_end/"


class KerasCallbacks(Callback):
    """Calls their hooks as `Model.fit` does, with an epoch of so many steps and then a validation.

    A checkpoint holds their attributes. What the end of a run does to those and to the weights is
    undone by a resume, since a longer run would not have done it.
    """

    state: dict[str, Any]

    def __init__(
        self, callbacks: Mapping[str, keras.callbacks.Callback], loop: CompiledLoop, epoch: int
    ) -> None:
        self._callbacks, self._epoch, self._model = callbacks, epoch, _Model(loop)
        self._attributes = {name: Attributes([one]) for name, one in callbacks.items()}
        self._each_batch = any(watches_batches(one, "train") for one in callbacks.values())
        self._hooks: Any = None
        self._window = Window()
        self._logs: dict[str, Any] = {}
        # `begun` is the step for which the hooks that begin an epoch and a batch were last called.
        self.state = {"attributes": {}, "window": {}, "begun": None, "stopped": False}

    def next_stop(self, trainer: Trainer) -> int:
        step = trainer.step
        return step + 1 if self._each_batch else (step // self._epoch + 1) * self._epoch

    def on_start(self, trainer: Trainer) -> None:
        params = {"epochs": math.ceil(trainer.steps / self._epoch), "steps": self._epoch}
        self._hooks = keras.callbacks.CallbackList(
            list(self._callbacks.values()), model=self._model, verbose=0, **params
        )
        saved = self.state["attributes"]
        weights = trainer.loop.state.snapshot() if saved else {}
        self._hooks.on_train_begin()
        if saved:
            if self.state["begun"] == trainer.step:  # It may set up what no checkpoint holds.
                self._hooks.on_epoch_begin(trainer.step // self._epoch)
            for name, variable in trainer.loop.state.variables.items():
                variable.assign(self.arrays.get(_BEFORE_END + name, weights[name]))
            for name in saved.keys() & self._attributes.keys():  # A replay leaves some out.
                if lost := self._attributes[name].restore(saved[name], self.arrays):
                    go_on_inexactly(trainer.loop.task, LOST.format(", ".join(lost)), HOW_TO_SAVE)
        self._window = Window(**self.state["window"])
        self._model.stop_training |= self.state["stopped"]
        self._go_on(trainer)

    def on_chunk(self, trainer: Trainer, rows: Rows) -> None:
        self._window.add(rows, 0)
        if self._each_batch:
            bad = {name: v[-1] for name, v in rows.items() if not np.isfinite(v[-1])}
            logs = _as_logs(self._window.means() | bad, "train/")
            self._hooks.on_train_batch_end((trainer.step - 1) % self._epoch, logs)
        if trainer.step % self._epoch == 0 and not trainer.loop.diverged():
            self._end_epoch(trainer)
        self._go_on(trainer)

    def on_checkpoint(self, trainer: Trainer) -> None:
        if not self._hooks:
            return
        saved = {name: attributes.saved() for name, attributes in self._attributes.items()}
        self.arrays = {name: v for _, arrays in saved.values() for name, v in arrays.items()}
        self.state |= {
            "attributes": {name: text for name, (text, _) in saved.items()},
            "window": asdict(self._window),
            "stopped": bool(self._model.stop_training),
        }
        if trainer.ending and trainer.ending.status != "interrupted":
            self.arrays |= self._end(trainer)
            self._hooks = None

    def _go_on(self, trainer: Trainer) -> None:
        epoch, batch = divmod(trainer.step, self._epoch)
        if self._model.stop_training:
            trainer.stop.request("finished", "a callback stopped it")
        elif trainer.step < trainer.steps and self.state["begun"] != trainer.step:
            self.state["begun"] = trainer.step
            if batch == 0:
                self._hooks.on_epoch_begin(epoch)
            if self._each_batch:
                self._hooks.on_train_batch_begin(batch)

    def _end_epoch(self, trainer: Trainer) -> None:
        """To the hooks of validation, the whole split is one batch."""
        Validation(self._epoch).on_due(trainer)
        scores = _as_logs(trainer.progress.metrics, "val/")
        if scores:
            self._hooks.on_test_begin()
            self._hooks.on_test_batch_begin(0)
            self._hooks.on_test_batch_end(0, scores)
            self._hooks.on_test_end(scores)
        logs = _as_logs(self._window.means(), "train/") | {f"val_{k}": v for k, v in scores.items()}
        # As in Keras, each callback sees what those before it have added.
        self._logs, self._window = dict(logs), Window()
        for callback in self._callbacks.values():
            callback.on_epoch_end((trainer.step - 1) // self._epoch, self._logs)
        added = {k: v for k, v in self._logs.items() if k not in logs and isinstance(v, float)}
        trainer.recorder.metrics(trainer.step, {metric_name(k): v for k, v in added.items()})

    def _end(self, trainer: Trainer) -> dict[str, np.ndarray]:
        """End the last epoch and the training, and return the arrays that this replaced."""
        state, progress = trainer.loop.state, trainer.progress
        before, weights = state.snapshot(), state.weights_sha256()
        if self._window.steps:
            self._end_epoch(trainer)
        self._hooks.on_train_end(self._logs)
        if state.weights_sha256() != weights:  # Such as by `restore_best_weights`.
            progress.validated_at = None
            progress.best = None if progress.best_step == trainer.step else progress.best
            Validation(self._epoch).on_due(trainer)
        changed = (k for k, now in state.snapshot().items() if not np.array_equal(now, before[k]))
        return {_BEFORE_END + name: before[name] for name in changed}


def log_name(metric: str) -> str:
    """Return Keras's name for a metric, such as `loss` for `train/loss` or `val_auc`."""
    return metric.removeprefix("train/").replace("/", "_")


def _as_logs(metrics: Mapping[str, Any], split: str) -> dict[str, float]:
    own = (name for name in metrics if name.startswith(split))
    return {log_name(name.removeprefix(split)): float(metrics[name]) for name in own}


class _Model:
    """A callback's `model`: the network that trains or, to call and save, the task's `model`."""

    _OF_THE_WHOLE = ("save", "export", "predict", "predict_on_batch")

    def __init__(self, loop: CompiledLoop) -> None:
        task, roles = loop.task, loop.task.roles.values()
        networks: list[Any] = [*(one for role in roles for one in role.networks), task.model]
        self._network = networks[0]
        self._whole: Any = self._network if task.model is None else task.model
        weights = [weight for role in roles for weight in role.weights.values()]
        self.weights = weights or self._network.weights
        self.stop_training = False
        each = [
            updater.optimizer if isinstance(updater, KerasUpdater) else _Optimizer(updater)
            for updater in loop.updaters.values()
            if isinstance(updater, KerasUpdater) or updater.optimizers.groups
        ]
        self.optimizer = each[0] if len(each) == 1 else SimpleNamespace(optimizers=each)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._whole if name in self._OF_THE_WHOLE else self._network, name)

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self._whole(*arguments, **options)

    def get_weights(self) -> list[np.ndarray]:
        return [weight.numpy() for weight in self.weights]

    def set_weights(self, values: list[np.ndarray]) -> None:
        for weight, value in zip(self.weights, values, strict=True):
            weight.assign(value)


class _Optimizer:
    """A role's optimizer. Its `learning_rate` is the one that schedules and groups multiply."""

    def __init__(self, updater: Updater) -> None:
        self.name, self._rate = updater.name, updater.optimizers.rate
        self._optimizer = next(iter(updater.optimizers.groups.values())).optimizer

    def __getattr__(self, name: str) -> Any:
        return getattr(self._optimizer, name)

    @property
    def learning_rate(self) -> Any:
        return self._rate

    @learning_rate.setter
    def learning_rate(self, value: float) -> None:
        if callable(self._optimizer._learning_rate):
            raise ConfigError("A callback sets the rate of an optimizer that has its own schedule.")
        self._rate.assign(value)
