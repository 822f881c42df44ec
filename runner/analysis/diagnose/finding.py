"""One thing that a run's metrics show."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Finding:
    """`advice` holds overrides that go together. `step` is where it showed first, or most.

    One that is not `serious` is only a note. `replay` says that `diagnose --step` would tell more.
    `fork_from` is a step whose state was still sound, from which the advice can rescue the run.
    """

    kind: str
    message: str
    advice: Sequence[str] = ()
    step: int | None = None
    serious: bool = True
    role: str | None = None
    replay: bool = False
    fork_from: int | None = None

    @property
    def severity(self) -> str:
        """`warning` or `info`."""
        return "warning" if self.serious else "info"

    def to_json(self) -> dict[str, Any]:
        """As `--json` prints it."""
        names = ("kind", "severity", "step", "role", "message")
        return {name: getattr(self, name) for name in names} | {"try": list(self.advice)}
