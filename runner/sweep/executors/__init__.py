"""Where a sweep's jobs run: on warm workers, here or on Ray, or by one of Hydra's launchers."""

import os
from collections.abc import Sequence
from pathlib import Path

from runner.config import Config
from runner.config.compose import Composer
from runner.config.overrides import Override
from runner.errors import ConfigError
from runner.sweep.executors import launcher
from runner.sweep.executors.base import ONEDNN, Executor
from runner.sweep.executors.local import LocalExecutor
from runner.sweep.executors.ray import RayExecutor


def choose_executor(
    composer: Composer, overrides: Sequence[Override], settings: Config, project: Path, onednn: str
) -> Executor:
    """The executor that a sweep's settings and Hydra overrides ask for. Nothing is started yet."""
    sweep, search = settings["sweep"], settings["search"]
    # It changes the last bits, so every job gets the same, on every node and after every resume.
    environment = {ONEDNN: os.environ.get(ONEDNN, onednn)}
    overrides = [o for o in overrides if o.is_hydras or (o.key == "experiment" and not o.is_sweep)]
    # Hydra is slow, and nothing else could name a launcher.
    name = launcher.chosen(composer, overrides) if overrides or composer.config_name else None
    if sweep["engine"] == "ray":
        if name:
            raise ConfigError(f"Choose sweep.engine=ray or hydra/launcher={name}, not both.")
        return RayExecutor(settings, project, environment)
    if sweep["address"]:
        raise ConfigError("sweep.address is a Ray cluster's. Add sweep.engine=ray.")
    if not name:
        return LocalExecutor(settings, project, environment)
    if search.get("prune"):
        raise ConfigError(
            f"hydra/launcher={name} tells us nothing until a job has ended, so it "
            "can't prune. Use search.prune=false, or sweep.engine=ray."
        )
    return launcher.LauncherExecutor(settings, project, environment, name, composer, overrides)
