"""Keeps the file of a fit's `ModelCheckpoint`, which the program's next fit may overwrite.

A program often reads its best weights back after each fit. Run again, it must find that fit's.
"""

import hashlib
import shutil
from collections.abc import Callable
from pathlib import Path

import keras

from runner.calls.call import Call
from runner.errors import ConfigError
from runner.runs.run import Run
from runner.store.files import replacing
from runner.training.callback import Callback
from runner.training.trainer import Trainer

MODEL_FILES = "model_files"


class ModelFiles(Callback):
    """Copies the files of fit `number` into `run` with each checkpoint.

    A copy is named after its hash, which the summary lists. `place` gives the file that Keras
    reads for a path.
    """

    run: Run

    def __init__(self, call: Call, number: int, place: Callable[[str], Path]) -> None:
        saver = keras.callbacks.ModelCheckpoint
        paths = [str(hook.filepath) for hook in call.callbacks if isinstance(hook, saver)]
        # A path with a field, such as {epoch}, names a new file each time.
        files = [place(path) for path in paths if "{" not in path and "://" not in path]
        self._files = {f"{number}/{i}": file for i, file in enumerate(files)}
        self._stamps = {file: _stamp(file) for file in files}

    def put_back(self, run: Run) -> None:
        """Make the files what this fit had made them."""
        for key, file in self._files.items():
            if name := run.summary[MODEL_FILES].get(key):
                if not (copy := run.dir / MODEL_FILES / name).is_file() or _hash(copy) != name:
                    raise ConfigError(f"{copy} is missing or damaged. Restore it from a copy.")
                _copy(copy, file)
                self._stamps[file] = _stamp(file)

    def on_checkpoint(self, trainer: Trainer) -> None:
        for key, file in self._files.items():
            if (stamp := _stamp(file)) not in (self._stamps[file], None):
                self._stamps[file], folder = stamp, self.run.dir / MODEL_FILES
                kept = self.run.summary[MODEL_FILES] | {key: _hash(file)}
                _copy(file, folder / kept[key])
                self.run.update(model_files=kept)
                for copy in set(folder.iterdir()) - {folder / name for name in kept.values()}:
                    copy.unlink()


def _hash(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()[:32]


def _stamp(file: Path) -> int | None:
    return file.stat().st_mtime_ns if file.is_file() else None


def _copy(file: Path, to: Path) -> None:
    with file.open("rb") as source, replacing(to) as target:
        shutil.copyfileobj(source, target)
