"""The uploading process. It reads what to watch from standard input, one JSON object a line.

When its input ends, even because the trainer was killed, it sends what is left, prints how each
folder fared, and exits.
"""

import contextlib
import json
import logging
import os
import queue
import signal
import sys
import threading
import time
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

from runner.redaction import redact_text
from runner.tracking.store import sqlite_file

if TYPE_CHECKING:
    from runner.tracking.mirror import Mirror

_SECONDS_BETWEEN_ROUNDS = 2.0


class Service:
    def __init__(self) -> None:
        from runner.tracking.connection import Connections

        self._connections = Connections()
        self._mirrors: dict[str, Mirror] = {}
        self.errors: dict[str, str | None] = {}

    def hear(self, message: dict[str, Any]) -> None:
        from runner.tracking.mirror import Mirror

        if folder := message.get("folder"):
            if folder in self._mirrors:
                self._mirrors.pop(folder).close()
            self._mirrors[folder] = Mirror(
                Path(folder), message["uri"], message["tracking"], self._connections
            )
        elif (file := sqlite_file(message["uri"])) and not file.exists():
            self._connections.empty_store.prepare()

    def round(self, *, final: bool) -> None:
        """A store that fails is left alone until the next round, so it costs one time-out."""
        down: dict[str, str] = {}
        for folder, mirror in list(self._mirrors.items()):
            if mirror.uri in down:
                self.errors[folder] = down[mirror.uri]
                continue
            try:
                if mirror.sync(wait=final):
                    self._mirrors.pop(folder).close()
                self.errors[folder] = None
            except Exception as error:  # Whatever went wrong, the folder still has everything.
                mirror.close()
                self.errors[folder] = reason = redact_text(" ".join(str(error).split()))[:400]
                if not self._connections.answers(mirror.uri):
                    down[mirror.uri] = reason


def main() -> None:
    # Read from the start, and print only at the end, so the trainer never blocks on a full pipe.
    messages: queue.Queue[dict[str, Any] | None] = queue.Queue()
    threading.Thread(target=_listen, args=(messages,), daemon=True).start()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # Lets temporary files be removed.
    logging.disable(logging.CRITICAL)
    warnings.simplefilter("ignore")

    service, final = Service(), False
    while not final:
        deadline = time.monotonic() + _SECONDS_BETWEEN_ROUNDS
        with contextlib.suppress(queue.Empty):
            while not final:
                if message := messages.get(timeout=max(deadline - time.monotonic(), 0)):
                    service.hear(message)
                    deadline = 0 if "folder" in message else deadline
                final = message is None
        service.round(final=final)
    with contextlib.suppress(BrokenPipeError):
        for folder, error in service.errors.items():
            print(json.dumps({"folder": folder, "error": error}), flush=True)
    os._exit(0)  # Tearing MLflow down takes longer than the upload.


def _listen(messages: "queue.Queue[dict[str, Any] | None]") -> None:
    with open(os.dup(0), encoding="utf-8") as lines:  # noqa: PTH123
        for line in lines:
            if line.endswith("\n"):
                messages.put(json.loads(line))
    messages.put(None)


if __name__ == "__main__":
    main()
