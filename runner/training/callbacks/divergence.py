"""Calls a run that blew up and never came back `diverged`, even if its numbers stayed finite."""

import numpy as np

from runner.training.callback import Callback
from runner.training.divergence import find_divergence, still_counted
from runner.training.stop import Ending
from runner.training.trainer import Trainer

_COLUMNS = ("grad/updates", "train/loss", "grad/norm", "loss_scale")


class DivergenceCheck(Callback):
    """Judges a finished run by its trace. `minimises` says that its loss should fall."""

    def __init__(self, *, minimises: bool) -> None:
        self._minimises = minimises

    def on_end(self, trainer: Trainer) -> None:
        if trainer.ending and trainer.ending.status == "finished":
            with np.errstate(all="ignore"):
                onsets = [self._onset(trainer, role) for role in trainer.loop.updaters]
            # Only the chief has the trace.
            if step := trainer.loop.replicas.largest([min(filter(None, onsets), default=0)])[0]:
                reason = f"training blew up at step {int(step):,} and never came back"
                trainer.ending = Ending("diverged", reason)

    def _onset(self, trainer: Trainer, role: str) -> int | None:
        names = [name + trainer.loop.suffix(role) for name in _COLUMNS]
        trace = trainer.recorder.saved_trace(["step", *names])
        if not trace.keys() >= set(names[:3]):
            return None
        steps, (updates, loss, norm) = trace["step"], (trace[name] for name in names[:3])
        counted = (updates > 0) & still_counted(steps, trainer.progress.rescues)
        if trainer.progress.rescues and counted.any():  # One may have put off the guard's verdict.
            if not (finite := counted & np.isfinite(loss + norm)).any():
                return int(steps[counted][0])
            counted &= steps >= steps[finite][0]
        # A later fit may have harder data, so the trouble must also show in its own steps.
        for rows in (counted, counted & (steps > trainer.first_step)):
            options = {"minimises": self._minimises, "scaled": names[3] in trace, "stopped": False}
            found = find_divergence(loss[rows], norm[rows], **options)
            if not (found and found.blew_up):
                return None
        # Weights that have half of the first loss, or less, aren't ruined, whatever the trace says.
        start, final = loss[counted][0], trainer.final_loss()
        if self._minimises and final is not None and final < start - abs(start) / 2:
            return None
        return int(steps[rows][min(found.onset, rows.sum() - 1)]) if found else None
