"""How numbers and scores are worded in reports."""

import re
from collections.abc import Mapping
from typing import Any

from runner.terminal import number, rounded


def times(ratio: float) -> str:
    """A ratio with two significant digits, such as `110×`."""
    return f"{rounded(float(f'{ratio:.2g}'))}×"


def percent(fraction: float) -> str:
    """A percentage that is never rounded to 0% or 100%."""
    if 0 < fraction < 0.001 or 0.999 < fraction < 1:
        return "<0.1%" if fraction < 0.5 else ">99.9%"
    return f"{fraction:.1%}" if 0 < fraction < 0.0995 or 0.99 < fraction < 1 else f"{fraction:.0%}"


def counted(count: float, noun: str) -> str:
    """A count with its noun in the singular or plural."""
    return f"{count:,.0f} {noun}{'' if round(count) == 1 else 's'}"


def rate_found(search: Mapping[str, Any]) -> str:
    """What a summary's `rate_search` chose, and at what cost."""
    steps = sum(trial["steps"] for trial in search["trials"])
    return f"{search['rate']:g}, chosen by {len(search['trials'])} trials of {steps:,} steps in all"


def marks(summary: Mapping[str, Any]) -> list[str]:
    """What must stand beside a run's status, lest it be taken for a plain one."""
    found = {"rescued": summary.get("rescues"), "not exact": summary.get("exact") is False}
    return [word for word, applies in found.items() if applies]


def metric_without_validation(summary: Mapping[str, Any]) -> str | None:
    """The training loss that stands for a fit which has ended with no score to be judged by."""
    metrics = summary.get("metrics") or {}
    if "fits" not in summary or summary["status"] != "finished" or summary["metric"] in metrics:
        return None
    losses = (name for name in metrics if re.fullmatch(r"train/(?!batch_).*loss.*", name))
    return min(losses, key=lambda name: (name != "train/loss", "/loss/" in name), default=None)


def caveats(summary: Mapping[str, Any], metric: str) -> list[str]:
    """What must stand beside a run's score: its baseline, and its split's overlap with training."""
    found, split = [], metric.partition("/")[0]
    if (baseline := summary.get("baseline", {}).get(metric)) is not None:
        found.append(f"guessing scores {number(baseline)}")
    if overlap := summary.get("overlap", {}).get(split):
        found.append(f"{percent(overlap)} of {split} is also in training")
    return found
