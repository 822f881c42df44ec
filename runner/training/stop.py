"""Asking a run to stop between two chunks."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from runner.redaction import redact_text

OUT_OF_TIME = "train.max_time was reached"


@dataclass(frozen=True)
class Ending:
    """How a run ended: its status in the summary, and why."""

    status: str
    reason: str | None = None


def ending_of(error: BaseException) -> Ending:
    """Return how a run ended that was ended by this exception."""
    status = "interrupted" if isinstance(error, KeyboardInterrupt) else "failed"
    first_line = redact_text(str(error)).strip().splitlines()[:1]
    return Ending(status, ": ".join([type(error).__name__, *first_line]))


class Stop:
    """A request to end a run, from a callback, a signal or another thread."""

    def __init__(self) -> None:
        self.ending: Ending | None = None
        self.signal: int | None = None

    def request(self, status: str, reason: str) -> None:
        """Ask for the run to end after this chunk. The first request stands."""
        self.ending = self.ending or Ending(status, reason)

    def on_signals(self) -> contextlib.AbstractContextManager[None]:
        """SIGINT and SIGTERM ask for a stop, so the run saves. A second SIGINT doesn't wait."""

        def handle(number: int) -> None:
            if self.signal == number == signal.SIGINT:
                raise KeyboardInterrupt
            self.signal = number
            self.request("interrupted", signal.Signals(number).name)

        return handling((signal.SIGINT, signal.SIGTERM), handle)


@contextlib.contextmanager
def handling(numbers: Iterable[int], handle: Callable[[int], None]) -> Iterator[None]:
    """Pass these signals to `handle` while the block lasts. Only the main thread can."""
    numbers = numbers if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, lambda n, _: handle(n)) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
