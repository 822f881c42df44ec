"""Uploads stored runs, such as those made offline or with `tracking=none`."""

import logging
from collections.abc import Iterable, Sequence
from pathlib import Path

from runner.config import Config, interpolation
from runner.config.catalog import Catalog
from runner.config.edit import Editor
from runner.config.keys import check_types
from runner.config.overrides import Override
from runner.errors import ConfigError
from runner.runs.find import created, runs_of
from runner.runs.run import Run, Sweep
from runner.tracking.uploader import Uploader

log = logging.getLogger(__name__)


def send(folders: Iterable[Run | Sweep], overrides: Sequence[Override] = ()) -> tuple[int, int]:
    """Upload these folders, tracked or not. Returns how many were tried, and how many failed."""
    target(Path(), overrides)  # A bad override is an error even with no runs.
    targets: dict[Path, Config] = {}
    times: dict[Path, float] = {}
    damaged = 0
    for run in runs_of(folders):
        try:
            times[run.dir] = created(run.summary)
            targets[run.dir] = target(run.output_dir, overrides, run.config["tracking"])
        except ConfigError as error:
            log.warning("%s", error)
            damaged += 1
            continue
        if sweep := run.sweep:  # Even for one job, or its parent would stay "running".
            targets.setdefault(sweep.dir, targets[run.dir])
    with Uploader() as uploader:
        # Oldest first, since a fork can link to its origin only once that is there.
        for path in sorted(targets, key=lambda path: times.get(path, 0)):
            uploader.watch(path, targets[path])
    return len(targets) + damaged, len(uploader.failures) + damaged


def is_untracked(run: Run) -> bool:
    """Whether a run has `tracking=none`. False for a damaged one, which `send` reports."""
    try:
        return run.config["tracking"]["kind"] == "none"
    except ConfigError:
        return False


def target(output_dir: Path, overrides: Sequence[Override], stored: Config | None = None) -> Config:
    """As much of a config as says where to track: a run's `stored` section, with overrides."""
    for override in overrides:
        if override.path[0] != "tracking" or (override.value == "none" and len(override.path) == 1):
            raise ConfigError(
                f"This command takes keys under tracking, such as tracking.uri, not {override.key}."
            )
    catalog = Catalog()
    tracking = (
        stored if stored and stored["kind"] != "none" else catalog.option("tracking", "mlflow")
    )
    config = {"tracking": tracking, "output_dir": str(output_dir)}
    Editor(config, catalog).apply(overrides)
    if any("${" in override.text for override in overrides):
        interpolation.resolve(config)
    interpolation.check_environment(config)
    check_types(config)
    return config
