"""Means over a log window, from the rows of the trace."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

_RATES = {"grad/clipped": "grad/clip_rate", "grad/skipped": "grad/skipped"}
_COUNTERS = ("env/steps",)  # They only grow, and a window gives the latest.
_NOT_LOGGED = ("step", "train/weight", "grad/updates")


@dataclass
class Window:
    """Running sums. Non-finite values are left out of the means; `grad/skipped` shows those."""

    sums: dict[str, list[float]] = field(default_factory=dict)
    peaks: dict[str, float] = field(default_factory=dict)
    steps: int = 0
    seconds: float = 0.0

    def add(self, rows: Mapping[str, np.ndarray], seconds: float) -> None:
        """Add the rows of a chunk, which took `seconds`."""
        self.steps += len(rows["step"])
        self.seconds += seconds
        roles = [
            name.removeprefix("grad/updates") for name in rows if name.startswith("grad/updates")
        ]
        for name, values in rows.items():
            role = next((role for role in roles if name.endswith(role)), None)
            stem = name.removesuffix(role or "")
            if stem in _NOT_LOGGED or stem.startswith("divisor/"):
                continue
            if stem in _COUNTERS:
                self.peaks[name] = float(values[-1])
                continue
            if stem in _RATES:
                self._add(f"{_RATES[stem]}{role}", values.sum(), rows[f"grad/updates{role}"].sum())
                continue
            # A short batch counts for less, so that a mean is over examples and not over steps.
            weight = rows.get(f"train/weight{role}") if stem.startswith("train/") else None
            weight = rows.get(f"divisor/{name}", weight)
            finite = np.isfinite(values)
            good = values[finite].astype(np.float64)
            weight = np.ones(len(good)) if weight is None else weight[finite].astype(np.float64)
            self._add(name, (good * weight).sum(), weight.sum())
            if stem == "grad/norm" and len(good):
                peak = f"grad/norm_max{role}"
                self.peaks[peak] = max(self.peaks.get(peak, 0.0), float(good.max()))

    def means(self) -> dict[str, float]:
        """Return the metrics of the steps that were added."""
        means = {name: total / n if n else math.nan for name, (total, n) in self.sums.items()}
        return means | self.peaks | {"speed/steps_per_second": self.steps / max(self.seconds, 1e-9)}

    def _add(self, name: str, total: float, weight: float) -> None:
        old = self.sums.get(name, [0.0, 0.0])
        self.sums[name] = [old[0] + float(total), old[1] + float(weight)]
