"""Runs a config's script once, and hands each of its `Model.fit` calls to a function."""

import contextlib
import gc
import importlib
import logging
import os
import pkgutil
import random
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any
from unittest.mock import patch

import numpy as np

import runner
from runner.config import PROJECT, Config
from runner.errors import ConfigError, RunnerError
from runner.experiment import runtime
from runner.script import interpreter
from runner.script.sources import Sources
from runner.script.working_folder import WorkingFolder

if TYPE_CHECKING:
    from runner.calls.call import Call

log = logging.getLogger(__name__)

_READ_AT_IMPORT = ("KERAS_BACKEND", "TF_ENABLE_ONEDNN_OPTS")


class EndScript(BaseException):
    """Raised in a fit, to end the script there. Its `except Exception` doesn't catch this."""


class Program:
    """One execution of a script, in `folder` if that is given, and else in its project.

    Attributes:
        ended_by: What ended it in a fit, even if the script caught that.
        error: Any other exception that it ended with, which has been printed.
        code: The exit code that Python would have had.
    """

    def __init__(self, config: Config, folder: WorkingFolder | None) -> None:
        self._config, self._script, self._folder = config, Path(config["script"]), folder
        self._compiled = interpreter.compiled(self._script)
        self.sources = Sources(self._script)
        with contextlib.chdir(config[PROJECT]):
            self._argv = interpreter.command_line(config)
        self.ended_by: BaseException | None = None
        self.error: BaseException | None = None
        self.code = 0

    def run(
        self, fit: Callable[["Call"], Any], top: Path, at_exit: Callable[[], None] = lambda: None
    ) -> None:
        """Run the script. Its figures go among the artifacts of the folder `top`."""
        self._pid = os.getpid()
        with contextlib.chdir(self._config[PROJECT]), _settings(self._config):
            from runner.calls.call import intercepted
            from runner.script.figures import figures_kept

            self._imported_with = {n: os.environ[n] for n in _READ_AT_IMPORT if n in os.environ}
            _load_ourselves_if_hidden(self._script.resolve().parent)
            folder = self._folder
            with (
                folder.entered(self._script) if folder else contextlib.nullcontext() as place,
                interpreter.as_main(place or self._script, self._argv) as module,
                intercepted(lambda call: self._fit(fit, call)),
                figures_kept(top),
            ):
                self.sources.watch(place or self._script)
                try:
                    exec(self._compiled, vars(module))
                except (EndScript, KeyboardInterrupt, RunnerError) as error:
                    self.ended_by = self.ended_by or error
                except BaseException as error:
                    self.code = interpreter.report(error)
                    self.error = error if self.code else None
                if os.getpid() != self._pid:  # The script forked, and this is its child.
                    sys.stdout.flush()
                    os._exit(self.code)
                self.sources.find()
                at_exit()

    def model_file(self, path: str) -> Path:
        """Return the file that Keras reads when the running script loads `path`."""
        return (self._folder and self._folder.own_copy(path)) or Path(path).absolute()

    def _fit(self, fit: Callable[["Call"], Any], call: "Call") -> Any:
        if self.ended_by:
            raise EndScript
        if os.getpid() != self._pid:
            from keras import Model

            log.warning("A fit in another process is left to Keras: no override acts on it.")
            return Model.fit(call.model, **vars(call.given))
        try:
            for name, value in self._imported_with.items():
                if (own := os.environ.get(name, value)) != value:
                    log.warning("The script sets %s=%s too late. It stays %s.", name, own, value)
                    os.environ[name] = value  # As the run will record it.
            return fit(call)
        except (EndScript, KeyboardInterrupt, RunnerError) as error:
            self.ended_by = error
            raise EndScript if isinstance(error, RunnerError) else error from None


def preload() -> None:
    """Import what every script needs, so that the forks of this process needn't."""
    for name in ("calls.train", "script.figures", "store.table"):
        importlib.import_module(f"runner.{name}")
    gc.freeze()


@contextlib.contextmanager
def _settings(config: Config) -> Iterator[None]:
    """Set the seed, precision and threads, but leave it to the script to start TensorFlow."""
    runtime.import_tensorflow(touch_gpus=False)
    os.environ["KERAS_BACKEND"] = "tensorflow"  # Our caller may have imported Keras without it.
    import keras
    import tensorflow as tf

    runtime.set_threads(config["threads"])
    if config["device"] == "cpu":
        with contextlib.suppress(RuntimeError):  # Our caller has started TensorFlow.
            tf.config.set_visible_devices([], "GPU")
    elif config["device"] == "gpu" and not tf.config.list_physical_devices("GPU"):
        raise ConfigError("device=gpu isn't there: TensorFlow sees no GPUs. Use device=cpu.")
    before = keras.config.dtype_policy()
    keras.backend.clear_session(free_memory=False)  # So that layers get the names of a first run.
    keras.config.set_dtype_policy(config["precision"]["_policy_"])
    keras.utils.set_random_seed(config["seed"])
    make_generator = np.random.default_rng

    def default_rng(seed: Any = None) -> np.random.Generator:
        return make_generator(random.getrandbits(128) if seed is None else seed)

    try:
        with patch.object(np.random, "default_rng", default_rng):
            yield
    finally:
        keras.config.set_dtype_policy(before)


def _load_ourselves_if_hidden(folder: Path) -> None:
    """Beside a `runner.py` of the script's own, nothing more can be imported from this package."""
    if "runner" in interpreter.hidden_by(folder):
        for module in pkgutil.walk_packages(runner.__path__, "runner."):
            if not module.name.startswith(("runner.cli", "runner.rl", "runner.tracking")):
                importlib.import_module(module.name)
