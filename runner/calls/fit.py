"""`runner.fit`."""

import signal
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import keras
from keras.src.trainers.trainer import BaseTrainer

from runner.calls.call import Call, call_fit, current_handler
from runner.calls.train import Training
from runner.config.compose import Composer
from runner.config.overrides import Override, parse
from runner.errors import ConfigError
from runner.keras_fit.function import model_for
from runner.terminal import say, short_path
from runner.tracking.uploader import Uploader


def fit(
    model: keras.Model | Callable[..., Any],
    *args: Any,
    name: str | None = None,
    overrides: Sequence[str] = (),
    state: Mapping[str, Any] | None = None,
    **kwargs: Any,
) -> keras.callbacks.History:
    """Do what `model.fit(*args, **kwargs)` does, as a run. The history's `run` is that run.

    With a `name`, running the same program again continues the run. `overrides` are those of
    `runner train`, such as `clip=global_norm`, and beat the call. A hand-written step may stand in
    the model's place, with all that it changes in `state`. SIGINT and SIGTERM take effect once the
    run has saved.
    """
    typed = parse(overrides)
    if name is not None and not any(override.key == "name" for override in typed):
        typed.append(Override(f"name={name}", "", "name", name))
    request = Composer().request_for_fit(typed)
    if not isinstance(model, BaseTrainer):
        model = model_for(model, state)
    elif state is not None:
        raise ConfigError("state is for a hand-written step. A model's is found, so remove it.")

    script, calls = current_handler(), 0

    def handle(call: Call) -> keras.callbacks.History:
        nonlocal calls
        calls += 1
        if script:  # Under `runner train script=…`, this is one of the script's fits.
            return script(replace(call, overrides=typed))
        with Uploader(keep=True) as uploader:
            uploader.preload(request.config)
            training = Training(call, typed, request, opened=uploader.watch)
            history = training.fit()
        if training.had_ended:
            say(f"Not trained again: this fit's result is from {short_path(history.run.dir)}")
        elif call.given.verbose and history.run:
            say(f"Recorded in {short_path(history.run.dir)}")
        if training.stop.signal:
            signal.raise_signal(training.stop.signal)
        return history

    result = call_fit(model, handle, *args, **kwargs)
    if not calls:
        raise ConfigError(
            f"{type(model).__name__}.fit ran without calling Keras's, so no override acted and "
            "nothing was recorded. Have it call super().fit, or pass its step to runner.fit."
        )
    return result
