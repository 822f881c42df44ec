"""Finds runs and sweeps by what a user would type."""

import contextlib
import logging
import os
import re
from collections.abc import Iterable, Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

from runner.errors import ConfigError, listed
from runner.runs.run import Run, Sweep
from runner.store.files import read_json
from runner.store.folder import folder_name
from runner.terminal import expanded

log = logging.getLogger(__name__)

MLFLOW_LINK = "mlflow.json"
# What a run or a sweep keeps in its folder, apart from `artifacts`, which is open to the user.
_KEPT = re.compile(
    r"(summary|sweep|data|origin|mlflow)\.json|config\.yaml|(error|output)\.txt|(\.mlflow)?\.lock"
    r"|frozen\.npz|model|trace|metrics|histograms|checkpoints|jobs|launcher|earlier|model_files"
)


def open_folder(path: Path) -> Run | Sweep | None:
    """The run or sweep in this folder, or None if it is neither."""
    return Run(path) if Run.holds(path) else Sweep(path) if Sweep.holds(path) else None


def folder_keeping(path: Path) -> Run | Sweep | None:
    """The run or sweep that `path` is a part of, whether or not there is such a file yet."""
    real = Path(os.path.realpath(path))
    for part in (real, *real.parents):
        folder = open_folder(part.parent) if _KEPT.fullmatch(part.name) else None
        # Other programs write a summary.json too.
        if isinstance(folder, Sweep) or (folder and (folder.dir / "config.yaml").exists()):
            return folder
    return None


def top_level(output_dir: Path) -> list[Run | Sweep]:
    """The single runs and the sweeps, without the sweeps' jobs."""
    return [folder for path in sorted(output_dir.glob("[!.]*")) if (folder := open_folder(path))]


def runs_of(folders: Iterable[Run | Sweep]) -> list[Run]:
    """The single runs among these folders, and the jobs of the sweeps."""
    return [run for each in folders for run in (each.runs() if isinstance(each, Sweep) else [each])]


def summaries(folders: Iterable[Run | Sweep]) -> Iterator[tuple[Run | Sweep, dict[str, Any]]]:
    """Each folder with its summary. One that is damaged is named and passed over."""
    for folder in folders:
        try:
            yield folder, folder.summary
        except ConfigError as error:
            log.warning("%s", error)


def find(reference: str | Path, output_dir: Path) -> Run | Sweep:
    """The run or sweep with this folder, name, id, MLflow id or start of one, or the `last`."""
    text = str(reference)
    paths = [expanded(text), output_dir / text, output_dir / folder_name(text)]
    for path in paths if text != "last" else []:
        if folder := open_folder(path):
            return folder
    tops = top_level(output_dir)
    if text == "last" and (known := list(summaries(tops))):
        return max(known, key=lambda pair: created(pair[1]))[0]
    jobs = [run for top in tops if isinstance(top, Sweep) for run in top.runs()]
    is_start = text and not os.path.isdir(output_dir / text)  # noqa: PTH112 - As in `holds`.
    matches = [
        folder
        for folder, summary in summaries([*tops, *jobs])
        if is_start and any(name.startswith(text) for name in _names(folder, summary))
    ]
    if len(matches) > 1:
        names = listed(folder.dir.relative_to(output_dir.absolute()) for folder in matches)
        raise ConfigError(f"{text!r} could be any of: {names}. Type more of it.")
    if not matches:
        for path in paths:
            if all(map(os.path.exists, (path / "config.yaml", path / "trace"))):
                raise ConfigError(f"{path} has lost its summary.json. Restore it from a copy.")
        raise ConfigError(
            f"There is no run {text!r} in {output_dir}. `runner runs` lists them; "
            "give a folder's path or --output-dir if it is elsewhere."
        )
    return matches[0]


def find_run(reference: str | Path, output_dir: Path) -> Run:
    """Like `find`, but a sweep is an error."""
    folder = find(reference, output_dir)
    if isinstance(folder, Sweep):
        raise ConfigError(
            f"{reference} is a sweep. Name one of its runs: see `runner runs {folder.dir.name}`."
        )
    return folder


def created(summary: dict[str, Any]) -> float:
    """When a run or sweep was made, in seconds since the epoch."""
    return datetime.fromisoformat(summary["created"]).timestamp()


def _names(folder: Run | Sweep, summary: dict[str, Any]) -> Iterator[str]:
    yield summary["run_id"]
    if isinstance(folder, Sweep) or not folder.sweep:
        yield folder.dir.name
    with contextlib.suppress(ConfigError):  # If it is absent or damaged, the other names serve.
        yield read_json(folder.dir / MLFLOW_LINK)["run_id"]
