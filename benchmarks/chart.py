"""Draws the time for a step of each contender, with a panel for each workload."""

from collections.abc import Mapping
from pathlib import Path

from matplotlib.figure import Figure


def draw(seconds: Mapping[str, Mapping[str, float]], file: Path) -> None:
    figure = Figure(figsize=(3.7 * len(seconds), 2.8), layout="constrained")
    panels = figure.subplots(1, len(seconds), squeeze=False)[0]
    for panel, (workload, times) in zip(panels, seconds.items(), strict=True):
        names = sorted(times, key=times.__getitem__, reverse=True)
        colours = ["#0b69c7" if name.startswith("runner") else "#b6bec8" for name in names]
        bars = panel.barh(names, [1e6 * times[name] for name in names], color=colours)
        panel.bar_label(bars, fmt="{:,.0f}", padding=3)
        panel.set_title(f"{workload}: µs a step", loc="left", fontsize=11, fontweight="bold")
        panel.set_xticks([])
        panel.margins(x=0.25)
        panel.tick_params(length=0)
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(file, dpi=110)
