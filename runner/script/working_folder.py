"""A working directory that shows a project's files, and keeps what is written there to itself.

It is a tree of links that mirrors the file system from its root, so that `../data` is found too.
A link is replaced by a copy before anything is written through it.
"""

import contextlib
import functools
import io
import itertools
import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest.mock import patch

from runner.runs.find import open_folder
from runner.store.files import replacing

FILES = "files"
_TREE, _READY = ".work", ".ready"
# In `files/`, these stand for `..` and for `/`.
_UP, _ROOT = "_up_", "_root_"
# C code and other programs write without telling Python, so small things are copied beforehand.
_FEW_FILES, _FEW_BYTES = 200, 2**20
# Python's audit events that change a folder, and which of their arguments name an entry of it.
_CHANGES = {
    "os.mkdir": [0],
    "os.remove": [0],
    "os.rename": [0, 1],
    "os.link": [1],
    "os.symlink": [1],
}


@functools.cache
def _audit_hooks() -> dict[object, Callable[..., None]]:
    """Those that are listening now. Python can't remove a hook, so it gets one for them all."""
    hooks: dict[object, Callable[..., None]] = {}

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        for hook in [*hooks.values()] if hooks else ():
            hook(event, arguments)

    sys.addaudithook(audit)
    return hooks


class WorkingFolder:
    """Lies in `folder` while a script runs. What the script wrote then moves to `files/` there.

    If it is `sealed`, the files that an absolute path names are left as they are too.
    """

    def __init__(self, folder: Path, project: Path, *, sealed: bool = False) -> None:
        self._sealed = sealed
        self._root, self._files = folder.resolve() / _TREE, folder.resolve() / FILES
        self._project = project.resolve()

    def mirrored(self, path: Path) -> Path:
        """Return where an absolute path is found in the tree."""
        return self._root.joinpath(*path.parts[1:])

    @contextlib.contextmanager
    def entered(self, script: Path) -> Iterator[Path]:
        """Be the working directory, with what an earlier try wrote. Yield the script's place."""
        import h5py

        self.collect()
        self._build(script := script.resolve())
        open_hdf5 = h5py.File.__init__

        def hdf5(file: Any, name: Any, mode: str = "r", *rest: Any, **keywords: Any) -> None:
            if mode != "r":
                self._make_own(name)
            open_hdf5(file, name, mode, *rest, **keywords)

        try:
            with (
                contextlib.chdir(self.mirrored(self._project)),
                patch.dict(os.environ, PWD=str(Path.cwd())),
                patch.dict(_audit_hooks(), {self: self._audit}),
                patch.object(h5py.File, "__init__", hdf5),
                self._own_model_files(),
                self._own_old_files() if self._sealed else contextlib.nullcontext(),
            ):
                yield self.mirrored(script)
        finally:
            self.collect()

    def own_copy(self, name: object) -> Path | None:
        """Return where Keras keeps our copy of a model file, if that lies outside the tree."""
        if not isinstance(name, str | Path) or "://" in str(name) or self._inside(name):
            return None
        path = Path(os.path.abspath(name))  # noqa: PTH100 (It drops `..` too.)
        is_file = path.suffix in (".keras", ".h5") and not path.is_dir()
        return self._files.joinpath(_ROOT, *path.parts[1:]) if is_file else None

    def collect(self) -> None:
        """Move what was written to `files/`, and delete the tree. Safe after a kill at any time."""
        if (ready := self._root / _READY).exists():
            built = ready.stat().st_ctime_ns
            for folder, _, names in os.walk(self._root):
                for file in (Path(folder, name) for name in names if "__pycache__" not in folder):
                    if self._was_written(file, built) and file != ready:
                        way = Path(os.path.relpath(self._original(file), self._project)).parts
                        _move(file, self._files.joinpath(*(_UP if p == ".." else p for p in way)))
        shutil.rmtree(self._root, ignore_errors=True)

    def _was_written(self, file: Path, built: int) -> bool:
        if file.is_symlink() or file.stat().st_ctime_ns < built:
            return False
        original = self._original(file)
        return not (original.is_file() and _stamp(original) == _stamp(file))

    def _build(self, script: Path) -> None:
        self._link_entries(self._root)
        for folder in (self._project, script.parent):
            for above, place in itertools.pairwise(map(self.mirrored, _way_to(folder))):
                self._expand(above)
                if not place.exists():  # The folder above can be entered, but not listed.
                    place.symlink_to(self._original(place))
            self._expand(self.mirrored(folder), copying=True)
            for entry in self.mirrored(folder).iterdir():
                if self._is_plain_folder(entry) and _is_small(entry):
                    self._expand(entry, copying=True, whole=True)
        self._make_own(self.mirrored(script))
        (self._root / _READY).touch()
        for file in sorted(self._files.rglob("*")):
            way = file.relative_to(self._files).parts
            if file.is_file() and way[0] != _ROOT:
                original = self._project.joinpath(*(".." if p == _UP else p for p in way))
                self._make_own((place := self.mirrored(Path(os.path.normpath(original)))).parent)
                file.chmod(file.stat().st_mode)  # Which counts as a change, so it is collected.
                _move(file, place)

    def _expand(self, place: Path, *, copying: bool = False, whole: bool = False) -> None:
        """Replace a link to a folder by a folder of links."""
        if self._is_link(place):
            place.unlink()
            self._link_entries(place)
        entries = list(place.iterdir()) if copying or whole else []
        for entry in entries:
            # `os.walk` and `rglob` would pass over a link to a folder.
            if whole and self._is_plain_folder(entry):
                self._expand(entry, copying=copying, whole=True)
            elif copying and len(entries) <= _FEW_FILES and _is_small_file(entry):
                self._make_own(entry)

    def _link_entries(self, place: Path) -> None:
        place.mkdir(parents=True)
        with contextlib.suppress(PermissionError):
            for entry in self._original(place).iterdir():
                (place / entry.name).symlink_to(entry)

    def _make_own(self, name: object, *, emptied: bool = False) -> None:
        """Replace each link on the way to a path, and the path itself, by a copy."""
        for place in _way_to(path) if (path := self._inside(name)) else ():
            if not self._is_link(place):
                continue
            if place.is_dir():
                self._expand(place, whole=True)
            elif place.is_file():
                place.unlink()
                if not emptied:
                    shutil.copy2(self._original(place), place)

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR):
            emptied = (~arguments[2] & (os.O_TRUNC | os.O_CREAT)) == 0
            self._make_own(arguments[0], emptied=emptied)
        elif event in ("shutil.rmtree", "os.rmdir", "os.truncate", "sqlite3.connect"):
            self._make_own(arguments[0])
        for path in filter(None, (self._inside(arguments[i]) for i in _CHANGES.get(event, ()))):
            if not (event == "os.mkdir" and path.exists()):
                self._make_own(path if event == "os.rename" and path.is_dir() else path.parent)

    @contextlib.contextmanager
    def _own_model_files(self) -> Iterator[None]:
        """An absolute path, such as /tmp/best.keras, is shared. Keras reads back our own copy."""
        from keras.src.saving import saving_lib

        def saving(save: Callable[..., Any]) -> Callable[..., Any]:
            def save_twice(model: Any, filepath: Any, *rest: Any, **keywords: Any) -> Any:
                if not (copy := self.own_copy(filepath)) or any(rest) or keywords:
                    return save(model, filepath, *rest, **keywords)
                copy.parent.mkdir(parents=True, exist_ok=True)
                save(model, str(copy))
                if self._sealed:
                    return None
                with copy.open("rb") as source, replacing(Path(filepath)) as shared:
                    return shutil.copyfileobj(source, shared)

            return save_twice

        def loading(load: Callable[..., Any], at: int) -> Callable[..., Any]:
            def load_own(*arguments: Any, **keywords: Any) -> Any:
                if (copy := self.own_copy(arguments[at])) and copy.exists():
                    arguments = (*arguments[:at], str(copy), *arguments[at + 1 :])
                return load(*arguments, **keywords)

            return load_own

        with patch.multiple(
            saving_lib,
            save_model=saving(saving_lib.save_model),
            save_weights_only=saving(saving_lib.save_weights_only),
            load_model=loading(saving_lib.load_model, 0),
            load_weights_only=loading(saving_lib.load_weights_only, 1),
        ):
            yield

    @contextlib.contextmanager
    def _own_old_files(self) -> Iterator[None]:
        """Python's `open` gives a copy of any older file outside the tree that it would change."""
        original, began = io.open, time.time()

        def opened(name: Any, mode: str = "r", *rest: Any, **keywords: Any) -> Any:
            if isinstance(name, str | os.PathLike):
                path = Path(os.path.abspath(os.fsdecode(name)))  # noqa: PTH100
                copy = self._files.joinpath(_ROOT, *path.parts[1:])
                is_others = not str(path).startswith((f"{self._root.parent}/", "/dev/", "/proc/"))
                is_written = is_others and set(mode) & set("wa+") and not copy.exists()
                if is_written and path.is_file() and path.stat().st_mtime < began:
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copy(path, copy)
                name = copy if is_others and copy.is_file() else name
            return original(name, mode, *rest, **keywords)

        with patch("builtins.open", opened), patch("io.open", opened):
            yield

    def _inside(self, name: object) -> Path | None:
        """The absolute path of a name that lies in the tree."""
        if not isinstance(name, str | bytes | os.PathLike):
            return None
        path = Path(os.path.abspath(os.fsdecode(name)))  # noqa: PTH100 (It follows no link.)
        return path if path.is_relative_to(self._root) else None

    def _original(self, place: Path) -> Path:
        return "/" / place.relative_to(self._root)

    def _is_link(self, place: Path) -> bool:
        """Whether it is one of the tree's links, and not one that the script made."""
        is_link = place.is_relative_to(self._root) and place.is_symlink()
        return is_link and place.readlink() == self._original(place)

    def _is_plain_folder(self, place: Path) -> bool:
        """Whether it is a link to a folder that is not hidden, a link itself, or a run's."""
        original = self._original(place)
        is_folder = self._is_link(place) and original.is_dir() and not original.is_symlink()
        is_ours = is_folder and (open_folder(original) or self._root.is_relative_to(original))
        return is_folder and not is_ours and not place.name.startswith((".", "__pycache__"))


def _way_to(path: Path) -> list[Path]:
    return [*reversed(path.parents), path]


def _is_small(folder: Path) -> bool:
    entries = (name for _, folders, files in os.walk(folder) for name in (*folders, *files))
    return next(itertools.islice(entries, _FEW_FILES, None), None) is None


def _is_small_file(path: Path) -> bool:
    return os.access(path, os.R_OK) and path.is_file() and path.stat().st_size <= _FEW_BYTES


def _stamp(file: Path) -> tuple[int, int]:
    return file.stat().st_size, file.stat().st_mtime_ns


def _move(file: Path, to: Path) -> None:
    to.parent.mkdir(parents=True, exist_ok=True)
    file.replace(to)
