"""Text for people: results on standard output, all else on standard error."""

import logging
import math
import os
import shlex
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from runner.redaction import redact_text, redact_urls


def say(text: str = "") -> None:
    """Print a message on standard error."""
    print(printable(text), file=sys.stderr, flush=True)


def show(text: str = "") -> None:
    """Print a result on standard output."""
    print(printable(text), flush=True)


def printable(text: str) -> str:
    """Text without the secrets of URLs, or control characters that a terminal would obey."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in redact_urls(text))


def show_warnings() -> None:
    """Print the package's log warnings as plain lines."""

    class Plain(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            say(f"warning: {redact_text(record.getMessage())}")

    logger = logging.getLogger("runner")
    logger.handlers, logger.propagate = [Plain(logging.WARNING)], False


def number(value: float | None) -> str:
    """A number to four significant digits."""
    return "nan" if value is None or math.isnan(value) else f"{value:.4g}"


def rounded(value: float) -> str:
    """Three significant digits, or a whole number from 1,000 on."""
    if 1e3 <= abs(value) < 1e8:
        return f"{value:,.0f}"
    return f"{value:.3g}".replace("e-0", "e-").replace("e+0", "e").replace("e+", "e")


def duration(seconds: float) -> str:
    """A time such as 1.5s, 2m05s or 1h30m."""
    if seconds < 60:
        return f"{seconds:.1f}s"
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes}m{seconds:02d}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02d}m"


def expanded(path: Path | str) -> Path:
    """A path with `~` expanded as by a shell: `~draft.npz` names no user's home, so it stays."""
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path's raises.)


def short_path(path: Path) -> str:
    """A path relative to the working directory, if it is inside it."""
    return os.path.relpath(path) if path.is_relative_to(Path.cwd()) else str(path)


def command(*words: object) -> str:
    """A `runner` command that can be pasted into a shell."""
    return shlex.join(["runner", *map(str, words)])


def table(rows: Iterable[Sequence[str]], indent: str = "") -> str:
    """Aligned columns that are never wrapped or cut, so they can be copied and searched."""
    cells = [[printable(cell.replace("\n", " ")) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
    return "\n".join(indent + line for line in lines)
