"""The epochs, validation and callbacks of `Model.fit`, as a `Trainer` that records and resumes."""

import contextlib
import logging
import math
import random
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from types import SimpleNamespace
from typing import Any

import keras
import numpy as np
from keras.src.backend.common import global_state
from keras.src.random.seed_generator import GLOBAL_SEED_GENERATOR
from keras.src.utils.python_utils import pythonify_logs
from tensorflow.python.eager import context

from runner.errors import ConfigError, suggest
from runner.keras_fit.attributes import Attributes
from runner.keras_fit.data import Epochs
from runner.keras_fit.encoding import decoded, encoded
from runner.keras_fit.hooks import Batches
from runner.keras_fit.program import KerasProgram
from runner.keras_fit.traces import TraceLog
from runner.store.checkpoints import Checkpoint
from runner.tasks.task import Task
from runner.training.callback import Rows
from runner.training.progress import Progress
from runner.training.recorder import Recorder
from runner.training.stop import Ending
from runner.training.trainer import UNKNOWN_STEPS, Trainer

log = logging.getLogger(__name__)

_HOST = "host/"
_NOT_REPEATED = "the {} data gave other batches when it was read again to resume at step {:,}"
_HOW_TO_REPEAT = (
    "Seed what is random in it, and draw from tf.random in no parallel map. Data that follows "
    "the model or a callback can't be read again."
)
_TRACED_ANEW = "a callback had the step traced anew before the resume at step {:,}"
_NOT_TRACED = "the step could not be traced again for every kind of batch that it had met"
LOST = "no checkpoint can bring back a callback's {}"
HOW_TO_SAVE = "Make it in __init__, or keep its state in numbers, arrays and dataclasses."
_HOW_TO_KEEP = "Keep what it changes in a variable, or end the fit there and begin another."


@dataclass
class Fit:
    """One call of `fit`, as live objects.

    Attributes:
        validation: The validation data or, for a model with its own `evaluate`, a function.
        hooks: Keras's callbacks.
        number: How many fits this run has had before.
    """

    data: Epochs
    validation: Epochs | Callable[[], dict[str, Any]] | None
    hooks: keras.callbacks.CallbackList
    epochs: int
    initial_epoch: int
    validation_freq: int | list[int]
    number: int

    def steps(self, steps_per_call: int) -> int | None:
        """Return how many steps it takes if nothing stops it, where that is known."""
        epochs, each = max(self.epochs - self.initial_epoch, 0), self.data.steps
        if each is None:
            return None if epochs else 0
        whole = math.ceil(each / steps_per_call) * steps_per_call
        return epochs * min(whole, self.data.source.num_batches or whole)


@dataclass
class _Position:
    """Where a fit is. `kept` says of this epoch's steps whether any was, and the last."""

    first_epoch: int
    epoch: int
    begun: bool = False
    traced_anew: bool = False
    batch: int = 0
    digests: list[int] = field(default_factory=lambda: [0, 0])
    kept: tuple[bool, bool] = (False, True)
    logs: Any = field(default_factory=dict)
    epoch_logs: Any = None
    stopped_at: int | None = None  # The batches of the last epoch, if a callback cut it short.


class KerasTrainer(Trainer):
    """Takes one `Fit` of a run, which may have had earlier ones.

    `checkpoint` is the run's newest, if it has one. If that is from this fit, it is resumed.
    `begin` is called once the step is known to trace, and returns where to record it. With `pin`,
    the last checkpoint of each fit is kept for good, so that a rerun can return it.

    The trainer's own callbacks hear of each epoch whose logs have `metric`, as a validation.
    """

    loop: KerasProgram

    def __init__(
        self,
        program: KerasProgram,
        fit: Fit,
        checkpoint: Checkpoint | None = None,
        begin: Callable[["KerasTrainer"], Recorder] = lambda _: Recorder(),
        *,
        pin: bool = False,
    ) -> None:
        super().__init__(program, UNKNOWN_STEPS)
        self.call, self.model, self._begin, self._pins = fit, program.model, begin, pin
        self.metric, self.needs_metric, self.skipped = "val/loss", False, 0
        self._training = Batches("train", program.training, fit.data, fit.hooks)
        self._validation = None
        if isinstance(fit.validation, Epochs):
            self._validation = Batches("test", program.validation, fit.validation, fit.hooks)
        self._position = _Position(fit.initial_epoch, fit.initial_epoch)
        self._has_begun = False
        self._lost = ""  # The attributes of callbacks that the last restore couldn't put back.

        self.model.stop_training = False
        self._attributes = Attributes([self.model, *fit.hooks.callbacks])
        self._random = Attributes([_global_generators()])
        steps_by_name = {"training": self._training, "validation": self._validation}
        self._traces = TraceLog(self._attributes, steps_by_name)
        self._resumed = None
        self._ends: list[int] = []
        if checkpoint:
            self.progress = Progress.from_json(checkpoint.progress)
            self._keep_arrays(checkpoint)
            self._ends = ended_fits(checkpoint)
            # One that was cut off counts as ended, now that a later one begins.
            self._ends += [checkpoint.step] * (fit.number - len(self._ends))
            self._resumed = checkpoint if fit_number(checkpoint) == fit.number else None
        self.first_step = self._ends[fit.number - 1] if fit.number else 0
        steps = fit.steps(self.model.steps_per_execution)
        self.steps = UNKNOWN_STEPS if steps is None else self.first_step + steps

    @property
    def epoch(self) -> int:
        """The epoch that it is in, from 0."""
        return self._position.epoch

    def fit(self) -> Ending:
        with contextlib.ExitStack() as self._stack:
            self._stack.callback(self.call.data.end_epoch)
            return super().fit()

    def restore(self, checkpoint: Checkpoint) -> None:
        """Put the model and Keras's callbacks back to a checkpoint, without moving the data."""
        self.loop.state.restore(checkpoint.state)
        saved, arrays = checkpoint.progress["callbacks"]["fit"], _host(checkpoint)
        self._lost = ", ".join(self._attributes.restore(saved["attributes"], arrays))
        self._position = _Position(**decoded(saved["position"], arrays))
        self._training.logs = self._position.logs

    def return_finished(self, checkpoint: Checkpoint) -> None:
        """Leave the model, the callbacks and the random state as this fit did, and call no hook."""
        self._mute(True)
        self.call.data.reset()
        self._trace_as_before(checkpoint)
        self.restore(checkpoint)
        if self._lost:
            log.warning("The fit had ended, and %s. %s", LOST.format(self._lost), HOW_TO_SAVE)
        if self._position.traced_anew:
            self.model.make_train_function(force=True)
        self._random.restore(checkpoint.progress["callbacks"]["fit"]["random"], _host(checkpoint))

    def read_again(self) -> None:
        """Read the data as far as the fit had come at the checkpoint that was restored."""
        position, data, validation = self._position, self.call.data, self._validation
        for epoch in range(position.first_epoch, position.epoch):
            data.skip((epoch == position.epoch - 1 and position.stopped_at) or math.inf)
            data.end_epoch()
            if validation and self.model._should_eval(epoch, self.call.validation_freq):
                validation.data.reset()
                validation.data.skip()
                validation.data.end_epoch()
        data.skip(position.batch)

    def checkpoint(self) -> Checkpoint:
        position, data = self._position, self.call.data
        position.batch, position.logs = data.batch, self._training.logs
        position.digests = self._digests()
        attributes, arrays = self._attributes.saved()
        randoms, more = self._random.saved()
        self.progress.callbacks["fit"] = {
            "number": self.call.number,
            "ends": self._ends,
            "position": encoded(vars(position), arrays, strict=False),
            "attributes": attributes,
            "random": randoms,
            "traces": list(self._traces.entries),
        }
        self.progress.pinned = self._ends if self._pins else []
        checkpoint = super().checkpoint()
        arrays |= more | self._traces.arrays
        host = {_HOST + name: array for name, array in arrays.items()}
        return replace(checkpoint, state={**checkpoint.state, **host})

    def log(self, metrics: Mapping[str, float]) -> None:
        """Record a window's means. Where Keras has a name for an epoch's, these get another."""
        taken = {"train/loss", *(f"train/{name}" for name in self._training.logs or ())}
        super().log({k.replace("/", "/batch_", k in taken): v for k, v in metrics.items()})

    def final_loss(self) -> float | None:
        """A callback may have gone back to the best epoch. Its training loss will then do too."""
        hooks, best = self.call.hooks.callbacks, self.progress.best
        if best and any(getattr(hook, "restore_best_weights", False) for hook in hooks):
            loss = best["metrics"].get("val/loss", best["metrics"].get("train/loss"))
        else:
            loss = (self._position.epoch_logs or {}).get("val_loss")
        return None if loss is None else float(np.mean(loss))

    def can_repeat(self) -> bool:
        return self.call.data.source.examples is not None

    def repeat(self, first: int) -> tuple[Rows, bool]:
        source = self.call.data.source.for_trials(first - self.first_step)
        return self.loop.run_on(source, first, self.step)

    def _train(self) -> Ending:
        model, fit, hooks = self.model, self.call, self.call.hooks
        fit.data.reset()
        self.loop.follow_keras()
        initial_epoch = model._initial_epoch
        hooks.on_train_begin()
        self._attributes.saved()
        if self._resumed:
            model._initial_epoch = initial_epoch  # Or a later fit would begin at a backup's epoch.
            self._resume(self._resumed)
        else:
            first = model._initial_epoch or fit.initial_epoch  # `BackupAndRestore` sets it.
            self._position = _Position(first, first)
        position, ending = self._position, None
        while position.begun or not (position.epoch >= fit.epochs or ending or self._is_stopped()):
            ending = self._epoch()
            if ending and ending.status == "interrupted":
                return ending
        self._start()
        if isinstance(model.optimizer, keras.Optimizer) and model.optimizer.built and fit.epochs:
            model.optimizer.finalize_variable_values(model.trainable_weights)
        hooks.on_train_end(position.epoch_logs)
        self._ends = [*self._ends[: fit.number], self.step]
        if self.steps == UNKNOWN_STEPS:
            self.steps = self.step
            self.recorder.flush(self.progress, steps=self.steps)
        stopped = "a callback stopped it" if position.epoch < fit.epochs else None
        return ending or Ending("finished", stopped)

    def _is_stopped(self) -> bool:
        return self.model.stop_training and self._position.epoch > self._position.first_epoch

    def _epoch(self) -> Ending | None:
        model, position, training = self.model, self._position, self._training
        if not position.begun:
            model.reset_metrics()
            self.call.hooks.on_epoch_begin(position.epoch)
            if self.loop.follow_keras() and position.epoch > position.first_epoch:
                position.traced_anew = True
            position.begun, position.kept = True, (False, True)
        self._start()
        ending = None
        while not ending and training.goes_on():
            self.steps = max(self.steps, self.step + 1)
            ending = self._chunk() or self.stop.ending
        if ending and ending.status == "interrupted":
            return ending
        position.stopped_at = self.call.data.batch if model.stop_training else None
        training.end_epoch()

        # What a skipped step added to the metrics is undone, but it may be all there is to report.
        is_hidden = not position.kept[1] and (model.stop_training or not position.kept[0])
        logs = training.logs or {}
        logs = dict(logs if is_hidden else model._get_metrics_result_or_logs(logs))
        validation = self.call.validation
        if validation and model._should_eval(position.epoch, self.call.validation_freq):
            with self.progress.timed("evaluation"):
                scores = validation() if callable(validation) else self._validate()
            logs |= {f"val_{name}": value for name, value in scores.items()}
        self._end_epoch(logs)
        if self.progress.best_step == self.step or self._checkpoint_wanted:
            ending = self._save(hold=not self._checkpoint_wanted) or ending
        return ending or (self.stop.ending if position.epoch < self.call.epochs else None)

    def _end_epoch(self, logs: dict[str, Any]) -> None:
        """Call the hook, and record the logs with whatever callbacks added to them."""
        position, history = self._position, getattr(self.call.hooks._history, "history", {})
        before = {name: len(values) for name, values in history.items()}
        self.call.hooks.on_epoch_end(position.epoch, logs)
        position.epoch, position.begun, position.epoch_logs = position.epoch + 1, False, logs
        added = {
            name: past[-1] for name, past in history.items() if len(past) > before.get(name, 0)
        }
        scores = {
            metric_name(name): value
            for name, value in pythonify_logs(logs | added).items()
            if isinstance(value, float)
        }
        super().log(scores)
        is_complete = not self.call.validation or any(name.startswith("val/") for name in scores)
        if self.metric in scores:
            for callback in self.callbacks:
                callback.on_validation(self, scores)
        elif self.needs_metric and is_complete:
            raise ConfigError(f"This fit has no {self.metric}. {suggest(self.metric, scores)}")

    def _steps(self, step: int, end: int) -> tuple[Rows, bool]:
        with self.progress.timed("steps"):
            rows, diverged = self._training.run(step, end)
        self._training.show_progress()
        kept = rows["kept"] > 0
        self.skipped += int((~kept).sum())
        self._position.kept = self._position.kept[0] or bool(kept.any()), bool(kept[-1])
        return {name: rows[name] for name in rows if name != "kept"}, diverged

    def _validate(self) -> dict[str, Any]:
        assert self._validation
        model, batches, hooks = self.model, self._validation, self.call.hooks
        batches.data.reset()
        model.stop_evaluating = False
        hooks.on_test_begin()
        model.reset_metrics()
        if batches.goes_on():
            batches.run(0, UNKNOWN_STEPS)
        batches.end_epoch()
        logs = pythonify_logs(model._get_metrics_result_or_logs(batches.logs))
        hooks.on_test_end(logs)
        return logs

    def _trace_as_before(self, checkpoint: Checkpoint) -> None:
        """This also makes the variables that the checkpoint has. An eager step is run for that."""
        self.loop.follow_keras()
        if self.loop.mode != "eager":
            saved = checkpoint.progress["callbacks"]["fit"]
            if not self._traces.repeat(saved.get("traces", []), _host(checkpoint)):
                go_on_inexactly(
                    self.loop.task, _NOT_TRACED, "Give batches as plain tuples or dicts of tensors."
                )
        self._training.prepare()
        names = {name for name in checkpoint.state if not name.startswith(_HOST)}
        if self.loop.mode == "eager" and names - self.loop.state.variables.keys():
            self.loop.training.run(self.call.data, 0, 1)

    def _start(self) -> None:
        if self._has_begun:
            return
        self._has_begun = True
        if not self._resumed:
            if self._position.begun:  # As in Keras, the first hooks may change what is traced.
                self._training.prepare()
            for updater in self.loop.updaters.values():  # An earlier fit may have diverged.
                updater.guard.progress["bad_updates"].assign(0)
        self.loop.limit(self.progress.limits)
        self.recorder = self._begin(self)
        self._stack.enter_context(self.recorder.open())
        for callback in self.callbacks:
            callback.on_start(self)
        if self.step == 0 and not self._resumed:
            self._save()

    def _resume(self, checkpoint: Checkpoint) -> None:
        saved, hooks = checkpoint.progress["callbacks"]["fit"], self.call.hooks
        at = _Position(**decoded(saved["position"], _host(checkpoint)))
        randoms = self._random.saved()[0]
        self._mute(True)
        # The hook may set up what isn't saved. What it changes of the rest is put back after it.
        if at.begun and at.epoch == at.first_epoch:
            hooks.on_epoch_begin(at.epoch)
        self._trace_as_before(checkpoint)
        self.restore(checkpoint)
        self.read_again()
        # Data that draws from the global generators has drawn for the batches that it read ahead.
        data_draws = at.begun and randoms != self._random.saved()[0]
        if at.begun and at.epoch > at.first_epoch:
            hooks.on_epoch_begin(at.epoch)
            self.restore(checkpoint)
        if not data_draws:
            self._random.restore(saved["random"], _host(checkpoint))
        self._mute(False)
        if self._lost:
            go_on_inexactly(self.loop.task, LOST.format(self._lost), HOW_TO_SAVE)
        if at.traced_anew:  # Of what the callback changed, only layers' numbers were saved.
            self.model.make_train_function(force=True)
            go_on_inexactly(self.loop.task, _TRACED_ANEW.format(self.step), _HOW_TO_KEEP)
        self.loop.follow_keras()
        for name, then, now in zip(
            ("training", "validation"), at.digests, self._digests(), strict=True
        ):
            if then != now:
                go_on_inexactly(
                    self.loop.task, _NOT_REPEATED.format(name, self.step), _HOW_TO_REPEAT
                )

    def _mute(self, muted: bool) -> None:
        for batches in filter(None, [self._training, self._validation]):
            batches.mute(muted)

    def _digests(self) -> list[int]:
        return [self.call.data.digest, self._validation.data.digest if self._validation else 0]


def go_on_inexactly(task: Task, reason: str, fix: str) -> None:
    """Have the run marked as not exact, and say so once."""
    if not task.exact_reason:
        task.exact_reason = reason
        log.warning("The run goes on, but not exactly: %s. %s", reason, fix)


def metric_name(name: str) -> str:
    """Return the name under which one of Keras's logs is recorded, such as `val/loss`."""
    return f"val/{name.removeprefix('val_')}" if name.startswith("val_") else f"train/{name}"


def fit_number(checkpoint: Checkpoint) -> int:
    """Return how many fits the run had before the one that saved this checkpoint."""
    return int(checkpoint.progress["callbacks"]["fit"]["number"])


def ended_fits(checkpoint: Checkpoint) -> list[int]:
    """Return the last step of each of the run's fits that has ended."""
    return list(checkpoint.progress["callbacks"]["fit"]["ends"])


def _global_generators() -> SimpleNamespace:
    """Those that a callback may draw from. TensorFlow's gives the seeds of eager operations."""
    return SimpleNamespace(
        python=random._inst,
        numpy=np.random.mtrand._rand,
        tensorflow=getattr(context.context(), "_rng", None),
        keras=getattr(global_state.get_global_attribute(GLOBAL_SEED_GENERATOR), "state", None),
    )


def _host(checkpoint: Checkpoint) -> dict[str, np.ndarray]:
    return {name.removeprefix(_HOST): array for name, array in checkpoint.state.items()}
