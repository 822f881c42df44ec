"""The uploading process. It reads what to watch from standard input, one JSON object a line.

Told to finish, it sends what is left, prints how each folder fared, and waits for more. When its
input ends, even because the trainer was killed, it sends what is left and exits.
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
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from runner.tracking import embedded
from runner.tracking.store import sqlite_file

if TYPE_CHECKING:
    from runner.tracking.connection import Connection
    from runner.tracking.sync import RunSync

_LONGEST_PAUSE = 32
# The seconds before a first round. Work that ends sooner is uploaded in one pass, and not two.
_FIRST_PAUSE = 0.2
# The seconds between the last round's tries, while a server says that it is overloaded.
_LAST_PAUSES = (1, 2, 4, 8)
# How long the workers of a killed sweep get to stop, so that their runs aren't left "running".
_SECONDS_FOR_ORPHANS = 15.0


class Service:
    """Uploads the watched folders in rounds.

    `errors` has every folder that it has tried, with None if all went well. `pause` is the seconds
    to wait before the next round, which double for as long as a store is down or overloaded.
    """

    def __init__(self) -> None:
        self._connections: dict[str, Connection] = {}
        self.errors: dict[str, str | None] = {}
        self.pause = 1
        self._syncs: dict[str, RunSync] = {}
        self._failures: Counter[str] = Counter()
        self._rounds = 0

    @property
    def idle(self) -> bool:
        """Whether it has nothing to upload."""
        return not self._syncs

    @property
    def busy(self) -> bool:
        """Whether some folder is still being worked on, as far as could be told."""
        return any(not self.errors.get(folder) for folder in self._syncs)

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

    def watch(self, folder: str, uri: str, tracking: dict[str, Any], own: bool = False) -> None:
        """Upload a folder in each round until its work has ended. `own` is `Connection`'s."""
        from runner.tracking.connection import Connection
        from runner.tracking.sync import RunSync

        connection = self._connections.setdefault(uri, Connection(uri, own))
        self._syncs[folder] = RunSync(Path(folder), tracking, connection)

    def finish(self, again: Sequence[dict[str, Any]] = ()) -> dict[str, Any]:
        """Send the rest and forget all folders. Returns how each fared, and notices for the user.

        `again` has the arguments of `watch` for folders that may have run anew since they ended.
        """
        for watch in again:
            if watch["folder"] not in self._syncs:
                self.watch(**watch)
        self.round(final=True)
        errors, self.errors, self._syncs, self.pause = self.errors, {}, {}, 1
        self._failures.clear()
        notices = [each.notice for each in self._connections.values() if each.notice]
        for connection in self._connections.values():
            connection.notice = None
        return {"errors": errors, "notices": notices}

    def round(self, *, final: bool) -> None:
        """Upload what is new. A store that is down is tried once, however many folders wait."""
        self._rounds += 1
        down: dict[Connection, str | None] = {}
        for folder, sync in list(self._syncs.items()):
            is_due = final or not self._rounds % min(2 ** self._failures[folder], _LONGEST_PAUSE)
            if sync.connection in down:
                self.errors[folder] = down[sync.connection]
            elif is_due and not self._upload(folder, final):
                down[sync.connection] = self.errors[folder]
        self.pause = min(2 * self.pause, _LONGEST_PAUSE) if down else 1

    def _upload(self, folder: str, final: bool) -> bool:
        """Returns False if the store, and not the folder, is at fault."""
        sync = self._syncs[folder]
        # The last round has no next one to fall back on, so it tries again by itself.
        pauses, is_last_try = iter(_LAST_PAUSES if final else ()), not final
        while True:
            try:
                if sync.sync(wait=final):
                    del self._syncs[folder]
                self.errors[folder], self._failures[folder] = None, 0
                return True
            except Exception as error:  # Whatever went wrong, the folder still has everything.
                sync.connection.forget()
                self.errors[folder] = sync.connection.explain(error)
                overloaded = sync.connection.is_overloaded(error)
            if overloaded:
                if not (pause := next(pauses, None)):
                    return False
                time.sleep(pause)
            elif not sync.connection.answers():
                return False
            elif is_last_try:
                self._failures[folder] += 1
                return True
            is_last_try = True


def main() -> None:
    """Serve the process that started this one, and exit."""
    # Read from the start, and reply only when asked, so neither side blocks on a full pipe.
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    messages: queue.Queue[dict[str, Any] | None] = queue.Queue()
    threading.Thread(target=_listen, args=(messages,), daemon=True).start()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # Lets temporary files be removed.
    logging.disable(logging.CRITICAL)
    warnings.simplefilter("ignore")
    gc.disable()  # Importing MLflow makes no garbage, and looking for it takes a third of the time.

    service = Service()
    next_round = 0.0
    while True:
        try:
            pause = None if service.idle else max(next_round - time.monotonic(), 0)
            message = messages.get(timeout=pause)
        except queue.Empty:
            service.round(final=False)
            next_round = time.monotonic() + service.pause
            continue
        if message is None:
            break
        with contextlib.suppress(OSError):  # The one that it began in may have been deleted.
            os.chdir(message.pop("cwd"))
        if not gc.isenabled():
            service.preload(message["uri"])
            gc.freeze()
            gc.enable()
        if "finish" in message:
            report = service.finish(message["finish"])
            with contextlib.suppress(BrokenPipeError):
                print(json.dumps(report), file=replies, flush=True)
        elif "folder" in message:
            next_round = time.monotonic() + _FIRST_PAUSE if service.idle else next_round
            service.watch(**message)

    service.round(final=True)
    deadline = time.monotonic() + _SECONDS_FOR_ORPHANS
    while service.busy and time.monotonic() < deadline:
        time.sleep(0.2)
        service.round(final=False)
    os._exit(0)  # Tearing MLflow down takes longer than the upload.


def _listen(messages: "queue.Queue[dict[str, Any] | None]") -> None:
    with open(os.dup(0), encoding="utf-8") as lines:  # noqa: PTH123
        for line in lines:
            if line.endswith("\n"):
                messages.put(json.loads(line))
    messages.put(None)


if __name__ == "__main__":
    main()
