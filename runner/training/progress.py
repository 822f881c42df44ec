"""How far a run has come. It is saved in each checkpoint, so a resumed run takes up from there."""

import contextlib
import time
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from runner.training.window import Window


@dataclass
class Progress:
    """The part of a checkpoint that is JSON.

    Attributes:
        metrics: The latest value of each metric.
        best: The `step` and `metrics` of the best validation.
        callbacks: Each callback's `state`, by the name of its class.
        pinned: Steps whose checkpoints are never pruned.
        rescues: What each rescue found and did.
        limits: Those that they have put on each role's updates.
        window: The sums of the trace since metrics were last logged.
    """

    step: int = 0
    metrics: dict[str, float] = field(default_factory=dict)
    best: dict[str, Any] | None = None
    validated_at: int | None = None
    callbacks: dict[str, Any] = field(default_factory=dict)
    pinned: list[int] = field(default_factory=list)
    rescues: list[dict[str, Any]] = field(default_factory=list)
    limits: dict[str, dict[str, float]] = field(default_factory=dict)
    window: Window = field(default_factory=Window)
    timing: dict[str, float] = field(
        default_factory=lambda: dict.fromkeys(("data", "steps", "evaluation", "saving"), 0.0)
    )

    @property
    def best_step(self) -> int | None:
        """The step of the best validation, if there has been one."""
        return self.best["step"] if self.best else None

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Self:
        """Return the progress that a checkpoint of any format holds."""
        known = {key: value for key, value in saved.items() if key in cls.__dataclass_fields__}
        if "stale" in saved:  # Format 1.
            known["callbacks"] = {"EarlyStopping": {"best": saved["bar"], "stale": saved["stale"]}}
        known["window"] = Window(**saved["window"])
        return cls(**known)

    def to_json(self) -> dict[str, Any]:
        """Return a copy, as plain values."""
        return asdict(self)

    @contextlib.contextmanager
    def timed(self, activity: str) -> Iterator[None]:
        """Add the block's time to that of an activity in `timing`."""
        start = time.perf_counter()
        yield
        self.timing[activity] += time.perf_counter() - start
