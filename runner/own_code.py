"""Imports the Python files of a user's project."""

import importlib
import importlib.util
import os
import sys
import sysconfig
import zlib
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from runner.errors import ConfigError, suggest

_LIBRARIES = tuple(sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib", "platlib"))


def is_installed(file: str) -> bool:
    """Whether a file of code belongs to Python or to an installed package."""
    return file.startswith((*_LIBRARIES, "<frozen")) or "-packages/" in file


def search_in(*folders: Path) -> None:
    """Let `_target_` name modules in the user's folders. Installed packages still come first."""
    sys.path.extend(name for name in dict.fromkeys(map(str, folders)) if name not in sys.path)


def function_in(reference: str, key: str, default: str = "") -> Callable[..., Any]:
    """What `net.py:name` names. `net.py` alone names its `default`."""
    path, _, name = (reference if ".py:" in reference else f"{reference}:{default}").rpartition(":")
    module = import_file(path, key)
    if not callable(getattr(module, name, None)):
        own = (k for k, v in vars(module).items() if getattr(v, "__module__", 0) == module.__name__)
        lacks = f"{path} has no function {name}. " if name else ""
        raise ConfigError(f"{lacks}Write {key} as FILE.py:FUNCTION. {suggest(name, own)}")
    return getattr(module, name)


def import_file(path: str, key: str) -> ModuleType:
    """Run a Python file as a module, once. It can import the files beside it."""
    file = Path(path)
    if not file.is_file() or file.suffix != ".py":
        raise ConfigError(f"There is no Python file {file}. Check {key}.")
    search_in(file.parent)
    importlib.invalidate_caches()
    name = file.stem
    if name.isidentifier() and (known := sys.modules.get(name) or importlib.util.find_spec(name)):
        place = getattr(known, "__file__", None) or getattr(known, "origin", None)
        if place and Path(place).resolve() == file.resolve():
            return importlib.import_module(name)
    # Its name is another module's, or can't be one.
    name = f"file_{zlib.crc32(bytes(file)):08x}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, file)
        assert spec and spec.loader
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
