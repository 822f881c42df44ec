"""Keeps what a script draws with Matplotlib as PNG files, and opens no window."""

import contextlib
import io
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest.mock import patch

from matplotlib import pyplot
from matplotlib.backend_bases import FigureCanvasBase, FigureManagerBase
from matplotlib.figure import Figure

from runner.runs.run import EARLIER
from runner.store.files import replacing

log = logging.getLogger(__name__)

_FOLDER = "artifacts/figures"
# An animation is saved frame by frame.
_MOST_FIGURES = 200


@contextlib.contextmanager
def figures_kept(run: Path) -> Iterator[None]:
    """Store each figure that is saved, shown, closed or left open, among a run's artifacts."""
    # By content, since a resumed script draws many of its figures again.
    places = (_FOLDER, f"{EARLIER}/*/{_FOLDER}")
    kept = {file.read_bytes() for place in places for file in run.glob(f"{place}/*.png")}
    save, destroy = Figure.savefig, FigureManagerBase.destroy

    def keep(figure: Figure) -> None:
        if len(kept) >= _MOST_FIGURES or figure.get_children() == [figure.patch]:
            return
        try:
            save(figure, image := io.BytesIO(), format="png", bbox_inches="tight")
        except Exception as error:  # Such as bad TeX, which a script with a window outlives too.
            log.warning("A figure can't be drawn: %s", error)
            return
        if image.getvalue() not in kept:
            kept.add(image.getvalue())
            with replacing(run / _FOLDER / f"{len(kept):03d}.png") as file:
                file.write(image.getvalue())
            if len(kept) == _MOST_FIGURES:
                log.warning("Only the script's first %d figures are kept.", _MOST_FIGURES)

    def savefig(figure: Figure, *arguments: Any, **keywords: Any) -> None:
        save(figure, *arguments, **keywords)
        keep(figure)

    def close(manager: FigureManagerBase) -> None:
        keep(manager.canvas.figure)
        destroy(manager)

    def show(*_: object, block: bool | None = None) -> None:
        # A call that would wait returns with its windows closed.
        if block or (block is None and not pyplot.isinteractive()):
            pyplot.close("all")

    def nothing(*_: object, **__: object) -> None:
        pass

    pyplot.switch_backend("agg")
    with (
        patch.object(Figure, "savefig", savefig),
        patch.multiple(FigureManagerBase, destroy=close, show=nothing),
        patch.object(FigureCanvasBase, "start_event_loop", nothing),
        patch.multiple(pyplot, show=show, switch_backend=nothing),
    ):
        try:
            yield
        finally:
            pyplot.close("all")
