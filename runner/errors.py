"""Errors that the command line reports in a line or two, without a traceback."""

import difflib
import signal
from collections.abc import Iterable


class RunnerError(Exception):
    """Work that could not be done. The message names the cause and the fix."""

    exit_code = 1


class ConfigError(RunnerError):
    """A bad config or bad input."""

    exit_code = 2


def how_it_ended(code: int) -> str:
    """The words for a process's exit code, which is negative for a signal."""
    name = next((one.name for one in signal.Signals if one == -code), f"signal {-code}")
    how = f"was killed by {name}" if code < 0 else f"exited with {code}"
    return how + (", perhaps for lack of memory" if code == -signal.SIGKILL else "")


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the closest known word, or else lists them."""
    names = list(known)
    if close := difflib.get_close_matches(word, names, n=1):
        return f"Did you mean {close[0]}?"
    return f"Choose from: {listed(names, limit=24)}."


def listed(names: Iterable[object], limit: int = 12) -> str:
    """Names joined by commas, with those past `limit` only counted."""
    items = [str(name) for name in names]
    rest = f" and {len(items) - limit} more" if len(items) > limit else ""
    return ", ".join(items[:limit]) + rest
