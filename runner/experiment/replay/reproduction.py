"""Whether replayed steps gave the recorded losses and norms, and if not, what may be why."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from runner.runs.run import Run


@dataclass(frozen=True)
class Reproduction:
    """The steps after `first`, up to `last`, were replayed. `difference` tells of the earliest."""

    first: int
    last: int
    difference: str | None = None
    cause: str = ""

    @property
    def reproduced(self) -> bool:
        """Whether every replayed step matched the trace."""
        return self.difference is None

    def after(self, rows: Mapping[str, np.ndarray], recorded: Mapping[str, np.ndarray]) -> Self:
        """With the next steps checked too. `recorded` has the trace's rows after `first`."""
        start, count = self.last - self.first, len(rows["step"])
        names = [n for stem in ("train/loss", "grad/norm") for n in rows if n.startswith(stem)]
        now = np.stack([rows[name] for name in names], axis=1)
        then = np.full_like(now, np.nan)  # Which is what the trace has for a metric that it lacks.
        for column, name in enumerate(names):
            values = recorded.get(name, np.zeros(0))[start : start + count]
            then[: len(values), column] = values
        difference = self.difference
        unequal = np.argwhere(~np.isclose(now, then, rtol=0, atol=0, equal_nan=True))
        if not difference and len(unequal):
            row, column = unequal[0]
            difference = (
                f"{names[column]} at step {self.last + row + 1:,} is {now[row, column]:.9g}, and "
                f"the trace has {then[row, column]:.9g}"
            )
        return replace(self, last=self.last + count, difference=difference)

    def text(self) -> str:
        """A sentence or two for the user."""
        if self.last == self.first:
            return f"Step {self.last:,} has a checkpoint, so nothing was replayed."
        steps = f"steps {self.first + 1:,} to {self.last:,}"
        steps = f"step {self.last:,}" if self.last == self.first + 1 else steps
        if self.reproduced:
            return f"The replay of {steps} reproduced every recorded loss and norm exactly."
        return f"The replay of {steps} did not reproduce the run: {self.difference}. {self.cause}"

    def to_json(self) -> dict[str, Any]:
        """As a fork's summary and `diagnose --json` have it."""
        return {"from_step": self.first, "reproduced": self.reproduced, "message": self.text()}


def likely_cause(run: Run, setup: Mapping[str, Any], reason: str | None = None) -> str:
    """Why a replay may differ. `setup` and `reason` are what this process would record."""

    def facts(record: Mapping[str, Any]) -> dict[str, Any]:
        named = {key: record.get(key) for key in ("compile", "threads", "device")}
        return named | {"TF_ENABLE_ONEDNN_OPTS": record.get("onednn")} | record["versions"]

    if reason := reason or run.summary.get("exact_reason"):
        return f"It can't be exact, as {reason}."
    then, now = facts(run.summary), facts(setup)
    if changed := [f"{k} was {then.get(k)} and is {v}" for k, v in now.items() if then.get(k) != v]:
        return f"Since the run, {'; '.join(changed)}."
    return (
        "Another processor changes the last bits, and so can a resume with other settings, or "
        "edited code."
    )
