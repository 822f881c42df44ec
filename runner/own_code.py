"""Imports the Python files of a user's project."""

import importlib
import importlib.util
import sys
import zlib
from pathlib import Path
from types import ModuleType

from runner.errors import ConfigError


def search_in(project: Path) -> None:
    """Let `_target_` name modules in the user's folder. Installed packages still come first."""
    if str(project) not in sys.path:
        sys.path.append(str(project))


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
