"""Files that appear whole or not at all."""

import contextlib
import json
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NoReturn

from runner.errors import ConfigError

PARTIAL = ".partial"


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file to write, which takes the place of `path` only once it is complete."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}{PARTIAL}")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())  # Or a power cut could leave the new name on an empty file.
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Write UTF-8 text, whole or not at all."""
    with replacing(path) as file:
        file.write(text.encode("utf-8", "backslashreplace"))


def write_json(path: Path, value: Any) -> None:
    """Write strict JSON, whole or not at all."""
    write_text(path, to_json(value) + "\n")


def to_json(value: Any) -> str:
    """Strict JSON: a number that isn't finite becomes null."""
    return json.dumps(_finite(value), indent=2, ensure_ascii=False, allow_nan=False)


class _MissingKey(ConfigError, KeyError):
    __str__ = ConfigError.__str__  # A KeyError would put its message in quotes.


class _StoredObject(dict[str, Any]):
    """A stored object, which names its file when it is asked for a key that it lacks."""

    path: Path

    def __missing__(self, key: str) -> NoReturn:
        raise _MissingKey(f"{self.path} has no {key!r}. If it is damaged, restore it from a copy.")


def read_json(path: Path) -> dict[str, Any]:
    """Read a JSON object. Damage, or asking it for a key that it lacks, raises ConfigError."""
    try:
        record = _StoredObject(json.loads(path.read_bytes()))
        record.path = path
        return record
    except (OSError, ValueError, TypeError) as error:
        raise ConfigError(f"Can't read {path}: {error}. Restore it from a copy.") from None


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
