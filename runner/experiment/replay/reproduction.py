"""Whether replayed steps gave the figures that the run recorded, and if not, what may be why."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from runner.runs.run import Run

_CHECKED = ("train/loss", "grad/norm")


@dataclass(frozen=True)
class Reproduction:
    """The steps after `first`, up to `last`, were replayed. `difference` tells of the earliest."""

    first: int
    last: int
    difference: str | None = None
    cause: str = ""

    @property
    def reproduced(self) -> bool:
        return self.difference is None

    def after(self, rows: Mapping[str, np.ndarray], recorded: Mapping[str, np.ndarray]) -> Self:
        """With the next steps checked too. `recorded` has the trace's rows after `first`."""
        start, count = self.last - self.first, len(rows["step"])
        found = []
        for name in sorted(rows, key=lambda name: not name.startswith(_CHECKED[0])):
            if name.startswith(_CHECKED):
                now, then = rows[name], recorded.get(name, np.zeros(0))[start : start + count]
                if len(then) < count:
                    found.append((0, f"the trace has no {name}"))
                elif (unequal := (now != then) & ~(np.isnan(now) & np.isnan(then))).any():
                    i = int(unequal.argmax())
                    where = f"{name} at step {self.last + i + 1:,}"
                    found.append((i, f"{where} is {now[i]:.9g}, and the trace has {then[i]:.9g}"))
        earliest = min(found, key=lambda pair: pair[0])[1] if found else None
        return replace(self, last=self.last + count, difference=self.difference or earliest)

    def text(self) -> str:
        if self.last == self.first:
            return f"Step {self.last:,} has a checkpoint, so nothing was replayed."
        steps = f"steps {self.first + 1:,} to {self.last:,}"
        steps = f"step {self.last:,}" if self.last == self.first + 1 else steps
        if self.reproduced:
            return f"The replay of {steps} reproduced every recorded loss and norm exactly."
        return f"The replay of {steps} did not reproduce the run: {self.difference}. {self.cause}"

    def to_json(self) -> dict[str, Any]:
        return {"from_step": self.first, "reproduced": self.reproduced, "message": self.text()}


def likely_cause(run: Run, setup: Mapping[str, Any]) -> str:
    """`setup` is what a summary would record of this process."""

    def facts(record: Mapping[str, Any]) -> dict[str, Any]:
        named = {key: record.get(key) for key in ("compile", "threads", "device")}
        return named | {"TF_ENABLE_ONEDNN_OPTS": record.get("onednn")} | record["versions"]

    then, now = facts(run.summary), facts(setup)
    if changed := [f"{k} was {then.get(k)} and is {v}" for k, v in now.items() if then.get(k) != v]:
        return f"Since the run, {'; '.join(changed)}."
    return (
        "Another processor changes the last bits, and so can a resume with other settings, or "
        "edited code."
    )
