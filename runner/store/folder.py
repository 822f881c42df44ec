"""What the folders of runs and sweeps share: a record, an id, and a lock that shows life."""

import contextlib
import hashlib
import os
import re
import secrets
import shutil
from collections.abc import Callable, Iterator, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any, ClassVar, Self

from filelock import FileLock, Timeout

from runner.errors import ConfigError
from runner.store import FORMAT
from runner.store.files import PARTIAL, read_json, write_json, write_text
from runner.terminal import expanded


class Folder:
    """A run's or a sweep's folder, described by the JSON record in `record_file`."""

    record_file: ClassVar[str]

    def __init__(self, path: Path | str) -> None:
        self.dir = expanded(path).absolute()
        self._is_owned = False

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self.dir)!r})"

    @classmethod
    def holds(cls, path: Path) -> bool:
        """Whether `path` is a folder of this kind."""
        return os.path.isfile(path / cls.record_file)  # noqa: PTH113 - False for an impossible name too.

    @classmethod
    def create(
        cls,
        path: Path,
        record: Mapping[str, Any],
        files: Mapping[str, str],
        fill: Callable[[Path], None] = lambda _: None,
    ) -> Self:
        """Make the folder in one step: its record, its first files, and what `fill` adds."""
        partial = path.with_name(f".{secrets.token_hex(8)}{PARTIAL}")
        try:
            write_json(partial / cls.record_file, {**new_record(), **record})
            for name, text in files.items():
                write_text(partial / name, text)
            fill(partial)
            partial.rename(path)
        except OSError as error:
            if path.is_dir() and not cls.holds(path):
                lost = f"{path} has no {cls.record_file}. Restore it, or choose another name."
                raise ConfigError(lost) from None
            fix = "Choose another name." if path.exists() else "Choose another output_dir."
            raise ConfigError(f"Can't create {path}: {error.strerror}. {fix}") from None
        finally:
            shutil.rmtree(partial, ignore_errors=True)
        return cls(path)

    @property
    def summary(self) -> dict[str, Any]:
        """The record as it is now. Work whose process has died shows as interrupted."""
        record = self._record()
        if record["status"] == "running" and not (self._is_owned or self._alive()):
            record = self._record()  # It may have just ended in good order.
            if record["status"] == "running":
                record |= {
                    "status": "interrupted",
                    "reason": "its process was killed",
                    "killed": True,
                }
        return record

    def update(self, **changes: Any) -> None:
        """Set keys of the record."""
        write_json(self.dir / self.record_file, self._record() | changes)

    @contextlib.contextmanager
    def owned(self) -> Iterator[Self]:
        """Lock the folder for writing. The system drops the lock however the process ends."""
        if self._is_owned:
            yield self
            return
        lock = FileLock(self.dir / ".lock")
        try:
            lock.acquire(timeout=2)  # A reader may hold it for an instant.
        except Timeout:
            raise ConfigError(
                f"{self.dir} is running in another process. Wait, or stop that one."
            ) from None
        except OSError as error:
            raise ConfigError(
                f"Can't write in {self.dir}: {error.strerror}. Work on a copy."
            ) from None
        self._is_owned = True
        try:
            yield self
        finally:
            self._is_owned = False
            lock.release()

    def _alive(self) -> bool:
        try:
            with FileLock(self.dir / ".lock", timeout=0.05, poll_interval=0.01):
                return False
        except Timeout:
            return True
        except OSError:  # We may not write here, so we can't tell. Trust the record.
            return True

    def _record(self) -> dict[str, Any]:
        file = self.dir / self.record_file
        record = read_json(file)
        if not {"format", "status", "run_id", "created"} <= record.keys():
            raise ConfigError(f"{file} is damaged, or was not written by runner.")
        if record["format"] not in range(1, FORMAT + 1):
            raise ConfigError(f"{file} has format {record['format']}. Upgrade runner to read it.")
        return record


def new_record() -> dict[str, Any]:
    """What the record of every new run or sweep begins with."""
    created = datetime.now().astimezone().isoformat(timespec="milliseconds")
    run_id = secrets.token_hex(8)
    return {"format": FORMAT, "status": "running", "run_id": run_id, "created": created}


def folder_name(name: str | None, prefix: str = "") -> str:
    """A name as it is if that is safe in a path and a shell. Without one, the time."""
    if name is None:
        return f"{prefix}{datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"
    safe = re.sub(r"[^\w.-]+", "_", name).strip("._-")[:60]
    if safe == name and not name.startswith("mlflow") and name != "last":
        return name
    return f"{safe or 'run'}-{hashlib.sha256(name.encode('utf-8', 'replace')).hexdigest()[:8]}"
