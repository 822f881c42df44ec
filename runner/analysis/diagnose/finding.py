"""One thing that a run's figures show, and how its numbers are worded."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

Severity = Literal["info", "warning"]


@dataclass(frozen=True)
class Finding:
    """`advice` holds overrides that go together. `step` is where it showed first, or most.

    `dissect` says that taking that step apart would tell more. `fork_from` is a step whose state
    was still sound, where the advice can rescue the run instead of repeating it.
    """

    kind: str
    severity: Severity
    step: int | None
    message: str
    advice: Sequence[str] = ()
    role: str | None = None
    dissect: bool = False
    fork_from: int | None = None

    def to_json(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "severity": self.severity,
            "step": self.step,
            "role": self.role,
            "message": self.message,
            "try": list(self.advice),
        }


def figure(value: float) -> str:
    """Three digits, which is all that evidence needs."""
    if 1e3 <= abs(value) < 1e8:
        return f"{value:,.0f}"
    return f"{value:.3g}".replace("e-0", "e-").replace("e+0", "e").replace("e+", "e")


def times(ratio: float) -> str:
    return f"{figure(float(f'{ratio:.2g}'))}×"


def share(fraction: float) -> str:
    """Never rounded to all or to none."""
    if 0 < fraction < 0.001 or 0.999 < fraction < 1:
        return "<0.1%" if fraction < 0.5 else ">99.9%"
    return f"{fraction:.1%}" if 0 < fraction < 0.0995 or 0.99 < fraction < 1 else f"{fraction:.0%}"


def counted(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}{'' if round(count) == 1 else 's'}"
