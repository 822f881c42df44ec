"""How far a run has come. It is saved in each checkpoint, so a resumed run takes up from there."""

import contextlib
import time
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from runner.training.window import Window


@dataclass
class Progress:
    step: int = 0
    # The latest value of each metric, and the step and metrics of the best validation.
    metrics: dict[str, float] = field(default_factory=dict)
    best: dict[str, Any] | None = None
    validated_at: int | None = None
    # For early stopping: the score to beat, and the validations since it was set.
    bar: float | None = None
    stale: int = 0
    window: Window = field(default_factory=Window)
    timing: dict[str, float] = field(
        default_factory=lambda: dict.fromkeys(("data", "steps", "evaluation", "saving"), 0.0)
    )

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Self:
        known = {key: value for key, value in saved.items() if key in cls.__dataclass_fields__}
        known["window"] = Window(**saved["window"])
        return cls(**known)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @contextlib.contextmanager
    def timed(self, activity: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.timing[activity] += time.perf_counter() - start
