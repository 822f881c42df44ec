"""Keeps the file of a fit's `ModelCheckpoint`, which the script's next fit may overwrite.

A script often reads its best weights back after each fit. On a resume, it must find that fit's.
"""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import keras

from runner.store.files import replacing
from runner.training.callback import Callback

if TYPE_CHECKING:
    from runner.calls.call import Call
    from runner.training.trainer import Trainer


class ModelFiles(Callback):
    """Copies the files into `folder` with each checkpoint. Making one puts earlier copies back.

    `place` gives the file that Keras reads for a path.
    """

    def __init__(self, call: "Call", folder: Path, place: Callable[[str], Path]) -> None:
        given = call.given.callbacks
        hooks = keras.tree.flatten(getattr(given, "callbacks", given))
        paths = [str(h.filepath) for h in hooks if isinstance(h, keras.callbacks.ModelCheckpoint)]
        # A path with a field, such as {epoch}, names a new file each time.
        files = [place(path) for path in paths if "{" not in path and "://" not in path]
        self._copies = {file: folder / f"{i}-{file.name}" for i, file in enumerate(files)}
        for file, copy in self._copies.items():
            if copy.exists():
                _copy(copy, file)
        self._stamps = {file: _stamp(file) for file in files}

    def on_checkpoint(self, trainer: "Trainer") -> None:
        for file, copy in self._copies.items():
            if (stamp := _stamp(file)) not in (self._stamps[file], None):
                self._stamps[file] = stamp
                _copy(file, copy)


def _stamp(file: Path) -> int | None:
    return file.stat().st_mtime_ns if file.is_file() else None


def _copy(file: Path, to: Path) -> None:
    with file.open("rb") as source, replacing(to) as target:
        shutil.copyfileobj(source, target)
