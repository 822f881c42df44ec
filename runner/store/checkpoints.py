"""Checkpoints: one `.npz` file each, with named arrays and the run's progress as JSON.

Frozen weights are written once, to `frozen.npz`, and a checkpoint holds only their hashes. One that
has changed since then is in the checkpoint like any other array.
"""

import errno
import hashlib
import json
import logging
import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from runner.errors import ConfigError, listed
from runner.store.files import replacing

log = logging.getLogger(__name__)

FROZEN_FILE = "frozen.npz"
_PROGRESS, _HASHES = "progress.json", "frozen.json"
_SPREAD = 5


class DamagedCheckpoint(ConfigError):
    """A checkpoint's file is missing or can't be decoded."""


@dataclass(frozen=True)
class Checkpoint:
    """A run's state after some step: named arrays, its progress, and which arrays are frozen."""

    state: Mapping[str, np.ndarray]
    progress: dict[str, Any]
    frozen: Collection[str] = ()

    @property
    def step(self) -> int:
        """The number of steps taken."""
        return int(self.progress["step"])

    @property
    def best_step(self) -> int:
        """The best step so far. Before any validation, or without one, that is this step."""
        return int(self.progress["best"]["step"]) if self.progress["best"] else self.step


class Checkpoints:
    """The checkpoint files of one run."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.frozen_file = folder.parent / FROZEN_FILE

    def file(self, step: int) -> Path:
        """Where the checkpoint of a step is, or would be."""
        return self._folder / f"step-{step:09d}.npz"

    def steps(self) -> list[int]:
        """The steps that have a file, in order."""
        return sorted(
            int(file.stem[5:])
            for file in self._folder.glob(f"step-{'[0-9]' * 9}*.npz")
            if file.stem[5:].isdigit()
        )

    def save(self, checkpoint: Checkpoint) -> None:
        """Write a checkpoint, whole or not at all."""
        # NumPy's files have no bfloat16, and float32 holds each of its values.
        arrays = {
            name: array.astype(np.float32) if array.dtype.name == "bfloat16" else array
            for name, array in checkpoint.state.items()
        }
        shared = self._share({name: arrays[name] for name in checkpoint.frozen})
        own = {name: array for name, array in arrays.items() if name not in shared}
        records = {_PROGRESS: checkpoint.progress} | ({_HASHES: shared} if shared else {})
        _write(self.file(checkpoint.step), own, records)

    def _share(self, frozen: Mapping[str, np.ndarray]) -> dict[str, str]:
        """The hashes of those arrays that the frozen file holds. The first call writes it."""
        if not frozen:
            return {}
        hashes = {name: _hash(array) for name, array in frozen.items()}
        if not self.frozen_file.exists():
            _write(self.frozen_file, frozen, {_HASHES: hashes})
        try:
            held = _read(self.frozen_file, [_HASHES])[_HASHES]
        except DamagedCheckpoint:
            return {}
        return dict(sorted(hashes.items() & held.items()))

    def read(self, step: int) -> Checkpoint:
        """The checkpoint of one step."""
        state = _read(self.file(step))
        progress, hashes = state.pop(_PROGRESS, None), state.pop(_HASHES, {})
        if progress is None:
            raise DamagedCheckpoint(f"The checkpoint {self.file(step)} is missing or damaged.")
        if hashes:
            frozen = _read(self.frozen_file, [_HASHES, *hashes])
            if not hashes.items() <= frozen.pop(_HASHES).items():
                raise DamagedCheckpoint(f"{self.frozen_file} is from another run.")
            state |= frozen
        return Checkpoint(state, progress, list(hashes))

    def latest(self) -> Checkpoint | None:
        """The newest whole checkpoint."""
        return next(self._whole(), None)

    def nearest(self, step: int) -> Checkpoint | None:
        """The newest whole one that is no later than `step`."""
        return next(self._whole(step), None)

    def to_resume(self) -> Checkpoint | None:
        """The newest whole one. If its best is lost, the best before that takes its place."""
        if (newest := self.latest()) and newest.best_step != newest.step:
            try:
                self.read(newest.best_step)
            except DamagedCheckpoint as error:
                log.warning("%s It was the best, so the best is chosen again.", error)
                earlier = (one for one in self._whole() if one.best_step == one.step)
                newest.progress["best"] = next((one.progress["best"] for one in earlier), None)
        return newest

    def _whole(self, until: float = math.inf) -> Iterator[Checkpoint]:
        for step in (step for step in reversed(self.steps()) if step <= until):
            try:
                yield self.read(step)
            except DamagedCheckpoint as error:
                log.warning("%s Passing over it.", error)

    def select(self, which: str | int) -> Checkpoint:
        """The checkpoint that `best`, `last` or a step names."""
        if not (steps := self.steps()):
            raise ConfigError(f"{self._folder.parent} has no checkpoint yet. Resume the run first.")
        if which in ("best", "last"):
            last = self.latest() or self.read(steps[-1])  # If none is whole, this says why.
            is_last = which == "last" or last.best_step == last.step
            return last if is_last else self.read(last.best_step)
        if not str(which).isdecimal() or int(which) not in steps:
            raise ConfigError(
                f"There is no checkpoint {which}. Choose best, last or a step: {listed(steps)}."
            )
        return self.read(int(which))

    def prune(self, newest: Checkpoint, keep: int, total_steps: int | None) -> None:
        """Keep the last few, the best, the pinned, and the earliest in each fifth of the run."""
        steps = [step for step in self.steps() if step <= newest.step]
        spread = {
            step * _SPREAD // max(total_steps or newest.step, 1): step for step in reversed(steps)
        }
        kept = {*steps[-keep:], newest.best_step, *newest.progress.get("pinned", ())}
        for step in set(steps) - kept - set(spread.values()):
            self.file(step).unlink()

    def set_aside_after(self, step: int) -> None:
        """Rename the files after the step that a run resumes from, as they are damaged."""
        for later in self.steps():
            if later > step:
                self.file(later).replace(self.file(later).with_suffix(".damaged"))


def _hash(array: np.ndarray) -> str:
    return hashlib.sha256(np.ascontiguousarray(array).data).hexdigest()[:32]


def _write(path: Path, arrays: Mapping[str, Any], records: Mapping[str, Any]) -> None:
    texts = {name: np.array(json.dumps(record).encode()) for name, record in records.items()}
    with replacing(path) as file:
        np.savez(file, **{**arrays, **texts})


def _read(path: Path, names: Collection[str] | None = None) -> dict[str, Any]:
    """The arrays and records with these names, or all that the file has."""
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
            found = {name: archive[name] for name in names or archive}
        return found | {k: json.loads(found[k].item()) for k in found.keys() & {_PROGRESS, _HASHES}}
    except MemoryError:
        raise
    except Exception as error:  # The zip reader and NumPy's header parser raise many kinds.
        if isinstance(error, OSError) and error.errno not in (None, errno.ENOENT, errno.EINVAL):
            # This may pass, so it is no reason to go back to an older one.
            raise ConfigError(f"Can't read {path}: {error.strerror}.") from None
        raise DamagedCheckpoint(f"The checkpoint {path} is missing or damaged.") from None
