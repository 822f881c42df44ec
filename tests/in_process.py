"""Stand-ins for the product's helper processes, which would each spend seconds on imports."""

import json
import threading

from runner.sweep.worker import Worker
from runner.tracking.service import Service
from runner.tracking.store import NO_RETRIES
from runner.tracking.uploader import Uploader


def upload_in_process(monkeypatch):
    """Have each `Uploader` do its service's last round in this process, when it is closed."""
    services = {}

    def send(uploader, message):
        if "folder" in message:
            services.setdefault(uploader, Service()).watch(**message)

    def finish(uploader):
        return services.pop(uploader, Service()).finish()

    monkeypatch.setattr(Uploader, "_send", send)
    monkeypatch.setattr(Uploader, "_finish", finish)
    for name, value in NO_RETRIES.items():
        monkeypatch.setenv(name, value)


class WorkerInThread(Worker):
    """Takes the place of a `WorkerProcess`. Jobs set Keras's global state, so one at a time."""

    def __init__(self, emit, project, environment):
        super().__init__(emit)
        self._thread = threading.Thread(target=self.serve, daemon=True)
        self._thread.start()

    def send(self, order):
        super().send(json.loads(json.dumps(order)))

    def close(self):
        self.send({"order": "close"})
        self._thread.join()

    def _is_stale(self, order):
        return order["order"] == "close"
