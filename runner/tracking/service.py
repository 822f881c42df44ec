"""The uploading process. It reads what to watch from standard input, one JSON object a line.

When its input ends, even because the trainer was killed, it sends what is left, prints how each
folder fared, and exits.
"""

import contextlib
import gc
import importlib
import json
import logging
import os
import queue
import signal
import sys
import threading
import time
import warnings
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from runner.errors import RunnerError
from runner.redaction import HIDDEN, redact, redact_text
from runner.tracking import embedded
from runner.tracking.store import sqlite_file

if TYPE_CHECKING:
    from runner.tracking.connection import Connection
    from runner.tracking.sync import RunSync

_SECONDS_BETWEEN_ROUNDS = 1.0
_MOST_ROUNDS_SKIPPED = 60
# How long the workers of a killed sweep get to stop, so that their runs aren't left "running".
_SECONDS_FOR_ORPHANS = 15.0


class Service:
    """`errors` has every folder that it has tried, with None if all went well."""

    def __init__(self) -> None:
        self._connections: dict[str, Connection] = {}
        self._mirrors: dict[str, RunSync] = {}
        self._failures: Counter[str] = Counter()
        self._rounds = 0
        self.errors: dict[str, str | None] = {}

    @property
    def busy(self) -> bool:
        """Whether some folder is still being worked on, as far as could be told."""
        return any(not self.errors.get(folder) for folder in self._mirrors)

    def preload(self, uri: str) -> None:
        """Do the slow loading now, while the trainer does its own. This writes to no store."""
        importlib.import_module("runner.tracking.sync")
        importlib.import_module("runner.store.table")
        if file := sqlite_file(uri):
            importlib.import_module("mlflow.store.tracking.sqlalchemy_store")
            importlib.import_module("sqlalchemy.orm").configure_mappers()
            if not file.exists():
                with contextlib.suppress(Exception):  # It will come up again, and be reported.
                    embedded.empty_store()

    def watch(self, folder: str, uri: str, tracking: dict[str, Any]) -> None:
        from runner.tracking.connection import Connection
        from runner.tracking.sync import RunSync

        connection = self._connections.setdefault(uri, Connection(uri))
        self._mirrors[folder] = RunSync(Path(folder), tracking, connection)

    def round(self, *, final: bool) -> None:
        """A store that is down costs one try a round, however many folders wait for it."""
        self._rounds += 1
        down: dict[Connection, str] = {}
        for folder, mirror in list(self._mirrors.items()):
            connection = mirror.connection
            if connection in down:
                self.errors[folder] = down[connection]
            elif final or not self._rounds % min(2 ** self._failures[folder], _MOST_ROUNDS_SKIPPED):
                # The last round has no next one to fall back on, so it tries twice.
                for _ in range(2 if final else 1):
                    if not (error := self._sync(folder, wait=final)):
                        break
                    if not connection.answers():
                        down[connection] = error
                        break
                    self._failures[folder] += 1

    def _sync(self, folder: str, *, wait: bool) -> str | None:
        mirror = self._mirrors[folder]
        try:
            if mirror.sync(wait=wait):
                del self._mirrors[folder]
        except Exception as error:  # Whatever went wrong, the folder still has everything.
            mirror.connection.forget()
            self.errors[folder] = _explain(error, mirror.connection.uri)
        else:
            self.errors[folder] = None
            del self._failures[folder]
        return self.errors[folder]


def _explain(error: BaseException, uri: str) -> str:
    """The first cause, since each library on the way up wraps it in a paragraph of its own."""
    while not isinstance(error, RunnerError) and (cause := error.__cause__ or error.__context__):
        error = cause
    reason = redact_text(" ".join(str(error).split()))[:300] or type(error).__name__
    reason = f"{reason.rstrip('.')} (store: {redact(uri)})."
    if HIDDEN in uri:
        reason += " Its password wasn't stored, so give tracking.uri again."
    return reason


def main() -> None:
    # Read from the start, and print only at the end, so the trainer never blocks on a full pipe.
    messages: queue.Queue[dict[str, Any] | None] = queue.Queue()
    threading.Thread(target=_listen, args=(messages,), daemon=True).start()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # Lets temporary files be removed.
    logging.disable(logging.CRITICAL)
    warnings.simplefilter("ignore")
    gc.disable()  # Importing MLflow makes no garbage, and looking for it takes a third of the time.

    service, orderly = Service(), False
    next_round = 0.0
    while True:
        try:
            message = messages.get(timeout=max(next_round - time.monotonic(), 0))
        except queue.Empty:
            service.round(final=False)
            next_round = time.monotonic() + _SECONDS_BETWEEN_ROUNDS
            continue
        if message is None or (orderly := "end" in message):
            break
        if not gc.isenabled():
            service.preload(message["uri"])
            gc.freeze()
            gc.enable()
        if "folder" in message:
            service.watch(**message)

    service.round(final=True)
    deadline = time.monotonic() + _SECONDS_FOR_ORPHANS
    while not orderly and service.busy and time.monotonic() < deadline:
        time.sleep(0.2)
        service.round(final=False)
    with contextlib.suppress(BrokenPipeError):
        print(f"\n{json.dumps({'errors': service.errors})}", flush=True)
    os._exit(0)  # Tearing MLflow down takes longer than the upload.


def _listen(messages: "queue.Queue[dict[str, Any] | None]") -> None:
    with open(os.dup(0), encoding="utf-8") as lines:  # noqa: PTH123
        for line in lines:
            if line.endswith("\n"):
                messages.put(json.loads(line))
    messages.put(None)


if __name__ == "__main__":
    main()
