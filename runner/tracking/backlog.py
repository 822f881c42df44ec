"""Uploads stored runs, such as those made offline or with `tracking=none`."""

import copy
import logging
from collections.abc import Iterable, Sequence
from pathlib import Path

from runner.config import Config
from runner.config.catalog import Catalog
from runner.config.edit import Editor
from runner.config.keys import check_types
from runner.config.overrides import Override
from runner.errors import ConfigError
from runner.runs.find import created
from runner.runs.run import Run, Sweep
from runner.tracking.uploader import Uploader

log = logging.getLogger(__name__)


def send(folders: Iterable[Run | Sweep], overrides: Sequence[Override] = ()) -> tuple[int, int]:
    """Upload these folders, tracked or not. Returns how many were tried, and how many failed."""
    catalog = Catalog()
    default = catalog.option("tracking", "mlflow")
    _target(default, Path(), overrides, catalog)  # A bad override is an error even with no runs.
    targets: dict[Path, Config] = {}
    times: dict[Path, float] = {}
    damaged = 0
    for run in runs_of(folders):
        try:
            tracking, times[run.dir] = run.config["tracking"], created(run.summary)
        except ConfigError as error:
            log.warning("%s", error)
            damaged += 1
            continue
        tracking = default if tracking["kind"] == "none" else tracking
        targets[run.dir] = _target(tracking, run.output_dir, overrides, catalog)
        if sweep := run.sweep:  # Even for one job, or its parent would stay "running".
            targets.setdefault(sweep.dir, targets[run.dir])
    with Uploader() as uploader:
        # Oldest first, since a fork can link to its origin only once that is there.
        for path in sorted(targets, key=lambda path: times.get(path, 0)):
            uploader.watch(path, targets[path])
    return len(targets) + damaged, len(uploader.failures) + damaged


def runs_of(folders: Iterable[Run | Sweep]) -> list[Run]:
    """The single runs among these folders, and the jobs of the sweeps."""
    return [run for each in folders for run in (each.runs() if isinstance(each, Sweep) else [each])]


def is_untracked(run: Run) -> bool:
    """Whether a run has `tracking=none`. False for a damaged one, which `send` reports."""
    try:
        return run.config["tracking"]["kind"] == "none"
    except ConfigError:
        return False


def _target(
    tracking: Config, output_dir: Path, overrides: Sequence[Override], catalog: Catalog
) -> Config:
    """As much of a config as says where to track, with `tracking.` overrides applied."""
    for override in overrides:
        if override.path[0] != "tracking" or (override.value == "none" and len(override.path) == 1):
            raise ConfigError(
                f"This command takes keys under tracking, such as tracking.uri, not {override.key}."
            )
    editor = Editor({"tracking": copy.deepcopy(tracking), "output_dir": str(output_dir)}, catalog)
    editor.apply(overrides)
    check_types(editor.config)
    return editor.config
