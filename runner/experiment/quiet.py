"""Holds back the notices that TensorFlow prints as it starts, and lets anything else through."""

import contextlib
import logging
import os
import re
import sys
import tempfile
from collections.abc import Iterator

# Its C++ code writes these straight to the file descriptor, before any log level applies.
_NOISE = re.compile(
    r"^WARNING: All log messages before absl::InitializeLog.*\n"
    r"|^[IW]\d{4} [\d:.]+ +\d+ .*\n(Skipping registering GPU devices.*\n)?"
    # An optional fusion, which trips over a convolution followed by a leaky ReLU.
    r"|^E\d{4} .*remapper failed: .*LeakyReluGrad.*\n"
    r"|^E\d{4} .*(failed call to cuInit|Unable to register cu\w+ factory|oneDNN supports).*\n"
    r"(=== Source Location Trace: ===.*\n(.+\n)*\n)?",
    re.MULTILINE,
)


@contextlib.contextmanager
def without_notices() -> Iterator[None]:
    """Setting TF_CPP_MIN_LOG_LEVEL to 0 or 1 shows them all."""
    if os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2") in ("0", "1"):
        yield
        return
    sys.stderr.flush()
    terminal = os.dup(2)
    with tempfile.TemporaryFile() as held:
        os.dup2(held.fileno(), 2)
        try:
            yield
        finally:
            sys.stderr.flush()
            os.dup2(terminal, 2)
            os.close(terminal)
            held.seek(0)
            sys.stderr.write(_NOISE.sub("", held.read().decode(errors="replace")))


def is_worth_showing(record: logging.LogRecord) -> bool:
    """A log filter. Retracing, per-example loops and eager replicas are all on purpose here."""
    return not re.search(
        "tf.function retracing|uses a while_loop|eagerly has significant overhead",
        record.getMessage(),
    )
