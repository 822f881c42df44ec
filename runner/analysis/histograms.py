"""Draws a run's gradient histograms."""

import math

import numpy as np

from runner.runs.run import Run
from runner.store import HISTOGRAM_EDGES
from runner.store.files import replacing

_MAX_PANELS = 48


def draw(run: Run) -> None:
    """One heat map for each variable, step across and magnitude up. Nothing if none were kept."""
    table = run.table("histograms").read()
    if table is None:
        return
    from matplotlib.figure import Figure

    panels = list(table.to_pandas().groupby("path", sort=False))
    panels = panels[:: math.ceil(len(panels) / _MAX_PANELS)]
    columns = min(len(panels), 4)
    rows = math.ceil(len(panels) / columns)
    figure = Figure(figsize=(3.4 * columns, 2.4 * rows + 0.5), layout="constrained")
    for index, (path, frame) in enumerate(panels):
        counts, steps = np.stack(frame["counts"].to_list()).T, frame["step"].to_numpy()
        axes = figure.add_subplot(rows, columns, index + 1, yscale="log")
        axes.pcolormesh(np.append(0, steps), HISTOGRAM_EDGES, counts / counts.sum(0), cmap="magma")
        axes.set_title(str(path), fontsize=9, parse_math=False)
    figure.supxlabel("step")
    figure.supylabel("|gradient|, before clipping")
    with replacing(run.dir / "artifacts" / "gradient_histograms.png") as file:
        figure.savefig(file, format="png")
